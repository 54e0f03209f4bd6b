#include "embsim/replay.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/shared_fields.h"
#include "runtime/sharding/plan_file.h"
#include "sim/policies/admission.h"
#include "sim/replay/simulation.h"

namespace embsim {

template <>
inline constexpr auto kNames<Turn> = std::to_array<std::string_view>({"lookup", "batch"});

namespace {

void require_options(const ReplayOptions& options, std::int64_t batches) {
  require_bounds(options);
  if (options.policies.empty()) throw Error("policy", "names none", "name one, such as fbgemm-lru");
  if (options.admissions.empty()) throw Error("admission", "names no rule", "name one, or none");
  require_cache_sizes(options.load_factors, options.cache_rows);
  if (!options.dram_rows.empty() && !options.dram_bytes.empty())
    throw Error("dram", "does not go with `dram_rows`", "give the sizes in one of the two ways");
  if (options.ways != kCacheWays && options.ways != 2 * kCacheWays) {
    throw Error("ways", fmt::format("FBGEMM has no sets of {}", options.ways),
                "give 32, or 64 for AMD's wide wavefronts");
  }
  if (options.warmup >= std::max<std::int64_t>(1, batches)) {
    throw Error("warmup",
                fmt::format("{} leaves none of the trace's {} to count", options.warmup,
                            pluralize(batches, "batch", "batches")),
                "give a number of batches, from 0");
  }
}

/// The policy as it is without a rule, and with the turn that it would take alone.
ChosenPolicy plain_policy(const std::string& name, const ReplayOptions& options) {
  return ChosenPolicy({.name = name, .plugins = &options.plugins});
}

/// Each policy with each admission rule. A policy that takes no rule comes once.
std::vector<ChosenPolicy> policies_of(const ReplayOptions& options) {
  const bool some_need_batches = std::ranges::any_of(
      options.policies,
      [&](const std::string& name) { return plain_policy(name, options).kind.by_batch; });
  const Turn turn = options.turn.value_or(some_need_batches ? Turn::batch : Turn::lookup);
  std::vector<ChosenPolicy> policies;
  for (const std::string& name : options.policies) {
    for (bool is_first = true; const std::string& admission : options.admissions) {
      ChosenPolicy policy({name, admission, options.admit_count, turn, &options.plugins});
      if (std::exchange(is_first, false) || policy.takes_admission)
        policies.push_back(std::move(policy));
    }
  }
  return policies;
}

ChosenPolicy dram_policy_of(const ReplayOptions& options) {
  if (options.dram_policy == DramChoice().policy.name) return DramChoice().policy;
  try {
    return plain_policy(options.dram_policy, options);
  } catch (const Error& error) {
    throw Error("dram_policy", error.cause(), error.hint());
  }
}

bool has_ssd(const ReplayOptions& options, const ShardingPlan& plan) {
  return !options.dram_rows.empty() || !options.dram_bytes.empty() ||
         std::ranges::count(plan.tables, Store::dram_ssd, &ShardedTable::store) > 0;
}

void require_tier_options(const ReplayOptions& options, const ShardingPlan& plan) {
  if (!dram_policy_of(options).make_lookup_policy) {
    throw Error(
        "dram_policy", in_quotes(options.dram_policy) + " does not take one lookup at a time",
        "choose lru, fifo, lfu, sieve, s3-fifo, arc, or your own with hit, evict and insert");
  }
  if (has_ssd(options, plan) && options.multipass.num_passes != 1)
    throw Error("num_passes", "does not go with DRAM over an SSD",
                "FBGEMM's key-value kernel has no passes");
  if (!has_ssd(options, plan) && options.dram_policy != ReplayOptions().dram_policy)
    throw Error("dram_policy", "would change nothing",
                "give DRAM a size with `dram_rows` or `dram`");
}

/// The DRAM to try below each cache. The tables' own stores are followed if a plan is given, or if
/// the replay takes the time to explain itself anyway.
std::vector<std::optional<DramChoice>> drams_of(const ReplayOptions& options,
                                                const ShardingPlan& plan) {
  const ChosenPolicy policy = dram_policy_of(options);
  std::vector<std::optional<DramChoice>> drams;
  for (const std::int64_t rows : options.dram_rows)
    drams.emplace_back(DramChoice{rows, {}, policy});
  for (const std::int64_t bytes : options.dram_bytes)
    drams.emplace_back(DramChoice{{}, bytes, policy});
  if (!drams.empty()) return drams;
  const bool has_stores = std::ranges::any_of(plan.tables, &ShardedTable::is_key_value);
  const bool follows_stores =
      has_ssd(options, plan) || (has_stores && (options.sharding.has_plan() || options.explain));
  if (!follows_stores || options.multipass.num_passes != 1) return {std::nullopt};
  return {DramChoice{.policy = policy}};
}

std::vector<CacheChoice> choices_of(const std::vector<ChosenPolicy>& policies,
                                    const ReplayOptions& options, const ShardingPlan& plan) {
  const bool planned = std::ranges::any_of(plan.tables, [](const ShardedTable& table) {
    return table.load_factor || table.max_l1_cache_size;
  });
  const auto drams = drams_of(options, plan);
  std::vector<CacheChoice> choices;
  const auto add = [&](const CacheChoice& choice) {
    for (const auto& dram : drams) choices.emplace_back(choice).dram = dram;
  };
  for (const ChosenPolicy& policy : policies) {
    for (const double factor : options.load_factors) add({policy, factor});
    for (const std::int64_t rows : options.cache_rows) add({.policy = policy, .rows = rows});
    if (!options.load_factors.empty() || !options.cache_rows.empty()) continue;
    add({policy, planned ? std::nullopt : std::optional(ShardingPlan::kDefaultLoadFactor)});
  }
  return choices;
}

void warn_of_idle_options(const ReplayOptions& options, std::vector<std::string>& warnings) {
  std::vector<std::string> others = options.policies;
  for (const char* with_sets : {"fbgemm-lru", "fbgemm-lfu"}) std::erase(others, with_sets);
  for (const auto& [option, given] : {std::pair("ways", options.ways != kCacheWays),
                                      {"prefetch_depth", options.prefetch_depth > 0},
                                      {"num_passes", options.multipass.num_passes != 1}}) {
    if (given && !others.empty())
      warnings.push_back(fmt::format("`{}` does not act on {}", option, joined(others)));
  }
  const ReplayOptions usual;
  std::vector<std::string> without_rule = options.policies;
  std::erase_if(without_rule, [&](const std::string& name) {
    return plain_policy(name, options).takes_admission;
  });
  if (options.admissions != usual.admissions && !without_rule.empty())
    warnings.push_back(fmt::format("`admission` does not act on {}", joined(without_rule)));
  if (options.admit_count != usual.admit_count &&
      std::ranges::count(options.admissions, "count") == 0)
    warnings.emplace_back("`admit_count` acts only with `admission=count`");
  if (options.lookahead != usual.lookahead &&
      std::ranges::count(options.policies, "lookahead") == 0)
    warnings.emplace_back("`lookahead` acts only on the policy of that name");
  if (options.multipass.num_passes == 1 &&
      options.multipass.min_splitable_pass_size != usual.multipass.min_splitable_pass_size)
    warnings.emplace_back("`min_splitable_pass_size` acts only with `num_passes`");
}

/// A batch that is not cut makes one call of each cache at most.
void warn_of_idle_passes(const ReplayOptions& options, ReplayResult& result) {
  const auto was_cut = [&](const CacheResult& cache) {
    return !cache.uvm_cache_stats || cache.policy == "kv" ||
           cache.uvm_cache_stats->num_calls > (result.batches - result.warmup) * result.caches;
  };
  if (options.multipass.num_passes == 1 || std::ranges::all_of(result.results, was_cut)) return;
  result.warnings.push_back(
      fmt::format("few or no batches were cut into passes, which takes more than "
                  "`min_splitable_pass_size`, {} ids",
                  with_commas(options.multipass.min_splitable_pass_size)));
}

}  // namespace

ReplayResult replay(TraceReader& trace, const ReplayOptions& options) {
  require_options(options, trace.batches());
  const std::vector<ChosenPolicy> policies = policies_of(options);
  std::vector<TableSpec> tables = trace.schema().tables;
  read_modules(options.sharding, tables);
  const ShardingPlan plan =
      make_sharding_plan(tables, options.sharding, options.prefetch_depth > 0);
  ReplayResult result{options.backend, trace.batches(), /*cached_rows=*/0, options.warmup,
                      plan.ranks};
  result.caches = std::ranges::count_if(plan.tbes(), [&](const Tbe& tbe) {
    return std::ranges::any_of(tbe.shards, std::bind_front(&ShardingPlan::is_cached, &plan));
  });
  for (const ShardedTable& table : plan.tables) {
    if (table.spec.placement == Placement::cached)
      result.cached_rows = saturating_add(result.cached_rows, table.spec.rows);
  }
  if (result.caches == 0 && options.sharding.sharding == Sharding::data_parallel) {
    throw Error("sharding",
                "a data-parallel table lies whole in HBM, so there is no cache to replay",
                "choose another sharding, or see what it costs with `embsim pipeline`");
  }
  if (result.caches == 0 && !options.sharding.has_plan()) {
    throw Error("trace", "none of its tables is cached",
                "import it with placement = \"cached\" for the tables to replay");
  }
  if (result.caches == 0) result.warnings.emplace_back("the plan puts no table behind a cache");
  require_tier_options(options, plan);
  if (options.cache_rows.empty())
    warn_of_inferred_heights(plan, /*only_cached=*/true, result.warnings);
  warn_of_idle_options(options, result.warnings);
  const auto lacks_size = [](const ShardedTable& table) {
    return table.store == Store::dram_ssd && !table.l2_cache_size;
  };
  if (options.dram_rows.empty() && options.dram_bytes.empty() &&
      std::ranges::any_of(plan.tables, lacks_size))
    result.warnings.emplace_back(
        "the plan gives some dram_ssd table no l2_cache_size, so its DRAM holds every row and its "
        "SSD none");

  const std::int64_t learning =
      options.warmup > 0 ? options.warmup : ceil_div<std::int64_t>(trace.batches(), 10);
  if (options.warmup == 0 && std::ranges::count(options.policies, "static") > 0) {
    result.warnings.push_back(
        fmt::format("static chooses its rows from the first {}, in which all its lookups miss; "
                    "`warmup` leaves those out",
                    pluralize(learning, "batch", "batches")));
  }
  result.results = simulate(trace, plan, choices_of(policies, options, plan),
                            {.policy = {.backend = &find_backend(options.backend),
                                        .seed = options.stream.seed,
                                        .wide_sets = options.ways != kCacheWays,
                                        .prefetch_depth = std::max(options.prefetch_depth,
                                                                   plan.prefetch_pipeline ? 1 : 0),
                                        .multipass = options.multipass,
                                        .learning_batches = learning,
                                        .lookahead = options.lookahead},
                             .optimizer = optimizer_of(options.optimizer, plan),
                             .explain = options.explain,
                             .warmup = options.warmup,
                             .per_batch = options.per_batch,
                             .threads = options.stream.threads,
                             .progress = options.progress});
  result.step_us = options.step_us;
  for (CacheResult& cache : result.results)
    cache.seconds = static_cast<double>(result.batches - result.warmup) * options.step_us / 1e6;
  if (!std::ranges::all_of(result.results, &CacheResult::dram_filled))
    result.warnings.emplace_back(
        "some DRAM has not filled, so its SSD has had no work yet; a longer trace, with more ids, "
        "may give it some");
  warn_of_idle_passes(options, result);
  return result;
}

Fields fields_of(ReplayOptions& options) {
  std::vector<std::string_view> policies;
  for (const PolicyKind& kind : policy_kinds()) policies.push_back(kind.name);
  return Fields{Field("policy", options.policies, "the caches to compare").among(policies),
                {"turn", options.turn,
                 "whether a lookup is judged after the one before it, or before its batch; by "
                 "default batch beside a policy that works by batch, as FBGEMM's do"},
                Field("admission", options.admissions,
                      "the rules for which missed rows enter, to try with each policy that takes "
                      "one lookup at a time")
                    .among(kAdmissionNames),
                admit_count_field(options.admit_count)} +
         cache_size_fields(options.load_factors, options.cache_rows) +
         Fields{{"explain", options.explain,
                 "add each table's counts, the causes of misses, and the bytes moved; `report`, "
                 "`csv` and `optimizer` do so too"},
                Field("warmup", options.warmup,
                      "the first batches, which are not counted; static learns from them")
                    .within(0),
                Field("lookahead", options.lookahead,
                      "the later batches that the policy of that name knows")
                    .within(0, 1000),
                optimizer_field(options.optimizer),
                {"per_batch", options.per_batch,
                 "give a history of single batches, and not of up to 100 runs"}} +
         in_group("Options for DRAM and SSD",
                  Fields{Field("dram_rows", options.dram_rows,
                               "put DRAM of so many rows, and then an SSD, below each cache; 0 is "
                               "an SSD alone")
                             .within(0),
                         Field("dram", options.dram_bytes,
                               "the same, as each rank's bytes of DRAM, as in 64GiB")
                             .in_bytes(),
                         Field("dram_policy", options.dram_policy,
                               "which rows DRAM hands down to the SSD: any policy that takes one "
                               "lookup at a time")
                             .called("POLICY"),
                         Field("step_us", options.step_us,
                               "the time of a batch, for IOPS and bytes a day")
                             .positive(1e12)}) +
         in_group("Options for FBGEMM's caches",
                  Fields{{"ways", options.ways, "the lines in a set: 32, or 64 as on AMD's GPUs"},
                         Field("prefetch_depth", options.prefetch_depth,
                               "for LRU: lock the lines of so many earlier batches")
                             .within(0, CacheDirectory::kMaxLockedBatches - 1),
                         backend_field(options.backend, "where the caches run")} +
                      fields_of(options.multipass)) +
         fields_of(options.sharding);
}

Fields fields_of(const ReplayResult& result) {
  return {{"backend", result.backend, "where FBGEMM's caches ran"},
          {"batches", result.batches, "the trace's batches"},
          {"warmup", result.warmup, "the first of them, which were not counted"},
          {"cached_rows", result.cached_rows, "the height of all cached tables together"},
          {"ranks", result.ranks, "the ranks that share the tables"},
          {"caches", result.caches, "the TBEs that have a cache"},
          {"step_us", result.step_us, "the time of a batch that the tiers' rates assume"},
          {"results", result.results, "one for each policy and size"},
          warnings_field(result.warnings)};
}

}  // namespace embsim
