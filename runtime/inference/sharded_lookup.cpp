#include "runtime/inference/sharded_lookup.h"

#include "core/preconditions.h"

namespace embsim {

ShardedLookup::ShardedLookup(const Backend& backend, const std::vector<Blocks>& blocks,
                             std::vector<int> feature_table_map, int shards, int dim,
                             Pooling pooling)
    : feature_table_map_(std::move(feature_table_map)),
      shards_(shards),
      dim_(dim),
      pooling_(pooling),
      batch_(backend),
      staged_(backend),
      routed_(backend),
      feature_starts_(backend),
      shard_starts_(backend),
      permute_(backend),
      rows_(backend) {
  for (const int table : feature_table_map_) blocks_.push_back(blocks[table]);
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
  const View<float> rows = rows_.resize(routed_.size() * dim_);
  const std::int64_t* start = starts.data();
  for (int shard = 0; shard < shards_; ++shard) {
    for (const int table : feature_table_map_) {
      const std::int64_t first = *start++;
      const std::int64_t count = *start - first;
      if (count > 0)
        look_up(shard, table, routed_.view().subview(first, count),
                rows.subview(first * dim_, count * dim_));
    }
  }
  unbucketize(stream, {rows, dim_}, batch_.with(permute_.view()), pooling_, output);
}

// Shards need not know of bags, so each feature goes as one.
std::vector<std::int64_t> ShardedLookup::route(Stream& stream) {
  std::vector<std::int64_t> starts{0};
  for (const IdRun& run : batch_.runs()) starts.push_back(run.first + run.count);
  const auto features = static_cast<int>(blocks_.size());
  const View<const RawId> ids = batch_.ids();
  block_bucketize(stream, blocks_, shards_,
                  {BatchShape::fixed(features, 1),
                   ids.memory() == stream.backend().memory() ? ids : staged_.assign(stream, ids),
                   feature_starts_.assign(stream, starts)},
                  {shard_starts_.resize(std::int64_t{shards_} * features + 1),
                   routed_.resize(ids.size()), permute_.resize(ids.size())});
  return shard_starts_.to_host(stream);
}

}  // namespace embsim
