#include "check/trace_problems.h"

#include <algorithm>

#include "check/any_input.h"
#include "check/ops/backward.h"
#include "check/ops/caching.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "embsim/postproc.h"

namespace embsim {
namespace {

constexpr std::int64_t kTableBytes = 256 << 20;

/// Each cache has FBGEMM's default size, but holds at most about one batch, so that rows are
/// evicted from the start.
std::vector<CheckedCache> make_caches(const TraceReader& trace, LinearId sentinel,
                                      std::vector<std::string>& notes) {
  using enum CacheAlgorithm;
  const std::int64_t per_batch = trace.lookups() / std::max<std::int64_t>(1, trace.batches());
  std::vector<CheckedCache> caches;
  for (const CacheAlgorithm algorithm : {lru, lfu, direct_mapped}) {
    if (algorithm == lfu && sentinel > kTableBytes / 8) {
      notes.push_back(fmt::format("fbgemm-lfu was not checked: its counts would take over {} MiB",
                                  kTableBytes >> 20));
      continue;
    }
    CacheConfig config{.sentinel = sentinel, .algorithm = algorithm};
    config.sets =
        std::min(cache_sets_for(sentinel, 0.2, config.ways()), 1 + per_batch / config.ways());
    caches.push_back({config});
  }
  return caches;
}

std::shared_ptr<CheckTables> make_tables(const std::vector<TableSpec>& specs, Random& random,
                                         std::vector<std::string>& notes) {
  auto tables = std::make_shared<CheckTables>();
  std::int64_t shortened = 0;
  for (const TableSpec& table : specs) {
    const std::int64_t fit = kTableBytes / std::ssize(specs) / table.dim / size_of(table.dtype);
    const auto rows = std::clamp<std::int64_t>(fit, 1, table.rows);
    tables->add_random(in_quotes(table.name), rows, table.dim, table.dtype, random);
    shortened += rows < table.rows ? 1 : 0;
  }
  if (shortened == 0) return tables;
  notes.push_back(fmt::format("lookups ran on {} cut to fit {} MiB in all, with the ids folded",
                              pluralize(shortened, "table"), kTableBytes >> 20));
  return tables;
}

/// Sorts the features into groups that one forward call can serve.
std::vector<std::vector<int>> group_features(const TraceSchema& schema) {
  std::vector<std::vector<int>> groups;
  for (int f = 0; f < std::ssize(schema.features); ++f) {
    const TableSpec& table = schema.tables[schema.features[f].table];
    const auto group = std::ranges::find_if(groups, [&](const std::vector<int>& candidate) {
      const TableSpec& other = schema.tables[schema.features[candidate.front()].table];
      return other.pooling == table.pooling &&
             (table.pooling != Pooling::none ||
              (other.dim == table.dim && other.dtype == table.dtype));
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(f);
  }
  return groups;
}

/// The lookup of one group's features. Successive batches step through the index and output types.
ForwardInputs lookup_of(const TraceSchema& schema, const std::shared_ptr<CheckTables>& tables,
                        const JaggedBatch& whole, const std::vector<int>& group,
                        std::int64_t number) {
  ForwardInputs inputs{.tables = tables, .output_dtype = kFloatTypes[number % kFloatTypes.size()]};
  std::vector<std::int64_t> rows;
  for (const int f : group) {
    const int table = inputs.feature_table_map.emplace_back(schema.features[f].table);
    rows.push_back(tables->on_host()[table].rows());
    inputs.pooling = schema.tables[table].pooling;
  }
  BackendBatch chosen(oracle().backend());
  permute_features(oracle(), whole.view(), group, chosen);
  JaggedBatch batch = chosen.to_host(oracle());
  fold_ids(batch, rows);
  if (inputs.pooling == Pooling::none) batch.per_sample_weights.clear();
  const DType index_type = number % 2 == 0 ? DType::int64 : DType::int32;
  inputs.batch = TypedBatch(batch, index_type, index_type);
  return inputs;
}

}  // namespace

void for_each_trace_batch(TraceReader& trace, std::int64_t batches, std::uint64_t seed,
                          std::vector<std::string>& notes,
                          const std::function<void(std::int64_t, const Problems&)>& visit) {
  const TraceSchema& schema = trace.schema();
  const CacheSpace space(schema.tables, schema.feature_table_map());
  Random random(seed);
  const std::vector<CheckedCache> caches = make_caches(trace, space.sentinel(), notes);
  const auto tables = make_tables(schema.tables, random, notes);
  const auto groups = group_features(schema);
  notes.emplace_back("tbe_backward ran on the first batch alone, with row-wise Adagrad");
  const Optimizer optimizer{.type = OptimizerType::exact_row_wise_adagrad, .learning_rate = 0.5};

  TraceBatch batch;
  for (std::int64_t b = 0; b < batches; ++b) {
    trace.read(b, batch);
    const auto lookup = [&](const auto& group) {
      return lookup_of(schema, tables, batch.sparse, group, b);
    };
    Problems problems;
    try {
      for (const auto& group : groups) problems.push_back(forward_problem(lookup(group)));
    } catch (const Error& error) {
      throw error.within(fmt::format("batch {}", b));
    }

    const TypedBatch whole(batch.sparse, DType::int64, DType::int64);
    const std::vector<LinearId> ids = linear_ids(space, whole);
    problems.push_back(linearize_problem(space, whole));
    problems.push_back(unique_problem(ids, space.sentinel()));
    for (const CheckedCache& cache : caches) problems.push_back(prefetch_problem(cache, {ids}));
    if (b == 0) {  // Each check of a step copies all the tables.
      for (const auto& group : groups)
        problems.push_back(
            std::make_unique<BackwardProblem>(random_step(lookup(group), optimizer, random)));
    }
    visit(b, problems);
  }
}

}  // namespace embsim
