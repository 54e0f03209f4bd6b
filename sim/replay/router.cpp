#include "sim/replay/router.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/portable/launcher.h"
#include "embsim/error.h"

namespace embsim {

void BucketizedBatch::read(TraceReader& trace, std::int64_t index,
                           const std::function<void(TraceBatch&)>& rework) {
  trace.read(index, batch_);
  if (rework) rework(batch_);
  const JaggedBatch& sparse = batch_.sparse;
  samples_.resize(samples() > 0 ? sparse.indices.size() : 0);
  blocks_.resize(sparse.shape.features());
  for (int f = 0; f < sparse.shape.features(); ++f) {
    const std::int64_t* offsets = &sparse.offsets[sparse.shape.first_bag(f)];
    for (std::int32_t s = 0; s < samples(); ++s) {
      std::fill(samples_.begin() + offsets[s], samples_.begin() + offsets[s + 1], s);
    }
    const ShardedTable& table = plan_.tables[trace.schema().features[f].table];
    if (table.sharding != Sharding::row_wise) continue;

    blocks_[f].resize(table.ranks.size());
    for (Block& block : blocks_[f]) {
      block.rows.clear();
      block.samples.clear();
    }
    const std::int64_t block_rows = table.block_rows();
    const bool by_buckets = table.goes_by_buckets();
    const auto [rows, of_samples] = whole(f);
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      if (rows[i] == kPruned) continue;
      Block& block = blocks_[f][by_buckets ? table.shard_of_bucket(rows[i]) : rows[i] / block_rows];
      block.rows.push_back(rows[i]);
      if (!of_samples.empty()) block.samples.push_back(of_samples[i]);
    }
  }
}

BucketizedBatch::Part BucketizedBatch::whole(int feature) const {
  const View<const Row> rows = batch_.sparse.indices_of(feature);
  if (samples_.empty()) return {rows, {}};
  return {rows, {samples_.data() + batch_.sparse.first_index(feature), rows.size()}};
}

BucketizedBatch::Part BucketizedBatch::part(int feature, const Shard& shard) const {
  if (blocks_[feature].empty()) return whole(feature);
  const Block& block = blocks_[feature][shard.part.index];
  return {block.rows, block.samples};
}

Router::Router(const TraceSchema& schema, const ShardingPlan& plan, const Tbe& tbe,
               Placement placement, KeyBudget& budget)
    : makes_keys_(budget.arrays_by_key > 0) {
  std::vector<std::vector<Segment>> of_table(plan.tables.size());
  for (const Shard& shard : tbe.shards) {
    const TableSpec& table = plan.tables[shard.table].spec;
    const bool wanted = table.placement == placement;
    of_table[shard.table].push_back({0, wanted ? static_cast<int>(shards_.size()) : -1, shard});
    if (!wanted) continue;
    if (shard.rows >= std::numeric_limits<LinearId>::max() - sentinel()) {
      throw Error("table " + in_quotes(table.name), "brings the rows of its TBE past 2^63",
                  "pass `one_tbe_per_table`, or import with `ids=dense`");
    }
    shards_.push_back(shard);
    first_ids_.push_back(sentinel() + shard.rows);
  }
  for (int f = 0; f < std::ssize(schema.features); ++f) {
    for (const Segment& segment : of_table[schema.features[f].table])
      segments_.push_back({f, segment.shard, segment.part});
  }
  if (!makes_keys_) return;
  if (sentinel() <= budget.span / budget.arrays_by_key) {
    budget.span -= sentinel() * budget.arrays_by_key;
  } else if (sentinel() <= budget.span) {
    budget.span -= sentinel();
    numbering_.emplace(sentinel());
  } else {
    numbering_.emplace();
  }
}

int Router::shard_of(IdOrdinal key) const {
  if (numbering_) return shard_of_key_[key];
  return last_started(0, static_cast<int>(shards_.size()) - 1,
                      [&](int shard) { return first_ids_[shard] <= key; });
}

void Router::make_keys(View<const LinearId> ids, int shard, IdOrdinal* keys) {
  if (!numbering_) {
    std::ranges::transform(ids, keys, [](LinearId id) { return static_cast<IdOrdinal>(id); });
    return;
  }
  numbering_->number(ids, keys);
  if (shards_.size() > 1) shard_of_key_.resize(numbering_->size(), shard);
}

void Router::route(const BucketizedBatch& batch, Lookups& lookups) {
  std::int64_t most = 0;
  for (const Segment& segment : segments_)
    most += batch.part(segment.feature, segment.part).rows.size();
  lookups.ids.resize(most);
  lookups.keys.resize(most);
  lookups.samples.resize(batch.samples() > 0 ? most : 0);
  lookups.ends.clear();

  LinearId* next_id = lookups.ids.data();
  std::int64_t end = 0;
  for (const Segment& segment : segments_) {
    const auto [rows, samples] = batch.part(segment.feature, segment.part);
    const View<LinearId> ids(std::exchange(next_id, next_id + rows.size()), rows.size());
    if (segment.shard < 0) {
      std::ranges::fill(ids, sentinel());
      lookups.ends.push_back(end);
      continue;
    }
    const std::int64_t shift = first_ids_[segment.shard] - segment.part.first_row;
    std::int64_t signs = 0;
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      ids[i] = rows[i] + shift;
      signs |= rows[i];
    }
    View<const LinearId> real = ids;
    if (signs >= 0) {
      if (!samples.empty()) std::ranges::copy(samples, lookups.samples.begin() + end);
    } else {
      unpruned_.clear();
      for (std::int64_t i = 0; i < rows.size(); ++i) {
        if (rows[i] == kPruned) {
          ids[i] = sentinel();
          continue;
        }
        if (!samples.empty()) lookups.samples[end + std::ssize(unpruned_)] = samples[i];
        unpruned_.push_back(ids[i]);
      }
      real = unpruned_;
    }
    if (makes_keys_) make_keys(real, segment.shard, lookups.keys.data() + end);
    lookups.ends.push_back(end += real.size());
  }
  lookups.keys.resize(end);
  lookups.known_keys = numbering_ ? numbering_->size() : static_cast<IdOrdinal>(sentinel());
}

}  // namespace embsim
