#include "experiments/pipeline/what_if.h"

#include <algorithm>

#include "embsim/error.h"
#include "experiments/shared_fields.h"
#include "runtime/sharding/plan_file.h"
#include "sim/replay/lower_tiers.h"

namespace embsim {
namespace {

/// Gives a cached table the store that is asked for. Half a row to spare keeps rounding from
/// costing one.
void set_store(ShardingPlan& plan, int t, const WhatIf& what_if) {
  ShardedTable& table = plan.tables[t];
  if (what_if.store) table.store = what_if.store;
  if (table.store != Store::dram_ssd) table.l2_cache_size.reset();
  if (!what_if.sizes_dram()) return;
  const bool has_dram = what_if.dram_rows > 0 || what_if.l2_cache_size > 0;
  table.store = has_dram ? Store::dram_ssd : Store::rocksdb;
  table.l2_cache_size = has_dram ? what_if.l2_cache_size : std::nullopt;
  if (what_if.dram_rows.value_or(0) == 0) return;
  const auto row = static_cast<double>(
      dram_bytes_of_row(plan, {0, plan.shards_of(t)}, optimizer_of(what_if.optimizer, plan)));
  table.l2_cache_size = (static_cast<double>(*what_if.dram_rows) + 0.5) * row / 0x1p30;
}

/// Gives each cached table the load factor at which the tallest of its TBEs has so many rows.
void set_cache_rows(ShardingPlan& plan, std::int64_t cache_rows) {
  for (ShardedTable& table : plan.tables) {
    table.max_l1_cache_size.reset();
    table.load_factor.reset();
  }
  for (Tbe& tbe : plan.tbes()) {
    std::erase_if(tbe.shards, [&](const Shard& shard) { return !plan.is_cached(shard); });
    double rows = 0;
    for (const Shard& shard : tbe.shards) rows += static_cast<double>(shard.rows);
    for (const Shard& shard : tbe.shards) {
      std::optional<double>& factor = plan.tables[shard.table].load_factor;
      const double own = (static_cast<double>(cache_rows) + 0.5) / rows;
      factor = std::min(own, factor.value_or(own));
    }
  }
}

}  // namespace

WhatIf WhatIf::of(const PipelineOptions& options) {
  return {options.module,    options.store,         options.cache_rows,
          options.dram_rows, options.l2_cache_size, options.optimizer};
}

const char* WhatIf::tier_option() const {
  if (dram_rows) return "dram_rows";
  if (l2_cache_size) return "l2_cache_size";
  if (store) return "store";
  return cache_rows ? "cache_rows" : nullptr;
}

void check_what_if(const PipelineOptions& options) {
  const WhatIf what_if = WhatIf::of(options);
  if (options.run && what_if.changes_tables())
    throw Error(options.module ? "module" : what_if.tier_option(), "does not go with `run`",
                "try the real module with `embsim train`");
  if (options.store == Store::resident)
    throw Error("store", "resident is no store below a cache", "choose dram, rocksdb or dram_ssd");
  if (options.dram_rows && options.l2_cache_size)
    throw Error("dram_rows", "gives DRAM's size, and so does `l2_cache_size`", "pass one of them");
  if (options.cache_rows && options.load_factor)
    throw Error("cache_rows", "gives the cache's size, and so does `load_factor`",
                "pass one of them");
  if (what_if.sizes_dram() && options.store.value_or(Store::dram_ssd) != Store::dram_ssd)
    throw Error(what_if.tier_option(), "sizes the DRAM above an SSD", "leave out `store`");
}

void give_default_store(ShardedTable& table) {
  if (table.spec.module == Module::kv && !table.is_key_value()) table.store = Store::dram;
}

ShardingPlan what_if_plan(std::vector<TableSpec> tables, ShardingOptions sharding, bool prefetch,
                          int host_size, const WhatIf& what_if) {
  read_modules(sharding, tables);
  for (TableSpec& table : tables) table.module = what_if.module.value_or(table.module);
  // TorchRec shards all tables but dense ones by rows.
  if (what_if.module.value_or(Module::dense) != Module::dense && !sharding.has_plan())
    sharding.sharding = sharding.sharding.value_or(Sharding::row_wise);
  ShardingPlan plan = make_sharding_plan(tables, sharding, prefetch, {}, host_size);
  bool has_cache = false;
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    ShardedTable& table = plan.tables[t];
    if (what_if.module == Module::kv && table.sharding != Sharding::data_parallel)
      table.spec.placement = Placement::cached;
    if (table.spec.placement != Placement::cached) continue;
    has_cache = true;
    give_default_store(table);
    set_store(plan, t, what_if);
  }
  if (!has_cache && what_if.tier_option() != nullptr)
    throw Error(what_if.tier_option(), "would change nothing, since no table is cached",
                "add `module=kv`");
  if (what_if.cache_rows) set_cache_rows(plan, *what_if.cache_rows);
  return plan;
}

}  // namespace embsim
