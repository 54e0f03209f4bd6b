#include "embsim/zch.h"

#include <algorithm>

#include "core/base/fields.h"
#include "core/base/ratio.h"
#include "core/base/threads.h"
#include "core/ops/preconditions.h"
#include "embsim/backends.h"
#include "experiments/zch_configs.h"
#include "sim/replay/driver.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostPeriods = 100;

using Schemes = std::vector<std::unique_ptr<Scheme>>;

std::unique_ptr<Scheme> make_scheme(const SchemeConfig& config) {
  if (config.module == Module::dense) return make_modulo_scheme(config);
  if (config.module == Module::kv) return make_key_value_scheme(config);
  if (config.simulated_slots() == 0) return make_sparse_hash_scheme(config);
  return make_map_scheme(find_backend("simd"), config);
}

/// Each table's raw ids, without those that are pruned.
void split_by_table(const TraceSchema& schema, const JaggedBatch& batch,
                    std::vector<std::vector<RawId>>& ids) {
  for (std::vector<RawId>& of_table : ids) of_table.clear();
  for (int f = 0; f < std::ssize(schema.features); ++f) {
    const int table = schema.features[f].table;
    const bool may_prune = prunes(schema.tables[table].ids);
    std::ranges::copy_if(batch.indices_of(f), std::back_inserter(ids[table]),
                         [&](RawId id) { return !may_prune || id != kPruned; });
  }
}

std::int64_t latest_time(std::int64_t now, const std::vector<std::int64_t>& timestamps) {
  for (const std::int64_t time : timestamps) {
    require_time(time, "a timestamp");
    now = std::max(now, time);
  }
  return now;
}

int busiest(const std::vector<ZchCounts>& ranks) {
  return static_cast<int>(std::ranges::max_element(ranks, {}, &ZchCounts::lookups) - ranks.begin());
}

double skew_of(const std::vector<ZchCounts>& ranks, const ZchCounts& total) {
  return total.lookups == 0
             ? 1
             : ratio(ranks[busiest(ranks)].lookups * std::ssize(ranks), total.lookups);
}

/// Adds a later period's events, and takes its levels.
void extend(ZchCounts& counts, const ZchCounts& later) {
  counts.live_ids = counts.bytes = 0;
  counts += later;
}

void end_period(const ShardingPlan& plan, const Schemes& schemes, std::int64_t end_batch,
                ZchRun& run) {
  ZchPeriod period;
  period.first_batch =
      run.history.empty() ? 0 : run.history.back().first_batch + run.history.back().batches;
  period.batches = end_batch - period.first_batch;
  std::vector<ZchCounts> ranks(plan.ranks);
  for (std::size_t t = 0; t < schemes.size(); ++t) {
    ZchCounts table;
    for (std::size_t s = 0; const ZchCounts& shard : schemes[t]->take_counts()) {
      ranks[plan.tables[t].ranks[s++]] += shard;
      table += shard;
    }
    extend(run.tables[t], table);
    period += table;
  }
  period.shard_skew = skew_of(ranks, period);
  for (int r = 0; r < plan.ranks; ++r) extend(run.ranks[r], ranks[r]);
  extend(run, period);
  run.shard_skew = skew_of(run.ranks, run);
  run.worst_rank = busiest(run.ranks);
  run.history.push_back(period);
}

std::string some_of(const std::vector<std::string>& tables) {
  return tables.size() > 3 ? pluralize(std::ssize(tables), "table") : joined(tables);
}

void warn_of(const ZchRun& run, const Schemes& schemes, std::vector<std::string>& warnings) {
  const auto warn = [&](const std::string& text) {
    const std::string warning = run.module + ": " + text;
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  };
  const auto warn_of_lookups = [&](std::int64_t (Scheme::*count)() const,
                                   const std::string& trouble) {
    std::int64_t lookups = 0;
    std::vector<std::string> names;
    for (std::size_t t = 0; t < schemes.size(); ++t) {
      lookups += (*schemes[t].*count)();
      if ((*schemes[t].*count)() > 0) names.push_back(in_quotes(run.tables[t].name));
    }
    if (lookups == 0) return;
    warn(fmt::format("{} in {}: {}", pluralize(lookups, "lookup"), some_of(names), trouble));
  };
  // Tables may have id spaces of their own, so this names that of the first which is overstepped.
  const auto overstepped = std::ranges::max_element(
      schemes, {}, [](const auto& scheme) { return scheme->out_of_range() > 0; });
  const SchemeConfig& config = (*overstepped)->config();
  warn_of_lookups(
      &Scheme::out_of_range,
      fmt::format(
          "the id is outside [0, {}), which upstream {}; here it is routed by its remainder",
          with_commas(config.input_hash_size()),
          config.module == Module::kv ? "would refuse" : "takes all ids to be within"));
  warn_of_lookups(&Scheme::reserved,
                  "the id is upstream's mark of an empty slot, so it never gets one");
  warn_of_lookups(
      &Scheme::uncounted,
      "the history was full, so the id went uncounted, as in TorchRec; `history_size` makes room");
  std::vector<std::string> lopsided;
  std::int64_t most_live = 0;
  for (std::size_t t = 0; t < schemes.size(); ++t) {
    const SchemeConfig& own = schemes[t]->config();
    if (own.module != Module::dense && own.collision.buckets < own.shards) {
      warn(fmt::format("ranks own whole buckets, so only {} of {} get ids; raise `buckets`",
                       own.collision.buckets, own.shards));
    } else if (schemes[t]->is_lopsided() && own.input_hash_size() > 0) {
      lopsided.push_back(in_quotes(run.tables[t].name));
    }
    most_live = std::max(most_live, run.tables[t].live_ids);
  }
  if (!lopsided.empty()) {
    warn(fmt::format(
        "all ids go to rank 0 in {}, as in TorchRec, since ranks take equal runs of the "
        "id space; give the ids' real bound as `input_hash_size`, or 0",
        some_of(lopsided)));
  }
  if (most_live > run.slots) {
    warn(fmt::format(
        "its rule frees too little, so a table ends with {} in {}, and the run takes {}",
        pluralize(most_live, "id"), pluralize(run.slots, "slot"),
        in_bytes(static_cast<double>(run.bytes))));
  }
}

}  // namespace

ZchResult zch(TraceReader& trace, const ZchOptions& options) {
  const TraceSchema& schema = trace.schema();
  const int threads = thread_count(options.threads);
  if (options.by_timestamps && !schema.has_timestamps)
    throw Error("clock", "the trace has no timestamps",
                "import them with `timestamp`, or go by batches");
  const ShardingPlan plan = zch_sharding(schema.tables, options.sharding);
  ZchResult result{trace.batches(), plan.ranks};
  if (options.by_timestamps && options.kv.ttl == 0 && options.hash.eviction == HashEviction::none &&
      options.kv.rule != EvictionRule::oldest)
    result.warnings.emplace_back("`clock` changes nothing, since no rule goes by age");
  std::vector<Schemes> schemes;
  for (const RunConfig& config : zch_configs(plan, options, trace)) {
    ZchRun& run = result.results.emplace_back(
        ZchRun{{}, config.module, config.tables.front().slots, config.budget});
    run.ranks.resize(plan.ranks);
    for (const TableSpec& table : schema.tables) run.tables.push_back({{}, table.name});
    std::ranges::transform(config.tables, std::back_inserter(schemes.emplace_back()), make_scheme);
  }

  const std::int64_t tables = std::ssize(schema.tables);
  std::vector<std::vector<RawId>> ids(tables);
  std::int64_t now = 0;
  const auto begin_batch = [&](const BucketizedBatch& batch) {
    split_by_table(schema, batch.whole.sparse, ids);
    now = options.by_timestamps ? latest_time(now, batch.whole.timestamps) : now + 1;
  };
  const auto serve = [&](std::int64_t task, std::int64_t /*batch*/) {
    schemes[task / tables][task % tables]->serve(ids[task % tables], now);
  };
  const auto end_batch = [&](std::int64_t batch) {
    const std::int64_t done = batch + 1;
    if (done % ceil_div(result.batches, kMostPeriods) != 0 && done != result.batches) return;
    for (std::size_t r = 0; r < schemes.size(); ++r)
      end_period(plan, schemes[r], done, result.results[r]);
  };
  std::deque<CacheInput> no_caches;
  replay_batches(trace, plan, no_caches,
                 {{.begin_batch = begin_batch,
                   .tasks = std::ssize(schemes) * tables,
                   .observe = serve,
                   .end_batch = end_batch}},
                 {.raw_ids = true, .threads = threads, .progress = options.progress});
  for (std::size_t r = 0; r < schemes.size(); ++r)
    warn_of(result.results[r], schemes[r], result.warnings);
  return result;
}

Fields fields_of(const ZchCounts& counts) {
  return {{"lookups", counts.lookups, "lookups of ids that are not pruned"},
          {"collisions", counts.collisions, "those served by a row that the id does not own"},
          {"evictions", counts.evictions, "the times that an id lost its row"},
          {"came_back", counts.came_back, "evictions after which that id was looked up again"},
          {"live_ids", counts.live_ids, "the ids that own a row at the end"},
          {"bytes", counts.bytes, "the memory of rows, optimizer state and the map at the end"}};
}

Fields fields_of(const ZchResult& result) {
  static constexpr std::string_view kSkew =
      "the busiest rank's lookups, over the mean of all ranks";
  const auto of_table = [](const ZchTable& table, std::size_t /*number*/) {
    return Fields{{"name", table.name, "the table's name"}} + fields_of(table);
  };
  const auto of_rank = [](const ZchCounts& rank, std::size_t number) {
    return Fields{{"rank", number, "its number"}} + fields_of(rank);
  };
  const auto of_period = [](const ZchPeriod& period, std::size_t /*number*/) {
    return Fields{{"first_batch", period.first_batch, "where the run starts"},
                  {"batches", period.batches, "its length"},
                  {"shard_skew", period.shard_skew, kSkew}} +
           fields_of(period);
  };
  const auto of_run = [=](const ZchRun& run, std::size_t /*number*/) {
    return Fields{{"module", run.module, "the scheme"},
                  {"slots", run.slots, "each table's rows over all ranks"},
                  {"budget", run.budget, "the bytes that gave those slots, if any did"}} +
           fields_of(run) +
           Fields{{"shard_skew", run.shard_skew, kSkew},
                  {"worst_rank", run.worst_rank, "the busiest rank"},
                  Field::each("tables", run.tables, of_table, "the counts of each table"),
                  Field::each("ranks", run.ranks, of_rank, "the counts of each rank"),
                  Field::each("history", run.history, of_period, "the counts of runs of batches")};
  };
  return {{"batches", result.batches, "the trace's batches"},
          {"ranks", result.ranks, "the ranks that share the tables"},
          Field::each("results", result.results, of_run, "one for each size and scheme"),
          warnings_field(result.warnings)};
}

}  // namespace embsim
