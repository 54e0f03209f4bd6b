#include "runtime/tables/raw_batch.h"

#include "core/ops/preconditions.h"
#include "core/staging.h"

namespace embsim {
namespace {

template <class T>
View<const T> typed(ConstAnyView view) {
  return {static_cast<const T*>(view.data()), view.size(), view.memory()};
}

void widen_to_host(Stream& stream, ConstAnyView from, std::vector<std::int64_t>& to) {
  if (from.dtype() == DType::int32) {
    const std::vector<std::int32_t> narrow = to_host(stream, typed<std::int32_t>(from));
    return to.assign(narrow.begin(), narrow.end());
  }
  to.resize(from.size());
  stream.copy(from, AnyView(to));
}

}  // namespace

void RawBatch::take(Stream& stream, const JaggedView& batch,
                    std::span<const int> feature_table_map) {
  require_integers(batch.indices, "indices");
  require_integers(batch.offsets, "offsets");
  if (batch.indices.memory() != Memory::host) require_view(stream, batch.indices, "indices");
  require_countable(batch.indices.size());
  require_size(batch.offsets.size(), batch.shape.bags() + 1, "offsets");
  if (!batch.per_sample_weights.empty())
    require_size(batch.per_sample_weights.size(), batch.indices.size(), "per_sample_weights");
  widen_to_host(stream, batch.offsets, host_offsets_);
  require_offsets(host_offsets_, {batch.indices.size()});

  shape_ = batch.shape;
  offsets_.assign(stream, host_offsets_);
  weights_.assign(stream, batch.per_sample_weights);
  if (batch.indices.dtype() == DType::int32) widen_to_host(stream, batch.indices, widened_ids_);
  ids_ = batch.indices.dtype() == DType::int32 ? View<const RawId>(widened_ids_)
                                               : typed<RawId>(batch.indices);
  runs_.clear();
  for (int f = 0; f < shape_.features(); ++f) {
    const std::int64_t first = host_offsets_[shape_.first_bag(f)];
    runs_.push_back({feature_table_map[f], first, host_offsets_[shape_.first_bag(f + 1)] - first});
  }
}

}  // namespace embsim
