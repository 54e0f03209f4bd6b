#include "experiments/pipeline/capacity.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "experiments/shared_fields.h"

namespace embsim {
namespace {

double size_or(std::optional<std::int64_t> given, double gib) {
  if (given) return static_cast<double>(*given);
  return gib > 0 ? gib * 0x1p30 : std::numeric_limits<double>::infinity();
}

}  // namespace

Capacity::Capacity(const PipelineOptions& options, const Hardware& hardware, int ranks_per_host)
    : hbm_bytes(size_or(options.hbm, hardware.hbm_gib)),
      dram_bytes(size_or(options.dram,
                         hardware.dram_gib * std::max(ranks_per_host, hardware.gpus_per_host()))),
      ssd_bytes(options.ssd ? static_cast<double>(*options.ssd) : hardware.ssd_gib * 0x1p30) {}

void require_ssd_fit(const ShardingPlan& plan, OptimizerType optimizer, const Capacity& capacity) {
  if (capacity.ssd_bytes == 0 && std::ranges::any_of(plan.tables, uses_ssd, store_of))
    throw Error("ssd", "the hosts have none, but some table's store needs one",
                "give its size, or choose `store=dram`");
  const double needed = std::ranges::max(memory_of(plan, optimizer).ssd_bytes);
  if (needed > capacity.ssd_bytes)
    throw Error("ssd",
                fmt::format("{} on each host is too little for the tables on it, which take {}",
                            in_bytes(capacity.ssd_bytes), in_bytes(needed)),
                "give the drives' true size, or more `ranks`");
}

void warn_of_growth(const ShardingPlan& plan, const KeptRows& kept, const PipelineOptions& options,
                    const Hardware& hardware, std::vector<std::string>& warnings) {
  if (kept.empty()) return;
  const Capacity capacity(options, hardware, plan.ranks_per_host);
  const MemoryUse use = memory_of(plan, optimizer_of(options.optimizer, plan), kept);
  const auto check = [&](const char* tier, const std::vector<double>& by_host, double bytes) {
    if (const double needed = std::ranges::max(by_host); needed > bytes)
      warnings.push_back(fmt::format(
          "within {} `keep_batches`, the tables are likely to need {} of a host's {}, which has {}",
          with_commas(options.keep_batches), in_bytes(needed), tier, in_bytes(bytes)));
  };
  check("DRAM", use.dram_bytes, capacity.dram_bytes);
  check("SSD", use.ssd_bytes, capacity.ssd_bytes);
}

ShardingPlan at_load_factor(ShardingPlan plan, const PipelineOptions& options) {
  for (ShardedTable& table : plan.tables) {
    if (options.load_factor) table.load_factor = options.load_factor;
  }
  return plan;
}

void require_fit(const ShardingPlan& given, const PipelineOptions& options,
                 const Hardware& hardware, std::vector<std::string>& warnings) {
  const ShardingPlan plan = at_load_factor(given, options);
  // A virtual table's cache that is too large for any GPU has an error of its own.
  for (const Tbe& tbe : plan.tbes()) {
    if (plan.is_cached(tbe.shards.front())) plan.cache_rows_of(tbe, tbe.shards.front().rows);
  }
  const Capacity capacity(options, hardware, plan.ranks_per_host);
  const OptimizerType optimizer = optimizer_of(options.optimizer, plan);
  require_ssd_fit(plan, optimizer, capacity);
  const MemoryUse use = memory_of(plan, optimizer);
  const auto hbm = std::ranges::max_element(use.hbm_bytes);
  const auto dram = std::ranges::max_element(use.dram_bytes);
  const std::string needs =
      fmt::format("rank {} needs {} of HBM for its tables, caches and optimizer state",
                  hbm - use.hbm_bytes.begin(), in_bytes(*hbm));
  // A trace's default caches on the default hardware are nobody's plan, and so are only warned of.
  const bool is_chosen = !options.hardware.empty() || options.hbm || options.dram ||
                         options.sharding.has_plan() || options.cache_rows || options.dram_rows ||
                         options.l2_cache_size ||
                         std::ranges::any_of(plan.tables, [](const ShardedTable& table) {
                           return table.spec.placement != Placement::cached;
                         });
  const auto refuse = [&](const std::string& cause, const std::string& hint) {
    if (is_chosen) throw Error("the plan does not fit", cause, hint);
    warnings.push_back(
        fmt::format("the tables would not fit on {}: {}; {}", hardware.name, cause, hint));
  };
  if (*hbm > capacity.hbm_bytes) {
    refuse(fmt::format("{}, but its GPU has {}", needs, in_bytes(capacity.hbm_bytes)),
           "let `embsim plan` find a plan that fits, or give more `ranks`, a smaller `load_factor` "
           "or your GPU's `hbm`");
  } else if (*dram > capacity.dram_bytes) {
    refuse(
        fmt::format("host {} needs {} of DRAM for the tables that are not in HBM, but has {}",
                    dram - use.dram_bytes.begin(), in_bytes(*dram), in_bytes(capacity.dram_bytes)),
        "give more `ranks`, or your host's `dram`");
  } else if (*hbm >
             embedding_room(capacity.hbm_bytes, static_cast<double>(options.dense_parameters))) {
    warnings.push_back(
        fmt::format("{}, which leaves little of its {} for activations and the dense model", needs,
                    in_bytes(capacity.hbm_bytes)));
  }
}

}  // namespace embsim
