#include "experiments/zch_configs.h"

#include <algorithm>
#include <limits>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "runtime/tables/kv/eviction.h"
#include "runtime/tables/owned_table.h"
#include "sim/planner/memory_model.h"
#include "sim/replay/job_memory.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostSlots = std::numeric_limits<Slot>::max();

Module module_named(const std::string& name) {
  constexpr auto kModules = std::to_array<std::string_view>({"modulo", "kv", "mch", "hash"});
  return static_cast<Module>(choose(name, kModules, "module"));
}

void require_options(const ZchOptions& options) {
  if (options.modules.empty()) throw Error("module", "is empty", "name at least one");
  if (options.slots.empty() == options.budgets.empty()) {
    throw Error("slots", options.slots.empty() ? "is missing" : "does not go with `budget`",
                "give each table's rows, as in `slots=10000,100000`, or each rank's bytes, as in "
                "`budget=1GiB`");
  }
  require_bounds(options);
  if (options.kv.rule == EvictionRule::l2_norm)
    throw Error("kv_eviction", "l2_norm needs weights, and this replay has none",
                "choose oldest, age, count, age_and_count or none");
  if (options.kv.max_rows != 0 || options.kv.max_bytes != 0)
    throw Error("kv", "has a limit of its own", "give it as slots or a budget");
  Eviction limited = options.kv;
  limited.max_rows = limited.rule == EvictionRule::none ? 0 : 1;
  require_eviction(limited, /*prefix=*/"");
}

std::vector<SchemeConfig> tables_at(const ShardingPlan& plan, const ZchOptions& options,
                                    Module module, std::int64_t slots) {
  std::vector<SchemeConfig> tables;
  for (const ShardedTable& table : plan.tables) {
    const auto shards = static_cast<int>(table.ranks.size());
    // A table of this very module is routed as its config says.
    const TableSpec& spec = table.spec;
    const int buckets = spec.module == module && spec.buckets > 0 ? spec.buckets : shards;
    const auto id_space = !options.input_hash_size && module == Module::kv && spec.is_virtual()
                              ? spec.rows
                              : options.input_hash_size;
    tables.push_back({module,
                      slots,
                      shards,
                      OwnedTable::row_bytes(spec, options.optimizer) +
                          stored_bytes(spec, spec.dim) -
                          std::int64_t{spec.dim} * size_of(spec.dtype),
                      {options.buckets.value_or(buckets), id_space, options.mch, options.hash},
                      options.kv,
                      options.seed});
  }
  return tables;
}

/// The most slots that fit on every rank, or 0.
std::int64_t slots_within(std::int64_t budget, const ShardingPlan& plan, const ZchOptions& options,
                          Module module) {
  const auto fit = [&](std::int64_t slots) {
    std::vector<std::int64_t> bytes(plan.ranks);
    for (std::size_t t = 0; const SchemeConfig& table : tables_at(plan, options, module, slots)) {
      for (int s = 0; s < table.shards; ++s)
        bytes[plan.tables[t].ranks[s]] += table.slots_of(s) * table.slot_bytes();
      ++t;
    }
    return std::ranges::max(bytes) <= budget;
  };
  std::int64_t slots = 0;
  for (std::int64_t bit = kMostSlots / 2 + 1; bit > 0; bit /= 2)
    slots += fit(slots + bit) ? bit : 0;
  return slots;
}

void require_room(const std::vector<RunConfig>& runs, const std::vector<double>& ids) {
  constexpr double kBytesPerId = 24;
  double bytes = 0;
  for (const RunConfig& run : runs) {
    for (auto own_ids = ids.begin(); const SchemeConfig& table : run.tables) {
      const char* option = run.budget ? "budget" : "slots";
      if (table.slots < table.collision.buckets) {
        throw Error(option,
                    fmt::format("gives {} {} for {}", run.module, pluralize(table.slots, "slot"),
                                pluralize(table.collision.buckets, "bucket")),
                    "each bucket needs one: give more, or fewer ranks or buckets");
      }
      const int slot_bytes = table.module == Module::mch ? 96 : 16;  // While MCH is updated.
      bytes += static_cast<double>(table.simulated_slots() * slot_bytes) + kBytesPerId * *own_ids++;
    }
  }
  require_memory(bytes);
}

}  // namespace

ShardingPlan zch_sharding(const std::vector<TableSpec>& tables, ShardingOptions options) {
  if (!options.sharding && options.file.empty()) options.sharding = Sharding::row_wise;
  // Every table has the same slots, so none weighs more for its height.
  std::vector<double> widths;
  widths.reserve(tables.size());
  for (const TableSpec& table : tables) widths.push_back(table.dim * size_of(table.dtype));
  ShardingPlan plan = make_sharding_plan(tables, options, /*prefetch_pipeline=*/false, widths);
  for (const ShardedTable& table : plan.tables) {
    if (table.sharding != Sharding::column_wise) continue;
    throw Error("sharding",
                fmt::format("splits {} by columns, which TorchRec's maps cannot do",
                            in_quotes(table.spec.name)),
                "choose rw or tw");
  }
  return plan;
}

std::vector<RunConfig> zch_configs(const ShardingPlan& plan, const ZchOptions& options,
                                   TraceReader& trace) {
  require_options(options);
  const bool by_budget = options.slots.empty();
  std::vector<RunConfig> runs;
  for (const std::int64_t size : by_budget ? options.budgets : options.slots) {
    for (const std::string& name : options.modules) {
      const Module module = module_named(name);
      runs.push_back({name, by_budget ? std::optional(size) : std::nullopt,
                      tables_at(plan, options, module,
                                by_budget ? slots_within(size, plan, options, module) : size)});
    }
  }
  const std::vector<double> ids = estimate_distinct_ids(trace);
  for (RunConfig& run : runs) {
    // An estimate is some percent off at worst, so twice as many is a bound.
    for (std::size_t t = 0; t < ids.size(); ++t)
      run.tables[t].most_ids = static_cast<std::int64_t>(2 * ids[t]) + 1;
  }
  require_room(runs, ids);
  return runs;
}

Fields fields_of(ZchOptions& options) {
  static constexpr auto kModules = std::to_array<std::string_view>({"kv", "mch", "hash", "modulo"});
  static constexpr auto kClocks = std::to_array<std::string_view>({"batches", "timestamps"});
  const auto set_clock = [&](const Value& given) {
    options.by_timestamps = choose(given.text(), kClocks, given.place()) == 1;
  };
  const auto set_ttl = [&](const Value& given) {
    const auto ttl = given.as<std::int64_t>({0, 0x1p62L});
    const bool hash_ages = options.hash.eviction != HashEviction::none;
    const bool kv_ages =
        options.kv.rule == EvictionRule::age || options.kv.rule == EvictionRule::age_and_count;
    if (!hash_ages && !kv_ages)
      throw Error("ttl", "would change nothing",
                  "add `hash_eviction=ttl` or lru, or `kv_eviction=age`");
    if (hash_ages) options.hash.ttl = ttl;
    if (kv_ages) options.kv.ttl = ttl;
  };
  Fields kv =
      renamed(only(fields_of(options.kv), {"rule", "every_steps", "min_count", "count_decay"}),
              "rule", "kv_eviction");
  std::erase(kv[0].choices, name_of(EvictionRule::l2_norm));  // A replay has no weights.
  const Fields sharding = fields_of(options.sharding);
  return Fields{Field("module", options.modules, "the schemes to compare").among(kModules),
                Field("slots", options.slots, "sizes, as each table's rows over all ranks")
                    .within(1, kMostSlots),
                Field("budget", options.budgets,
                      "sizes, as each rank's bytes for all tables, as in 1GiB")
                    .in_bytes(),
                {"optimizer", options.optimizer, "the optimizer whose state to count"}} +
         in_group("Options for mch", without(fields_of(options.mch),
                                             {"threshold_skew_multiplier", "per_id_probability"})) +
         in_group("Options for hash",
                  without(fields_of(options.hash), {"ttl", "disable_fallback"})) +
         in_group("Options for kv", kv) +
         in_group("Options for ages",
                  {Field::through("ttl", std::optional<std::int64_t>(), set_ttl,
                                  "for hash and kv: how long after its last lookup a row expires"),
                   Field::through("clock", kClocks[options.by_timestamps ? 1 : 0], set_clock,
                                  "what an age is counted in")
                       .among(kClocks)}) +
         in_group(sharding[0].group,
                  only(sharding, {"ranks", "sharding"}) +
                      Fields{Field("buckets", options.buckets,
                                   "each table's buckets; by default one for each of its shards")
                                 .within(1, Buckets::kMost),
                             Field("input_hash_size", options.input_hash_size,
                                   "buckets take equal runs of the ids below this, or with 0 go by "
                                   "remainder; by default as in TorchRec: 2^50 for kv, 2^63 - 1 "
                                   "for mch and 0 for hash")
                                 .within(0)});
}

}  // namespace embsim
