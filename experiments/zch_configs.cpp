#include "experiments/zch_configs.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/kv/eviction.h"
#include "runtime/tables/owned_table.h"
#include "sim/planner/memory_model.h"
#include "sim/replay/job_memory.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostSlots = std::numeric_limits<Slot>::max();

Module module_named(const std::string& name) {
  constexpr auto kModules = std::to_array<std::string_view>({"modulo", "kv", "mch", "hash"});
  return static_cast<Module>(choose(name, kModules, "--module"));
}

void require_options(const ZchOptions& options) {
  if (options.modules.empty()) throw Error("--module", "is empty", "name at least one");
  if (options.slots.empty() == options.budgets.empty()) {
    throw Error("--slots", options.slots.empty() ? "is missing" : "does not go with --budget",
                "give each table's rows, as in --slots 10000,100000, or each rank's bytes, as in "
                "--budget 1GiB");
  }
  for (const std::int64_t slots : options.slots) require_count(slots, kMostSlots, "--slots");
  if (options.buckets) require_count(*options.buckets, Buckets::kMost, "--buckets");
  if (options.input_hash_size.value_or(0) < 0)
    throw Error("--input-hash-size", "is negative", "give 0 to route by remainders");
  if (options.kv.rule == EvictionRule::l2_norm)
    throw Error("--kv-eviction", "l2_norm needs weights, and this replay has none",
                "choose oldest, age, count, age_and_count or none");
  if (options.kv.max_rows != 0 || options.kv.max_bytes != 0)
    throw Error("kv", "has a limit of its own", "give it as slots or a budget");
  Eviction limited = options.kv;
  limited.max_rows = limited.rule == EvictionRule::none ? 0 : 1;
  require_eviction(limited);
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

/// The most that fit on every rank, or 0.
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
      const char* option = run.budget ? "--budget" : "--slots";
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
    throw Error("--sharding",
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

}  // namespace embsim
