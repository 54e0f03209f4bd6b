#include "experiments/pipeline/tier_use.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace embsim {
namespace {

/// Takes a tier's time out of a TBE's work. For HBM that is the filling of the caches, for DRAM the
/// work of the store's threads, and for the SSD its reads and writes.
void drop_time_of(Tier tier, TbeWork& work) {
  constexpr double kNearlyFree = 1e-9;  // A store with no work at all would lose its SSD's too.
  StoreWork& store = work.store;
  if (tier == Tier::hbm) {
    work.cache_fill = {work.cache_fill.kernels};  // A cache of any size launches these.
  } else if (tier == Tier::dram) {
    store.gather_us *= kNearlyFree;
    store.write_us *= kNearlyFree;
  } else {
    store.ssd_reads = store.ssd_read_bytes = store.ssd_written_bytes = 0;
  }
}

/// The share of the step that would go if a tier took no time.
double exposed_share(const Schedule& schedule, const Scenario& scenario, Tier tier) {
  Scenario changed = scenario;
  for (BatchLoad& batch : changed.loads.batches) {
    for (RankLoad& rank : batch.ranks) drop_time_of(tier, rank.work);
  }
  return std::max(0.0,
                  1 - short_run_step_us(schedule, changed) / short_run_step_us(schedule, scenario));
}

/// Adds how hard the busiest host's drives work.
void add_drive_use(const Scenario& scenario, double ssd_bytes, TierUse& use) {
  constexpr double kSecondsInDay = 24 * 60 * 60;
  const auto& [hardware, loads, model, factor] = scenario;
  double busy_us = 0;
  double written = 0;
  for (int host = 0; host * loads.ranks_per_host < loads.ranks; ++host) {
    StoreWork work;
    for (const BatchLoad& batch : loads.batches) work = work + loads.stores_of(batch, host);
    busy_us = std::max(busy_us, work.drive_read_us(hardware) + work.drive_write_us(hardware));
    written = std::max(written, work.ssd_written_bytes);
  }
  use.busy_share = std::min(1.0, busy_us / 1e6 / use.seconds);
  use.endurance_share = written * hardware.write_amplification / use.seconds * kSecondsInDay /
                        (hardware.ssd_dwpd * ssd_bytes);
}

}  // namespace

std::vector<TierUse> tier_uses(const Schedule& schedule, const Scenario& scenario, double step_us,
                               const MemoryUse& memory, const Capacity& capacity) {
  std::vector<TierUse> uses;
  for (const TierCounts& counts : scenario.loads.tiers.counts()) {
    const double stored = std::ranges::max(counts.tier == Tier::hbm    ? memory.hbm_bytes
                                           : counts.tier == Tier::dram ? memory.dram_bytes
                                                                       : memory.ssd_bytes);
    uses.push_back({counts, static_cast<double>(scenario.loads.batches.size()) * step_us / 1e6,
                    step_us * exposed_share(schedule, scenario, counts.tier),
                    std::llround(std::min(stored, 0x1p62))});
    if (counts.tier == Tier::ssd) add_drive_use(scenario, capacity.ssd_bytes, uses.back());
  }
  return uses;
}

std::vector<std::string> tier_notes(const ShardingPlan& plan, const Hardware& hardware,
                                    const PipelineOptions& options) {
  const auto has = [&](Module module) {
    return std::ranges::any_of(
        plan.tables, [&](const ShardedTable& table) { return table.spec.module == module; });
  };
  const auto is_store = [](Store store) { return store != Store::resident; };
  std::vector<std::string> notes;
  if (std::ranges::any_of(plan.tables, is_store, store_of))
    notes.push_back(fmt::format(
        "the host's threads are assumed to find a row in {:.3g} ns, and to copy {:.3g} GB/s, for "
        "each GPU; a `hardware` file gives your own figures",
        hardware.store_ns, hardware.store_gb_s));
  if (std::ranges::any_of(plan.tables, uses_ssd, store_of))
    notes.push_back(fmt::format(
        "each host's SSDs are assumed to hold {}, to read {} rows a second in {:.3g} us each with "
        "{:.0f} in flight for each GPU, to write {:.3g} GB/s, and to be rated for {:.3g} DWPD "
        "(drive writes a day); RocksDB is assumed to write each byte {:.3g} times",
        in_bytes(Capacity(options, hardware, plan.ranks_per_host).ssd_bytes),
        with_commas(std::llround(hardware.ssd_iops)), hardware.ssd_latency_us, hardware.ssd_depth,
        hardware.ssd_write_gb_s, hardware.ssd_dwpd, hardware.write_amplification));
  const auto is_kv_on_ssd = [](const ShardedTable& table) {
    return table.spec.module == Module::kv && uses_ssd(store_of(table));
  };
  if (has(Module::kv))
    notes.push_back(fmt::format(
        "a kv table's size is an estimate of its distinct ids in {}; {}",
        pluralize(options.keep_batches, "batch", "batches"),
        std::ranges::any_of(plan.tables, is_kv_on_ssd)
            ? "FBGEMM's RocksDB store evicts no row, whatever the table's eviction policy, so give "
              "the job's length as `keep_batches`"
            : "`keep_batches` gives the job's length, or in DRAM alone your rows' time to live"));
  if (has(Module::hash))
    notes.push_back(fmt::format(
        "a hash map is taken to need {:.3g} ns for each id; the built-in figures are fitted to "
        "HierarchicalKV on an A100, and not to TorchRec's kernel",
        hardware.hash_ns));
  if (has(Module::mch))
    notes.emplace_back(
        "the time of mch's remapping is assumed, and leaves out its rounds of eviction");
  return notes;
}

}  // namespace embsim
