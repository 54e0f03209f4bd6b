#include "runtime/tables/raw_batch.h"

#include "core/ops/preconditions.h"
#include "core/staging.h"

namespace embsim {
namespace {

template <class T>
View<const T> typed(ConstAnyView view) {
  return {static_cast<const T*>(view.data()), view.size(), view.memory()};
}

/// Checks all of a batch but its ids' values.
void take_offsets(Stream& stream, const JaggedView& batch, std::vector<std::int64_t>& offsets) {
  require_integers(batch.indices, "indices");
  require_integers(batch.offsets, "offsets");
  if (batch.indices.memory() != Memory::host) require_view(stream, batch.indices, "indices");
  require_countable(batch.indices.size());
  require_size(batch.offsets.size(), batch.shape.bags() + 1, "offsets");
  if (!batch.per_sample_weights.empty())
    require_size(batch.per_sample_weights.size(), batch.indices.size(), "per_sample_weights");
  widen_to_host(stream, batch.offsets, offsets);
  require_offsets(offsets, {batch.indices.size()});
}

}  // namespace

std::vector<IdRun> runs_of(const BatchShape& shape, const std::vector<std::int64_t>& offsets,
                           std::span<const int> feature_table_map) {
  std::vector<IdRun> runs;
  for (int f = 0; f < shape.features(); ++f) {
    const std::int64_t first = offsets[shape.first_bag(f)];
    runs.push_back({feature_table_map[f], first, offsets[shape.first_bag(f + 1)] - first});
  }
  return runs;
}

void widen_to_host(Stream& stream, ConstAnyView from, std::vector<std::int64_t>& to) {
  if (from.dtype() == DType::int32) {
    const std::vector<std::int32_t> narrow = to_host(stream, typed<std::int32_t>(from));
    return to.assign(narrow.begin(), narrow.end());
  }
  to.resize(from.size());
  stream.copy(from, AnyView(to));
}

void copy_to_host(Stream& stream, const JaggedView& batch, JaggedBatch& to) {
  if (batch.is_padded()) return copy_to_host(stream, batch.trimmed(), to);
  take_offsets(stream, batch, to.offsets);
  widen_to_host(stream, batch.indices, to.indices);
  to.per_sample_weights.resize(batch.per_sample_weights.size());
  stream.copy(batch.per_sample_weights, View<float>(to.per_sample_weights));
  to.shape = batch.shape;
}

void RawBatch::take(Stream& stream, const JaggedView& batch,
                    std::span<const int> feature_table_map) {
  take_offsets(stream, batch, host_offsets_);
  shape_ = batch.shape;
  offsets_.assign(stream, host_offsets_);
  weights_.assign(stream, batch.per_sample_weights);
  if (batch.indices.dtype() == DType::int64 && batch.indices.memory() != Memory::host) {
    ids_ = device_ids_.resize(batch.indices.size());
    stream.copy(typed<RawId>(batch.indices), device_ids_.view());
  } else {
    widen_to_host(stream, batch.indices, host_ids_);
    ids_ = host_ids_;
  }
  runs_ = runs_of(shape_, host_offsets_, feature_table_map);
}

void RawBatch::take_again(Stream& stream, const JaggedView& batch,
                          std::span<const int> feature_table_map) {
  RawBatch again(stream.backend());
  again.take(stream, batch, feature_table_map);
  if (again.runs_ != runs_ || to_host(stream, again.ids_) != to_host(stream, ids_))
    throw not_the_prefetched_batch();
  *this = std::move(again);
}

AnyView copy_into(Stream& stream, ConstAnyView values, Buffer<std::byte>& bytes) {
  const AnyView copy(bytes.resize(values.bytes()).data(), values.size(), values.dtype(),
                     stream.backend().memory());
  stream.copy(values, copy);
  return copy;
}

}  // namespace embsim
