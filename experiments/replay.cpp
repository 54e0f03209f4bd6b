#include "embsim/replay.h"

#include <algorithm>
#include <limits>

#include "core/element_math.h"
#include "core/preconditions.h"
#include "core/staging.h"
#include "core/text.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "embsim/linearize.h"
#include "sim/cache_policy.h"

namespace embsim {
namespace {

constexpr double kDefaultLoadFactor = 0.2;
constexpr std::int64_t kHistoryPoints = 100;

double rate_of_hits(std::int64_t lookups, std::int64_t misses) {
  if (lookups == 0) return std::numeric_limits<double>::quiet_NaN();
  return static_cast<double>(lookups - misses) / static_cast<double>(lookups);
}

struct Size {
  std::int64_t rows;
  std::optional<double> load_factor;
};

std::vector<Size> sizes_of(const ReplayOptions& options, std::int64_t cached_rows) {
  if (!options.cache_rows.empty() && !options.load_factors.empty()) {
    throw Error("--cache-rows", "gives the cache's size, and so does --load-factor",
                "pass one of them");
  }
  std::vector<Size> sizes;
  for (const std::int64_t rows : options.cache_rows) {
    if (rows < 1)
      throw Error("--cache-rows", formatted("{} is not positive", rows), "give 1 or more");
    sizes.push_back({rows, std::nullopt});
  }
  std::vector<double> load_factors = options.load_factors;
  if (sizes.empty() && load_factors.empty()) load_factors = {kDefaultLoadFactor};
  for (const double factor : load_factors) {
    sizes.push_back({cache_sets_for(cached_rows, factor, /*ways=*/1), factor});
  }
  return sizes;
}

void warn_of_inferred_heights(const TraceSchema& schema, std::vector<std::string>& warnings) {
  std::vector<std::string> names;
  for (const TableSpec& table : schema.tables) {
    if (table.rows_inferred && table.placement == Placement::cached) {
      names.push_back(in_quotes(table.name));
    }
  }
  if (names.empty()) return;
  warnings.push_back(formatted(
      "the load factor rests on heights inferred from the ids ({}); if the model's tables "
      "differ, import with --rows or pass --cache-rows",
      joined(names)));
}

void record(const CachePolicy& cache, std::int64_t batches, CacheResult& result) {
  const PolicyCounts counts = cache.counts();
  result.lookups = counts.lookups;
  result.misses = counts.misses;
  result.distinct_lookups = counts.distinct_lookups;
  result.distinct_misses = counts.distinct_misses;
  result.uvm_cache_stats = counts.uvm_cache_stats;
  result.history.push_back({batches, counts.lookups, counts.misses});
}

}  // namespace

double CacheResult::hit_rate() const { return rate_of_hits(lookups, misses); }

double CacheResult::distinct_hit_rate() const {
  return rate_of_hits(distinct_lookups, distinct_misses);
}

ReplayResult replay(TraceReader& trace, const ReplayOptions& options) {
  const Backend& backend = find_backend(options.backend);
  const auto stream = backend.make_stream(options.stream);
  const CacheSpace space(trace.schema().tables, trace.schema().feature_table_map());
  if (space.sentinel() == 0) {
    throw Error("trace", "none of its tables is cached",
                "import it with placement = \"cached\" for the tables to replay");
  }

  require_prefetch_depth(options.prefetch_depth, "--prefetch-depth");

  ReplayResult result{options.backend, trace.batches(), space.sentinel()};
  if (options.cache_rows.empty()) warn_of_inferred_heights(trace.schema(), result.warnings);
  std::vector<std::unique_ptr<CachePolicy>> caches;
  for (const std::string& policy : options.policies) {
    for (const Size& size : sizes_of(options, space.sentinel())) {
      caches.push_back(make_cache_policy(
          policy, *stream,
          {size.rows, space.sentinel(), options.prefetch_depth, options.multipass}));
      result.results.push_back(
          {policy, size.load_factor, caches.back()->rows(), caches.back()->sets()});
    }
  }
  const auto record_all = [&](std::int64_t batches) {
    for (std::size_t c = 0; c < caches.size(); ++c) record(*caches[c], batches, result.results[c]);
  };

  TraceBatch batch;
  StagedBatch staged(backend);
  Buffer<LinearId> ids(backend);
  std::int64_t longest = 0;
  const std::int64_t batches_per_point = ceil_div(trace.batches(), kHistoryPoints);
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    if (b > 0 && b % batches_per_point == 0) record_all(b);
    trace.read(b, batch);
    linearize_cache_indices(*stream, space, staged.stage(*stream, batch.sparse.view()),
                            ids.resize(std::ssize(batch.sparse.indices)));
    longest = std::max(longest, ids.size());
    for (const auto& cache : caches) cache->access(ids.view());
    if (options.progress) {
      options.progress(static_cast<double>(b + 1) / static_cast<double>(trace.batches()));
    }
  }
  record_all(trace.batches());
  if (options.multipass.num_passes > 1 && longest <= options.multipass.min_splitable_pass_size) {
    result.warnings.push_back(
        formatted("no batch was cut into passes, since none has more than --min-pass-size, {} ids",
                  with_commas(options.multipass.min_splitable_pass_size)));
  }
  return result;
}

}  // namespace embsim
