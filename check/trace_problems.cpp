#include "check/trace_problems.h"

#include <algorithm>

#include "check/ops/backward.h"
#include "check/ops/linearize.h"
#include "check/ops/unique.h"
#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr std::int64_t kTableBytes = 256 << 20;

BatchShape shape_of(const BatchShape& whole, const std::vector<int>& features) {
  if (!whole.is_variable()) {
    return BatchShape::fixed(static_cast<int>(features.size()), whole.batch_size(0, 0));
  }
  std::vector<std::vector<std::int64_t>> sizes;
  for (const int f : features) {
    auto& by_rank = sizes.emplace_back();
    for (int rank = 0; rank < whole.ranks(); ++rank) by_rank.push_back(whole.batch_size(f, rank));
  }
  return BatchShape::variable(sizes);
}

}  // namespace

TraceProblems::TraceProblems(TraceReader& trace, std::uint64_t seed,
                             std::vector<std::string>& notes)
    : trace_(trace),
      space_(trace.schema().tables, trace.schema().feature_table_map()),
      random_(seed) {
  make_caches(notes);
  make_tables(notes);
  notes.emplace_back("tbe_backward ran on the first batch alone, with row-wise Adagrad");
  group_features();
}

std::vector<std::unique_ptr<Problem>> TraceProblems::of_batch(std::int64_t index) {
  trace_.read(index, batch_);
  std::vector<std::unique_ptr<Problem>> problems;
  try {
    for (const Group& group : groups_)
      problems.push_back(std::make_unique<ForwardProblem>(lookup_of(group, index)));
  } catch (const Error& error) {
    throw error.within(fmt::format("batch {}", index));
  }

  auto linearize = std::make_unique<LinearizeProblem>(
      space_, TypedBatch(batch_.sparse, DType::int64, DType::int64));
  const std::vector<LinearId> ids = linearize->linear_ids();
  problems.push_back(std::move(linearize));
  problems.push_back(std::make_unique<UniqueProblem>(ids, space_.sentinel()));
  for (const auto& cache : caches_) {
    problems.push_back(
        std::make_unique<PrefetchProblem>(cache, std::vector<std::vector<LinearId>>{ids}));
  }
  if (index > 0) return problems;  // Each check of a step copies all the tables.
  for (const Group& group : groups_) {
    const Optimizer optimizer{.type = OptimizerType::exact_row_wise_adagrad, .learning_rate = 0.5};
    problems.push_back(std::make_unique<BackwardProblem>(
        random_step(lookup_of(group, index), optimizer, random_)));
  }
  return problems;
}

/// FBGEMM's default size, but at most about one batch, so that rows are evicted from the start.
void TraceProblems::make_caches(std::vector<std::string>& notes) {
  using enum CacheAlgorithm;
  const std::int64_t per_batch = trace_.lookups() / std::max<std::int64_t>(1, trace_.batches());
  for (const CacheAlgorithm algorithm : {lru, lfu, direct_mapped}) {
    if (algorithm == lfu && space_.sentinel() > kTableBytes / 8) {
      notes.push_back(fmt::format("fbgemm-lfu was not checked: its counts would take over {} MiB",
                                  kTableBytes >> 20));
      continue;
    }
    CacheConfig config{.sentinel = space_.sentinel(), .algorithm = algorithm};
    config.sets = std::min(cache_sets_for(space_.sentinel(), 0.2, config.ways()),
                           1 + per_batch / config.ways());
    caches_.push_back(std::make_shared<CheckDirectories>(config));
  }
}

void TraceProblems::make_tables(std::vector<std::string>& notes) {
  const std::vector<TableSpec>& tables = trace_.schema().tables;
  std::int64_t shortened = 0;
  for (const TableSpec& table : tables) {
    const std::int64_t fit = kTableBytes / std::ssize(tables) / table.dim / size_of(table.dtype);
    rows_kept_.push_back(std::clamp<std::int64_t>(fit, 1, table.rows));
    tables_->add_random(in_quotes(table.name), rows_kept_.back(), table.dim, table.dtype, random_);
    shortened += rows_kept_.back() < table.rows ? 1 : 0;
  }
  if (shortened == 0) return;
  notes.push_back(fmt::format("lookups ran on {} cut to fit {} MiB in all, with the ids folded",
                              pluralize(shortened, "table"), kTableBytes >> 20));
}

void TraceProblems::group_features() {
  for (int f = 0; f < std::ssize(trace_.schema().features); ++f) {
    const TableSpec& table = table_of(f);
    const auto group = std::find_if(groups_.begin(), groups_.end(), [&](const Group& candidate) {
      const TableSpec& other = table_of(candidate.front());
      return other.pooling == table.pooling &&
             (table.pooling != Pooling::none ||
              (other.dim == table.dim && other.dtype == table.dtype));
    });
    (group == groups_.end() ? groups_.emplace_back() : *group).push_back(f);
  }
}

const TableSpec& TraceProblems::table_of(int feature) const {
  return trace_.schema().tables[trace_.schema().features[feature].table];
}

ForwardInputs TraceProblems::lookup_of(const Group& group, std::int64_t index) const {
  const JaggedBatch& whole = batch_.sparse;
  ForwardInputs inputs{.tables = tables_, .pooling = table_of(group.front()).pooling};
  const bool weighted = !whole.per_sample_weights.empty() && inputs.pooling != Pooling::none;

  JaggedBatch part{.shape = shape_of(whole.shape, group)};
  for (const int f : group) {
    const int table = inputs.feature_table_map.emplace_back(trace_.schema().features[f].table);
    for (auto bag = whole.shape.first_bag(f); bag < whole.shape.first_bag(f + 1); ++bag) {
      for (std::int64_t i = whole.offsets[bag]; i < whole.offsets[bag + 1]; ++i) {
        const Row row = whole.indices[i];
        part.indices.push_back(row == kPruned ? row : row % rows_kept_[table]);
        if (weighted) part.per_sample_weights.push_back(whole.per_sample_weights[i]);
      }
      part.offsets.push_back(std::ssize(part.indices));
    }
  }
  // Successive batches step through the index and output types.
  const DType index_type = index % 2 == 0 ? DType::int64 : DType::int32;
  inputs.batch = TypedBatch(part, index_type, index_type);
  inputs.output_dtype = std::array{DType::fp32, DType::fp16, DType::bf16}[index % 3];
  return inputs;
}

}  // namespace embsim
