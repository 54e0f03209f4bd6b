#include "sim/replay/linearizer.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/portable/launcher.h"
#include "embsim/error.h"

namespace embsim {

namespace {

std::vector<Routing> routings_of(const ShardingPlan& plan) {
  std::vector<Routing> routings;
  for (const ShardedTable& table : plan.tables)
    routings.emplace_back(table.routing()).drops_pruned = true;
  return routings;
}

}  // namespace

std::int64_t first_bag_of(const BatchShape& shape, int feature, Part samples) {
  if (shape.ranks() == samples.count) return shape.first_bag(feature, samples.index);
  const std::int64_t first = shape.first_bag(feature);
  return first +
         EvenSplit{shape.first_bag(feature + 1) - first, samples.count}.first(samples.index);
}

BucketizedBatch::BucketizedBatch(const TraceSchema& schema, const ShardingPlan& plan,
                                 bool with_samples)
    : plan_(plan),
      with_samples_(with_samples),
      feature_table_map_(schema.feature_table_map()),
      router_(routings_of(plan)) {}

void BucketizedBatch::route() {
  const JaggedBatch& sparse = whole.sparse;
  samples_.resize(samples() > 0 ? sparse.indices.size() : 0);
  for (int f = 0; f < sparse.shape.features(); ++f) {
    const std::int64_t* offsets = &sparse.offsets[sparse.shape.first_bag(f)];
    for (std::int32_t s = 0; s < samples(); ++s)
      std::fill(samples_.begin() + offsets[s], samples_.begin() + offsets[s + 1], s);
  }

  // The features of other tables need no sorting, and are read where they are.
  std::vector<IdRun> runs = runs_of(sparse.shape, sparse.offsets, feature_table_map_);
  for (IdRun& run : runs) run.count *= is_row_wise(run.table) ? 1 : 0;
  if (std::ranges::none_of(runs, [&](const IdRun& run) { return is_row_wise(run.table); })) return;
  router_.route(sparse.indices, runs);
  routed_samples_.resize(samples_.size());
  for (std::size_t f = 0; f < runs.size() && !samples_.empty(); ++f) {
    for (const auto [first, count] : router_.pieces(f)) {
      for (std::int64_t i = first; i < first + count; ++i)
        routed_samples_[i] = samples_[router_.positions()[i]];
    }
  }
}

BucketizedBatch::Part BucketizedBatch::part(int feature, const Shard& shard) const {
  const JaggedBatch& sparse = whole.sparse;
  const bool routed = is_row_wise(shard.table);
  const auto start = [&](int share) {
    return sparse.offsets[first_bag_of(sparse.shape, feature, {share, shard.samples.count})];
  };
  const int own = shard.samples.index;
  const Router::Piece piece = routed ? router_.pieces(feature)[shard.block]
                                     : Router::Piece{start(own), start(own + 1) - start(own)};
  const View rows = piece.of(routed ? router_.ids() : View<const std::int64_t>(sparse.indices));
  if (samples_.empty()) return {rows, {}};
  return {rows, piece.of<const std::int32_t>(routed ? routed_samples_ : samples_)};
}

Linearizer::Linearizer(const TraceSchema& schema, const ShardingPlan& plan, const Tbe& tbe,
                       Placement placement, OrdinalBudget& budget)
    : makes_ordinals_(budget.arrays_by_ordinal > 0) {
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
  if (!makes_ordinals_) return;
  if (sentinel() <= budget.span / budget.arrays_by_ordinal) {
    budget.span -= sentinel() * budget.arrays_by_ordinal;
  } else if (sentinel() <= budget.span) {
    budget.span -= sentinel();
    numbering_.emplace(sentinel());
  } else {
    numbering_ = IdNumbering::below(sentinel());
  }
}

int Linearizer::shard_of(IdOrdinal ordinal) const {
  if (numbering_ && shards_.size() > 1) return shard_of_ordinal_[ordinal];
  return last_started(0, static_cast<int>(shards_.size()) - 1,
                      [&](int shard) { return first_ids_[shard] <= ordinal; });
}

void Linearizer::make_ordinals(ConstLinearIdView ids, int shard, IdOrdinal* ordinals) {
  if (!numbering_) {
    std::ranges::transform(ids, ordinals, [](LinearId id) { return static_cast<IdOrdinal>(id); });
    return;
  }
  numbering_->number(ids, ordinals);
  if (shards_.size() > 1) shard_of_ordinal_.resize(numbering_->size(), shard);
}

void Linearizer::linearize(const BucketizedBatch& batch, Lookups& lookups) {
  std::int64_t most = 0;
  for (const Segment& segment : segments_)
    most += batch.part(segment.feature, segment.part).rows.size();
  lookups.ids.resize(most);
  lookups.ordinals.resize(most);
  lookups.samples.resize(batch.samples() > 0 ? most : 0);
  lookups.ends.clear();

  LinearId* next_id = lookups.ids.data();
  std::int64_t end = 0;
  for (const Segment& segment : segments_) {
    const auto [rows, samples] = batch.part(segment.feature, segment.part);
    const LinearIdView ids(std::exchange(next_id, next_id + rows.size()), rows.size());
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
    ConstLinearIdView real = ids;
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
    if (makes_ordinals_) make_ordinals(real, segment.shard, lookups.ordinals.data() + end);
    lookups.ends.push_back(end += real.size());
  }
  lookups.ordinals.resize(end);
  lookups.known_ordinals = numbering_ ? numbering_->size() : static_cast<IdOrdinal>(sentinel());
}

}  // namespace embsim
