#pragma once

#include <algorithm>
#include <string>

#include "sim/costs/collectives.h"

// A hardware profile, and its TOML file. docs/explanation/hardware.md says what each figure is.

namespace embsim {

/// The time of two things that run at once, if that hides `share` of the shorter one.
inline double overlapped(double one, double other, double share) {
  return one + other - share * std::min(one, other);
}

/// A figure that a file may leave out has its default here.
struct Hardware {
  double memory_us(double bytes) const { return bytes / (1000 * memory_gb_s); }
  double link_us(double bytes) const { return bytes / (1000 * link_gb_s); }
  double collective_us(const Transfer& transfer, int ranks, int ranks_per_host) const;
  /// The GPUs of a host, which are as many as the largest curve has.
  int gpus_per_host() const;

  std::string name;

  double hbm_gib = 0;   ///< Each GPU's memory, or 0 if that is not known.
  double dram_gib = 0;  ///< The host's memory for each of its GPUs, or 0 if that is not known.
  double l2_mib = 40;
  double l1_kib = 0;

  double memory_gb_s = 0;
  double dense_tflops = 0;
  double bag_ns = 0;
  double lookup_ns = 0;
  double sort_ns = 0;
  double update_ns = 0;
  double row_ns = 0;
  double cache_ns = 0;
  double find_ns = 0;
  double hash_ns = 0.685;
  double id_ns = 0;
  double kernel_us = 0;
  double overlap_share = 0;
  double input_share = 0;
  double collective_share = 0;

  double link_gb_s = 0;
  double duplex_share = 1;
  double repeat_share = 0;
  double launch_us = 0;
  double wake_us = 0;

  // The host's threads that serve each GPU's key-value tables.
  double store_ns = 25;
  double store_gb_s = 20;

  // All the drives of a host together, which its ranks share. Only `ssd_depth` is for each GPU.
  double ssd_gib = 14'300;
  double ssd_iops = 3.2e6;
  double ssd_latency_us = 80;
  double ssd_depth = 64;
  double ssd_read_gb_s = 26;
  double ssd_write_gb_s = 14;
  double write_amplification = 5;
  double ssd_dwpd = 1;

  double network_gb_s = 0;
  double network_us = 0;
  CollectiveCurves collectives{};
  /// A built-in profile's network is only the usual one for its GPU.
  bool is_network_assumed = false;
};

/// Replaces the curves that have times within one host, whose size then is the largest of those. It
/// replaces the network if there are times over several hosts.
void fit_to_times(Hardware& hardware, const std::vector<CollectiveTime>& times);

/// `name` is that of a built-in profile, or a file's path.
Hardware load_hardware(const std::string& name);

std::string to_toml(Hardware hardware);

}  // namespace embsim
