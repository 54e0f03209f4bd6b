#include "embsim/zch.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/fields.h"
#include "core/base/ratio.h"
#include "core/base/threads.h"
#include "core/ops/preconditions.h"
#include "embsim/backends.h"
#include "experiments/train/schemes.h"
#include "runtime/tables/kv/eviction.h"
#include "sim/replay/driver.h"
#include "sim/replay/job_memory.h"
#include "sim/zch/spread.h"
#include "sim/zch/tiered_rows.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostPeriods = 100;
constexpr std::int64_t kMostSlots = SchemeConfig::kMostSlots;

using Schemes = std::vector<std::unique_ptr<Scheme>>;

Module module_named(const std::string& name) {
  constexpr auto kModules = std::to_array<std::string_view>({"modulo", "kv", "mch", "hash"});
  return static_cast<Module>(choose(name, kModules, "module"));
}

void require_options(const ZchOptions& options, const TraceSchema& schema) {
  if (options.modules.empty()) throw Error("module", "is empty", "name at least one");
  if (options.slots.empty() == options.budgets.empty()) {
    throw Error("slots", options.slots.empty() ? "is missing" : "does not go with `budget`",
                "give each table's rows, as in `slots=10000,100000`, or each rank's bytes, as in "
                "`budget=1GiB`");
  }
  require_bounds(options);
  if (options.kv.rule == EvictionRule::l2_norm)
    throw Error("kv_eviction", "l2_norm needs weights, and this replay has none",
                "choose oldest, age, count, age_and_count, feature_score or none");
  if (options.kv.max_rows != 0 || options.kv.max_bytes != 0)
    throw Error("kv", "has a limit of its own", "give it as slots or a budget");
  Eviction limited = options.kv;
  limited.max_rows = limited.rule == EvictionRule::none ? 0 : 1;
  require_eviction(limited, /*prefix=*/"");
  require_feature_scores(limited, std::ssize(schema.features), /*prefix=*/"");
  if (options.host_bytes.has_value() != options.kv.min_free_bytes.has_value())
    throw Error(options.host_bytes ? "min_free_bytes" : "host_bytes", "is missing",
                "a round runs when `host_bytes`, less a host's tables, is under `min_free_bytes`");
  if (options.cache_rows && !options.dram_rows)
    throw Error("cache_rows", "would change nothing", "add `dram_rows`");
}

/// The rule of one table, with the scores of its own features.
Eviction eviction_of(const TraceSchema& schema, Eviction eviction, std::size_t table) {
  const std::vector<double> all = std::exchange(eviction.feature_scores, {});
  for (std::size_t f = 0; f < all.size(); ++f) {
    if (std::cmp_equal(schema.features[f].table, table)) eviction.feature_scores.push_back(all[f]);
  }
  return eviction;
}

std::vector<SchemeConfig> tables_at(const ShardingPlan& plan, const ZchOptions& options,
                                    Module module, std::int64_t slots) {
  const std::int64_t dram_rows = options.dram_rows.value_or(0);
  std::vector<SchemeConfig> tables;
  for (const ShardedTable& table : plan.tables) {
    const Spread spread(table, options.optimizer);
    const int shards = spread.blocks();
    // A table of this very module is routed as its config says.
    const TableSpec& spec = table.spec;
    const int buckets = spec.module == module && spec.buckets > 0 ? spec.buckets : shards;
    const auto id_space = !options.input_hash_size && module == Module::kv && spec.is_virtual()
                              ? spec.rows
                              : options.input_hash_size;
    tables.push_back({module,
                      slots,
                      shards,
                      spread.row_bytes(module),
                      {options.buckets.value_or(buckets), id_space, options.mch, options.hash},
                      options.kv,
                      options.seed,
                      /*most_ids=*/{},
                      options.admit_chance,
                      options.cache_rows.value_or(static_cast<std::int64_t>(
                          ShardingPlan::kDefaultLoadFactor * static_cast<double>(dram_rows))),
                      dram_rows});
  }
  return tables;
}

/// The most slots that fit on every rank, or 0.
std::int64_t slots_within(std::int64_t budget, const ShardingPlan& plan, const ZchOptions& options,
                          Module module) {
  const auto fit = [&](std::int64_t slots) {
    std::vector<ZchCounts> ranks(plan.ranks);
    for (std::size_t t = 0; const SchemeConfig& table : tables_at(plan, options, module, slots)) {
      std::vector<ZchCounts> full;
      for (int s = 0; s < table.shards; ++s)
        full.push_back({.bytes = table.slots_of(s) * table.slot_bytes()});
      Spread(plan.tables[t++], options.optimizer).add_to_ranks(table, full, ranks);
    }
    return std::ranges::max(ranks, {}, &ZchCounts::bytes).bytes <= budget;
  };
  std::int64_t slots = 0;
  for (std::int64_t bit = kMostSlots / 2 + 1; bit > 0; bit /= 2)
    slots += fit(slots + bit) ? bit : 0;
  return slots;
}

ShardingPlan zch_sharding(const std::vector<TableSpec>& tables, ShardingOptions options) {
  if (!options.sharding && !options.has_plan()) options.sharding = Sharding::row_wise;
  // Every table has the same slots, so none weighs more for its height.
  std::vector<double> widths;
  widths.reserve(tables.size());
  for (const TableSpec& table : tables) widths.push_back(table.dim * size_of(table.dtype));
  return make_sharding_plan(tables, options, /*prefetch_pipeline=*/false, widths);
}

/// Adds a run to the result for each size and then module, and returns the tables of each run.
std::vector<std::vector<SchemeConfig>> add_runs(const ShardingPlan& plan, const ZchOptions& options,
                                                ZchResult& result) {
  const bool by_budget = options.slots.empty();
  std::vector<std::vector<SchemeConfig>> configs;
  for (const std::int64_t size : by_budget ? options.budgets : options.slots) {
    for (const std::string& name : options.modules) {
      const Module module = module_named(name);
      const std::int64_t slots = by_budget ? slots_within(size, plan, options, module) : size;
      configs.push_back(tables_at(plan, options, module, slots));
      ZchRun run{{}, name, slots, by_budget ? std::optional(size) : std::nullopt};
      run.ranks.resize(plan.ranks);
      for (const ShardedTable& table : plan.tables) run.tables.push_back({{}, table.spec.name});
      result.results.push_back(run);
    }
  }
  return configs;
}

/// Tells each table how many ids it will see at most, and throws unless all runs have room for
/// them.
void fit_to_ids(std::vector<std::vector<SchemeConfig>>& configs, const std::vector<ZchRun>& runs,
                const std::vector<double>& ids) {
  constexpr double kBytesPerId = 24;
  double bytes = 0;
  for (std::size_t r = 0; r < runs.size(); ++r) {
    for (auto own_ids = ids.begin(); SchemeConfig & table : configs[r]) {
      if (table.slots < table.collision.buckets)
        throw Error(
            runs[r].budget ? "budget" : "slots",
            fmt::format("gives {} {} for {}", runs[r].module, pluralize(table.slots, "slot"),
                        pluralize(table.collision.buckets, "bucket")),
            "each bucket needs one: give more, or fewer ranks or buckets");
      // An estimate is some percent off at worst, so twice as many is a bound.
      table.most_ids = static_cast<std::int64_t>(2 * *own_ids) + 1;
      if (table.module == Module::kv && table.dram_rows > 0)
        bytes += TieredRows::kBytesPerLine * static_cast<double>(table.cache_rows) +
                 TieredRows::kBytesPerRow * *own_ids;
      const int slot_bytes = table.module == Module::mch ? 96 : 16;  // While MCH is updated.
      bytes += static_cast<double>(table.simulated_slots() * slot_bytes) + kBytesPerId * *own_ids++;
    }
  }
  require_memory(bytes);
}

std::unique_ptr<Scheme> make_scheme(const SchemeConfig& config) {
  if (config.module == Module::dense) return make_modulo_scheme(config);
  if (config.module == Module::kv) return make_key_value_scheme(find_backend("simd"), config);
  if (config.simulated_slots() == 0) return make_sparse_hash_scheme(config);
  return make_map_scheme(find_backend("simd"), config);
}

/// One table's raw ids in a batch, without those that are pruned.
struct TableIds {
  std::vector<RawId> ids;
  std::vector<std::int64_t> feature_ends;
};

void split_by_table(const TraceSchema& schema, const JaggedBatch& batch,
                    std::vector<TableIds>& tables) {
  for (auto& [ids, feature_ends] : tables) {
    ids.clear();
    feature_ends.clear();
  }
  for (int f = 0; f < std::ssize(schema.features); ++f) {
    const int table = schema.features[f].table;
    const bool may_prune = prunes(schema.tables[table].ids);
    auto& [ids, feature_ends] = tables[table];
    std::ranges::copy_if(batch.indices_of(f), std::back_inserter(ids),
                         [&](RawId id) { return !may_prune || id != kPruned; });
    feature_ends.push_back(std::ssize(ids));
  }
}

/// As in FBGEMM, every table of every rank runs a round once any host is short of memory.
void evict_if_short(const ShardingPlan& plan, const ZchOptions& options,
                    const std::vector<Spread>& spreads, const Schemes& schemes, std::int64_t now) {
  std::vector<ZchCounts> ranks(plan.ranks);
  for (std::size_t t = 0; t < schemes.size(); ++t)
    spreads[t].add_to_ranks(schemes[t]->config(), schemes[t]->levels(), ranks);
  std::vector<std::int64_t> free_bytes(plan.hosts(), options.host_bytes.value_or(0));
  for (int rank = 0; rank < plan.ranks; ++rank) free_bytes[plan.host_of(rank)] -= ranks[rank].bytes;
  if (std::ranges::min(free_bytes) >= options.kv.min_free_bytes) return;
  for (const auto& scheme : schemes) scheme->evict(now);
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

/// The busiest rank's lookups, over the mean of all ranks.
double skew_of(const std::vector<ZchCounts>& ranks) {
  ZchCounts total;
  for (const ZchCounts& rank : ranks) total += rank;
  if (total.lookups == 0) return 1;
  return ratio(ranks[busiest(ranks)].lookups * std::ssize(ranks), total.lookups);
}

/// Adds a later period's events, and takes its levels.
void extend(ZchCounts& counts, const ZchCounts& later) {
  counts.live_ids = counts.bytes = 0;
  counts += later;
}

void end_period(const std::vector<Spread>& spreads, const Schemes& schemes, std::int64_t end_batch,
                ZchRun& run) {
  ZchPeriod period;
  period.first_batch =
      run.history.empty() ? 0 : run.history.back().first_batch + run.history.back().batches;
  period.batches = end_batch - period.first_batch;
  std::vector<ZchCounts> ranks(run.ranks.size());
  for (std::size_t t = 0; t < schemes.size(); ++t) {
    const ZchCounts table =
        spreads[t].add_to_ranks(schemes[t]->config(), schemes[t]->take_counts(), ranks);
    extend(run.tables[t], table);
    period += table;
  }
  period.shard_skew = skew_of(ranks);
  for (std::size_t r = 0; r < ranks.size(); ++r) extend(run.ranks[r], ranks[r]);
  extend(run, period);
  run.shard_skew = skew_of(run.ranks);
  run.worst_rank = busiest(run.ranks);
  run.history.push_back(period);
}

std::string some_of(const std::vector<std::string>& tables) {
  return tables.size() > 3 ? pluralize(std::ssize(tables), "table") : joined(tables);
}

std::vector<Spread> spreads_of(const ShardingPlan& plan, OptimizerType optimizer,
                               std::vector<std::string>& warnings) {
  std::vector<Spread> spreads;
  std::vector<std::string> copied;
  for (const ShardedTable& table : plan.tables) {
    if (spreads.emplace_back(table, optimizer).has_copies())
      copied.push_back(in_quotes(table.spec.name));
  }
  if (!copied.empty())
    warnings.push_back(fmt::format(
        "TorchRec splits kv, mch and hash tables only by rows; in {}, each replica or slice of "
        "columns is counted with its own copy of the map",
        some_of(copied)));
  return spreads;
}

/// Writes a large bound that is a power of two, or one less, as that power.
std::string bound_in_words(std::int64_t bound) {
  constexpr int kLeastPower = 30;
  for (const unsigned less : {0U, 1U}) {
    const std::uint64_t power = static_cast<std::uint64_t>(bound) + less;
    if (std::has_single_bit(power) && std::countr_zero(power) >= kLeastPower)
      return fmt::format("2^{}{}", std::countr_zero(power), less == 0 ? "" : " - 1");
  }
  return with_commas(bound);
}

void warn_of(const ZchRun& run, const Schemes& schemes, std::vector<std::string>& warnings) {
  const auto warn = [&](const std::string& text) {
    const std::string warning = run.module + ": " + text;
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  };
  const auto warn_of_lookups = [&](auto count, const std::string& trouble) {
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
      fmt::format("the id is outside [0, {}), {}; here it is routed by its remainder",
                  bound_in_words(config.input_hash_size()),
                  config.module == Module::kv ? "so a real KV-ZCH table would refuse it"
                                              : "where TorchRec expects every id to lie"));
  warn_of_lookups(&Scheme::reserved,
                  "the id is TorchRec's mark of an empty slot, so it never gets one");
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
        "its rule frees too little, or runs too seldom (`every_steps`, `pause_steps`), so a table "
        "ends with {} in {}, and the run takes {}",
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
  ZchResult result{.batches = trace.batches(), .ranks = plan.ranks, .step_us = options.step_us};
  if (options.by_timestamps && options.kv.ttl == 0 && options.hash.eviction == HashEviction::none &&
      options.kv.rule != EvictionRule::oldest && options.kv.rule != EvictionRule::score)
    result.warnings.emplace_back("`clock` changes nothing, since no rule goes by age");
  require_options(options, schema);
  require_trainable(trace, options);
  const std::vector<Spread> spreads = spreads_of(plan, options.optimizer, result.warnings);
  std::vector<std::vector<SchemeConfig>> configs = add_runs(plan, options, result);
  for (std::vector<SchemeConfig>& of_run : configs) {
    for (std::size_t t = 0; t < of_run.size(); ++t)
      of_run[t].eviction = eviction_of(schema, options.kv, t);
  }
  fit_to_ids(configs, result.results, estimate_distinct_ids(trace));
  std::vector<Schemes> schemes;
  for (const std::vector<SchemeConfig>& of_run : configs)
    std::ranges::transform(of_run, std::back_inserter(schemes.emplace_back()), make_scheme);

  const std::int64_t tables = std::ssize(schema.tables);
  std::vector<TableIds> ids(tables);
  std::int64_t now = 0;
  const auto begin_batch = [&](const BucketizedBatch& batch) {
    split_by_table(schema, batch.whole.sparse, ids);
    now = options.by_timestamps ? latest_time(now, batch.whole.timestamps) : now + 1;
  };
  const auto serve = [&](std::int64_t task, std::int64_t /*batch*/) {
    const TableIds& own = ids[task % tables];
    schemes[task / tables][task % tables]->serve(own.ids, now, own.feature_ends);
  };
  const auto end_batch = [&](std::int64_t batch) {
    const std::int64_t done = batch + 1;
    for (std::size_t r = 0; r < schemes.size() && checks_free_memory(options.kv, done); ++r)
      evict_if_short(plan, options, spreads, schemes[r], now);
    if (done % ceil_div(result.batches, kMostPeriods) != 0 && done != result.batches) return;
    for (std::size_t r = 0; r < schemes.size(); ++r)
      end_period(spreads, schemes[r], done, result.results[r]);
  };
  std::deque<CacheInput> no_caches;
  replay_batches(trace, plan, no_caches,
                 {{.begin_batch = begin_batch,
                   .tasks = std::ssize(schemes) * tables,
                   .observe = serve,
                   .end_batch = end_batch}},
                 {.raw_ids = true, .threads = threads, .progress = options.progress});
  for (std::size_t r = 0; r < schemes.size(); ++r) {
    warn_of(result.results[r], schemes[r], result.warnings);
    for (const auto& scheme : schemes[r]) add_tiers(result.results[r].tiers, scheme->tiers());
  }
  schemes.clear();
  if (options.train) train_schemes(trace, options, configs, result);
  return result;
}

}  // namespace embsim
