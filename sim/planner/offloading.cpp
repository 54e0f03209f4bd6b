#include "sim/planner/offloading.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "runtime/sharding/torchrec_plan.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim {
namespace {

/// Caches fill a host's DRAM only so far. The rest is for RocksDB's buffers and the data loader.
constexpr double kDramShare = 0.85;

bool is_offloaded(const ShardedTable& table) { return table.store == Store::dram_ssd; }

Shard whole_table(const ShardingPlan& plan, int table) {
  return {table, 0, 0, plan.tables[table].spec.rows, plan.tables[table].spec.dim};
}

/// Puts a table on the SSD, with no DRAM above that until `with_sized_dram` shares some out.
void offload(ShardedTable& table) {
  table.store = Store::dram_ssd;
  table.l2_cache_size = 0;
}

double dram_bytes_of_table(const ShardingPlan& plan, int table, const Budget& budget) {
  return dram_bytes(plan, whole_table(plan, table), budget.optimizer, budget.kept_rows);
}

/// The least DRAM that all hosts together need. Only tables without a store can lie in HBM.
double least_dram_bytes(const ShardingPlan& plan, const Budget& budget) {
  double stored = 0;
  double others = 0;
  for (int t = 0; t < std::ssize(plan.tables); ++t)
    (plan.tables[t].is_key_value() ? stored : others) += dram_bytes_of_table(plan, t, budget);
  return stored + std::max(0.0, others - plan.ranks * budget.hbm_bytes);
}

/// The DRAM of a shard's part of its table's `rows`, but no more than that of all its own rows.
double bytes_of_part(const ShardingPlan& plan, const Shard& shard, const KeptRows& rows,
                     const Budget& budget) {
  const double part = rows[shard.table] * ratio(shard.rows, plan.tables[shard.table].spec.rows);
  const std::int64_t row = dram_bytes_of_row(RowBytes(plan, shard, budget.optimizer).in_store);
  return std::min(part * static_cast<double>(row),
                  store_bytes(plan, shard, budget.optimizer, budget.kept_rows));
}

/// The most batches whose rows fit, by bisection, or 0 if not even one batch's do.
double most_batches(const std::function<bool(double batches)>& fit) {
  double fitting = 1;
  double too_many = 1e12;
  if (!fit(fitting)) return 0;
  for (int round = 0; round < 16; ++round) {
    const double middle = std::sqrt(fitting * too_many);
    (fit(middle) ? fitting : too_many) = middle;
  }
  return fitting;
}

/// The plan with DRAM for so many rows of each table. Tables that share a TBE get the same size,
/// since TorchRec would otherwise part them.
ShardingPlan with_dram_for(const ShardingPlan& plan, const KeptRows& rows, const Budget& budget) {
  std::map<ShardingPlan::TbeKey, double> gib;
  for (const Tbe& tbe : plan.tbes()) {
    double bytes = 1;
    for (const Shard& shard : tbe.shards) bytes += bytes_of_part(plan, shard, rows, budget);
    double& most = gib[plan.tbe_key(tbe.shards.front())];
    most = std::max(most, std::ceil(bytes / 0x1p30));
  }
  ShardingPlan sized = plan;
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    if (is_offloaded(plan.tables[t]))
      sized.tables[t].l2_cache_size = gib.at(plan.tbe_key(plan.shards_of(t).front()));
  }
  return sized;
}

}  // namespace

void start_offloading(ShardingPlan& plan, const Budget& budget) {
  for (ShardedTable& table : plan.tables) {
    table.spec.placement = Placement::cached;
    if (is_offloaded(table)) offload(table);
  }
  while (budget.may_offload && least_dram_bytes(plan, budget) > plan.hosts() * budget.dram_bytes) {
    if (!offload_largest(plan, budget)) return;
  }
}

bool offload_largest(ShardingPlan& plan, const Budget& budget) {
  std::pair<double, ShardedTable*> largest{0, nullptr};
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    const double bytes = dram_bytes_of_table(plan, t, budget);
    if (bytes > largest.first && key_value_objection(plan.tables[t]).empty())
      largest = {bytes, &plan.tables[t]};
  }
  if (largest.second == nullptr) return false;
  offload(*largest.second);
  return true;
}

bool offload_key_value_tables(ShardingPlan& plan) {
  if (std::ranges::none_of(plan.tables, is_offloaded)) return false;
  bool has_moved = false;
  for (ShardedTable& table : plan.tables) {
    if (table.key_value_store() != Store::dram || !key_value_objection(table).empty()) continue;
    offload(table);
    has_moved = true;
  }
  return has_moved;
}

double batches_in_dram(const ShardingPlan& plan, const Survey& survey, const Budget& budget) {
  const double spare =
      kDramShare * plan.hosts() * budget.dram_bytes - least_dram_bytes(plan, budget);
  return most_batches([&](double batches) {
    const KeptRows rows = survey.rows_in(batches);
    double bytes = 0;
    for (int t = 0; t < std::ssize(plan.tables); ++t) {
      if (is_offloaded(plan.tables[t]))
        bytes += bytes_of_part(plan, whole_table(plan, t), rows, budget);
    }
    return bytes <= spare;
  });
}

ShardingPlan with_sized_dram(const ShardingPlan& plan, const Survey& survey, const Budget& budget) {
  if (std::ranges::none_of(plan.tables, is_offloaded)) return plan;
  const auto by_host = [&](const ShardingPlan& own) {
    return memory_of(own, budget.optimizer, budget.kept_rows).dram_bytes;
  };
  std::vector<double> room = by_host(plan);
  for (double& bytes : room) bytes = std::max(bytes, kDramShare * budget.dram_bytes);
  const double batches = most_batches([&](double tried) {
    return std::ranges::equal(by_host(with_dram_for(plan, survey.rows_in(tried), budget)), room,
                              std::less_equal());
  });
  if (batches > 0) return with_dram_for(plan, survey.rows_in(batches), budget);
  ShardingPlan alone = plan;
  for (ShardedTable& table : alone.tables) {
    if (is_offloaded(table)) table.store = Store::rocksdb;
    table.l2_cache_size.reset();
  }
  return alone;
}

}  // namespace embsim
