#include "runtime/tables/quantized/sharded_lookup.h"

#include <algorithm>

#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"
#include "core/staging.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {

ShardedLookup::ShardedLookup(const Backend& backend, const std::vector<Routing>& routings,
                             std::vector<int> feature_table_map, int shards, int dim,
                             Pooling pooling, Communicator* ranks)
    : feature_table_map_(std::move(feature_table_map)),
      shards_(shards),
      dim_(dim),
      pooling_(pooling),
      ranks_(ranks),
      batch_(backend),
      staged_(backend),
      send_(backend),
      feature_starts_(backend),
      shard_starts_(backend),
      permute_(backend),
      rows_(backend),
      answer_(backend) {
  for (const int table : feature_table_map_) {
    blocks_.push_back(routings[table].blocks);
    moduli_.push_back(routings[table].modulus);
  }
}

std::int64_t ShardedLookup::output_size(const JaggedView& batch) const {
  require_features(batch.shape, std::ssize(feature_table_map_));
  const TableView rows{View<const float>(), dim_};
  const std::vector<int> all_read_these(feature_table_map_.size());
  return forward_output_size({{&rows, 1}, all_read_these, batch, pooling_});
}

void ShardedLookup::forward(Stream& stream, const JaggedView& batch, const Shard& look_up,
                            AnyView output) {
  require_floats(stream, output, output_size(batch), "output");
  batch_.take(stream, batch, feature_table_map_);
  const std::vector<std::int64_t> starts = route(stream);
  const View<float> rows = rows_.resize(send_.size() * dim_);
  if (ranks_ != nullptr) serve_on_ranks(stream, starts, look_up);
  for (int shard = 0; ranks_ == nullptr && shard < shards_; ++shard) {
    const std::int64_t* own = &starts[shard * blocks_.size()];
    serve(shard, own, look_up, send_.view().subview(*own, send_.size() - *own),
          rows.subview(*own * dim_, rows.size() - *own * dim_));
  }
  unbucketize(stream, {rows, dim_}, batch_.with(permute_.view()), pooling_, output);
}

void ShardedLookup::serve(int shard, const std::int64_t* starts, const Shard& look_up,
                          View<const RawId> ids, View<float> rows) const {
  for (std::size_t f = 0; f < blocks_.size(); ++f) {
    const std::int64_t first = starts[f] - starts[0];
    const std::int64_t count = starts[f + 1] - starts[f];
    if (count > 0)
      look_up(shard, feature_table_map_[f], ids.subview(first, count),
              rows.subview(first * dim_, count * dim_));
  }
}

void ShardedLookup::serve_on_ranks(Stream& stream, const std::vector<std::int64_t>& starts,
                                   const Shard& look_up) {
  const auto starts_of = [&](int rank) {
    return std::span(starts).subspan(rank * blocks_.size(), blocks_.size() + 1);
  };
  const std::vector<RawId> routed = send_.to_host(stream);
  const auto asked_starts = all_to_all<std::int64_t>(*ranks_, starts_of);
  const auto asked = all_to_all<RawId>(*ranks_, [&](int rank) {
    return std::span(routed.begin() + starts_of(rank).front(),
                     routed.begin() + starts_of(rank).back());
  });
  std::vector<std::vector<float>> answers;
  for (int rank = 0; rank < shards_; ++rank) {
    serve(ranks_->rank(), asked_starts[rank].data(), look_up, staged_.assign(stream, asked[rank]),
          answer_.resize(std::ssize(asked[rank]) * dim_));
    answers.push_back(answer_.to_host(stream));
  }
  for (int rank = 0; const std::vector<float>& rows :
                     all_to_all<float>(*ranks_, [&](int to) { return std::span(answers[to]); }))
    stream.copy(rows, rows_.view().subview(starts_of(rank++).front() * dim_, std::ssize(rows)));
}

View<const RawId> ShardedLookup::stage_ids(Stream& stream,
                                           const std::vector<std::int64_t>& starts) {
  const View<const RawId> ids = batch_.ids();
  if (std::ranges::count(moduli_, 0) == std::ssize(moduli_))
    return ids.memory() == stream.backend().memory() ? ids : staged_.assign(stream, ids);
  std::vector<RawId> folded = to_host(stream, ids);
  for (std::size_t f = 0; f < moduli_.size(); ++f) {
    for (std::int64_t i = starts[f]; moduli_[f] > 0 && i < starts[f + 1]; ++i) {
      if (folded[i] != kPruned) folded[i] = fold(folded[i], moduli_[f]);
    }
  }
  return staged_.assign(stream, folded);
}

// Shards need not know of bags, so each feature goes as one.
std::vector<std::int64_t> ShardedLookup::route(Stream& stream) {
  std::vector<std::int64_t> starts{0};
  for (const IdRun& run : batch_.runs()) starts.push_back(run.first + run.count);
  const auto features = static_cast<int>(blocks_.size());
  const View<const RawId> ids = stage_ids(stream, starts);
  block_bucketize(stream, blocks_, shards_,
                  {BatchShape::fixed(features, 1), ids, feature_starts_.assign(stream, starts)},
                  {shard_starts_.resize(std::int64_t{shards_} * features + 1),
                   send_.resize(ids.size()), permute_.resize(ids.size())});
  return shard_starts_.to_host(stream);
}

}  // namespace embsim
