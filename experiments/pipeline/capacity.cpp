#include "experiments/pipeline/capacity.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "experiments/shared_fields.h"
#include "sim/planner/memory_model.h"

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
                         hardware.dram_gib * std::max(ranks_per_host, hardware.gpus_per_host()))) {}

void require_fit(ShardingPlan plan, const PipelineOptions& options, const Hardware& hardware,
                 std::vector<std::string>& warnings) {
  for (ShardedTable& table : plan.tables) {
    if (options.load_factor) table.load_factor = options.load_factor;
  }
  // A virtual table's cache that is too large for any GPU has an error of its own.
  for (const Tbe& tbe : plan.tbes()) {
    if (plan.is_cached(tbe.shards.front())) plan.cache_rows_of(tbe, tbe.shards.front().rows);
  }
  const Capacity capacity(options, hardware, plan.ranks_per_host);
  const MemoryUse use = memory_of(plan, optimizer_of(options.optimizer, plan));
  const auto hbm = std::ranges::max_element(use.hbm_bytes);
  const auto dram = std::ranges::max_element(use.dram_bytes);
  const std::string needs =
      fmt::format("rank {} needs {} of HBM for its tables, caches and optimizer state",
                  hbm - use.hbm_bytes.begin(), in_bytes(*hbm));
  // A trace's default caches on the default hardware are nobody's plan, and so are only warned of.
  const bool is_chosen = !options.hardware.empty() || options.hbm || options.dram ||
                         options.sharding.has_plan() ||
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
