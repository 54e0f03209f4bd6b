#include "sim/costs/hardware.h"

#include <limits>
#include <numeric>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 2;
constexpr const char* kHint = "`embsim pipeline --print-hardware` shows a profile";

constexpr BuiltInFile kBuiltIn[] = {
#include "hardware.inc"
};

constexpr double kMost = 1e12;

/// A profile's figures, of which those that version 1 lacks are optional.
/// docs/explanation/hardware.md says what each is.
Fields figures_of(Hardware& hardware) {
  const auto optional = [](std::string_view key, double& value) {
    const bool is_rate = key.ends_with("_gb_s") || key.ends_with("_tflops");
    return Field(key, value, "").within(is_rate ? 1e-6 : 0, key.ends_with("_share") ? 1 : kMost);
  };
  const auto figure = [&](std::string_view key, double& value) {
    return optional(key, value).required();
  };
  const auto at_least = [](std::string_view key, double& value, double least) {
    return Field(key, value, "").within(least, kMost);
  };
  return {optional("hbm_gib", hardware.hbm_gib),
          optional("dram_gib", hardware.dram_gib),
          optional("l2_mib", hardware.l2_mib),
          optional("l1_kib", hardware.l1_kib),
          figure("memory_gb_s", hardware.memory_gb_s),
          figure("dense_tflops", hardware.dense_tflops),
          optional("bag_ns", hardware.bag_ns),
          figure("lookup_ns", hardware.lookup_ns),
          optional("sort_ns", hardware.sort_ns),
          figure("update_ns", hardware.update_ns),
          optional("row_ns", hardware.row_ns),
          figure("cache_ns", hardware.cache_ns),
          optional("find_ns", hardware.find_ns),
          optional("hash_ns", hardware.hash_ns),
          figure("id_ns", hardware.id_ns),
          figure("kernel_us", hardware.kernel_us),
          optional("overlap_share", hardware.overlap_share),
          figure("input_share", hardware.input_share),
          figure("collective_share", hardware.collective_share),
          figure("link_gb_s", hardware.link_gb_s),
          optional("duplex_share", hardware.duplex_share),
          figure("repeat_share", hardware.repeat_share),
          figure("launch_us", hardware.launch_us),
          figure("wake_us", hardware.wake_us),
          optional("store_ns", hardware.store_ns),
          optional("store_gb_s", hardware.store_gb_s),
          optional("ssd_gib", hardware.ssd_gib),
          at_least("ssd_iops", hardware.ssd_iops, 1),
          optional("ssd_latency_us", hardware.ssd_latency_us),
          at_least("ssd_depth", hardware.ssd_depth, 1),
          optional("ssd_read_gb_s", hardware.ssd_read_gb_s),
          optional("ssd_write_gb_s", hardware.ssd_write_gb_s),
          at_least("write_amplification", hardware.write_amplification, 1),
          at_least("ssd_dwpd", hardware.ssd_dwpd, 1e-6),
          figure("network_gb_s", hardware.network_gb_s),
          figure("network_us", hardware.network_us)};
}

void read_curve(const Value& table, CollectiveCurves& curves) {
  table.allow_keys({"op", "gpus", "latency_us", "root_us", "mib_us"});
  const auto time = [&](std::string_view key) { return table[key].as<double>({0, kMost}); };
  const std::pair key(table["op"].as<Collective>(), table["gpus"].as<int>({2, 4096}));
  if (curves.contains(key))
    throw table.error("gives a collective again", "keep one for each op and number of GPUs");
  curves[key] = {time("latency_us"), time("root_us"), time("mib_us")};
}

/// The curve for that many GPUs of a host, or else the next larger one, or else the largest.
const CollectiveCurve& curve_of(const Hardware& hardware, Collective collective, int gpus) {
  const auto is_its = [&](auto curve) { return curve->first.first == collective; };
  const CollectiveCurves& curves = hardware.collectives;
  const auto next = curves.lower_bound({collective, gpus});
  if (next != curves.end() && is_its(next)) return next->second;
  if (next != curves.begin() && is_its(std::prev(next))) return std::prev(next)->second;
  throw Error("hardware " + in_quotes(hardware.name),
              fmt::format("has no times for {}", name_of(collective)),
              "pass `nccl` with measured ones, or use one rank");
}

/// Tries rates and latencies on a grid, and keeps those with the least sum of relative errors.
void fit_network(Hardware& hardware, const std::vector<CollectiveTime>& times) {
  Hardware tried = hardware;
  double least = std::numeric_limits<double>::infinity();
  for (tried.network_gb_s = 0.01; tried.network_gb_s < 1000; tried.network_gb_s *= 1.02) {
    for (tried.network_us = 1; tried.network_us < 5000; tried.network_us *= 1.25) {
      double error = 0;
      for (const CollectiveTime& time : times) {
        const Transfer even{time.collective, Reach::all_ranks, time.bytes,
                            time.bytes * time.gpus_per_host, time.bytes * time.gpus};
        error += std::abs(tried.collective_us(even, time.gpus, time.gpus_per_host) / time.us - 1);
      }
      if (error < least) std::tie(least, hardware) = std::pair(error, tried);
    }
  }
  hardware.is_network_assumed = false;
}

}  // namespace

// The links within a host and the network work at the same time, so the slower one rules.
double Hardware::collective_us(const Transfer& transfer, int ranks, int ranks_per_host) const {
  const int host_size = std::min(ranks, ranks_per_host);
  const int gpus = transfer.reach == Reach::across_hosts ? 1 : host_size;
  const double hosts =
      transfer.reach == Reach::within_hosts ? 1 : std::ceil(1.0 * ranks / host_size);
  const double members = gpus * hosts;
  if (members == 1) return 0;

  double in_host = transfer.rank_bytes;
  double on_network = 0;  // Through one GPU's network card.
  if (transfer.collective == Collective::all_to_all) {
    // A busy rank receives through its own card, but can send through those of its whole host.
    // Every exchange has its way back, so both count by half.
    in_host /= hosts;
    on_network =
        (1 - 1 / hosts) * std::midpoint(transfer.rank_bytes, transfer.host_bytes / host_size);
  } else if (hosts > 1) {
    // Rings pass through all ranks, and each leaves a host by another card.
    const double rounds = transfer.collective == Collective::all_reduce ? 2 : 1;
    on_network = rounds * (1 - 1 / members) * transfer.rank_bytes / gpus;
  }
  const CollectiveCurve& curve = curve_of(*this, transfer.collective, gpus);
  return network_us * std::log2(hosts) +
         std::max(curve.us(gpus == 1 ? 0 : in_host),
                  curve.latency_us + on_network / (1000 * network_gb_s));
}

int Hardware::gpus_per_host() const {
  int gpus = 0;
  for (const auto& [key, curve] : collectives) gpus = std::max(gpus, key.second);
  return gpus == 0 ? ShardingPlan::kDefaultRanksPerHost : gpus;
}

void fit_to_times(Hardware& hardware, const std::vector<CollectiveTime>& times) {
  Hardware measured{.name = hardware.name, .collectives = fit_collectives(times)};
  if (!measured.collectives.empty()) {
    std::erase_if(hardware.collectives,
                  [&](const auto& curve) { return curve.first.second > measured.gpus_per_host(); });
    measured.collectives.merge(hardware.collectives);
    hardware.collectives = std::move(measured.collectives);
  }
  std::vector<CollectiveTime> across = times;
  std::erase_if(across, [](const CollectiveTime& time) { return time.gpus == time.gpus_per_host; });
  if (!across.empty()) fit_network(hardware, across);
}

Hardware load_hardware(const std::string& name) {
  const Value root = Value::parse_toml(built_in_or_file(name, kBuiltIn, "hardware"), {name, kHint});
  root.require_version(kVersion);
  Hardware hardware{name};
  hardware.is_network_assumed = std::ranges::count(kBuiltIn, name, &BuiltInFile::name) > 0;
  read_fields(root, figures_of(hardware), {"version", "collectives"});
  for (const Value& table : root.items_of("collectives")) read_curve(table, hardware.collectives);
  return hardware;
}

std::string to_toml(Hardware hardware) {
  std::string text = fmt::format("version = {}\n\n", kVersion);
  for (const Field& figure : figures_of(hardware))
    text += fmt::format("{} = {:.4g}\n", figure.name, figure.value.as<double>());
  if (hardware.collectives.empty()) return text;
  text += "\ncollectives = [\n";
  for (const auto& [key, curve] : hardware.collectives) {
    text += fmt::format(
        "  {{ op = \"{}\", gpus = {}, latency_us = {:.4g}, root_us = {:.4g}, mib_us = {:.4g} }},\n",
        name_of(key.first), key.second, curve.latency_us, curve.root_us, curve.mib_us);
  }
  return text + "]\n";
}

}  // namespace embsim
