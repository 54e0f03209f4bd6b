#include "sim/costs/store_costs.h"

#include <algorithm>
#include <cmath>

namespace embsim {
namespace {

/// FBGEMM has RocksDB read past the page cache, in blocks of this size.
constexpr double kBlockBytes = 4096;

}  // namespace

double StoreWork::drive_read_us(const Hardware& hardware) const {
  return std::max(1e6 * ssd_reads / hardware.ssd_iops,
                  ssd_read_bytes / (1000 * hardware.ssd_read_gb_s));
}

double StoreWork::drive_write_us(const Hardware& hardware) const {
  const double times = hardware.write_amplification;
  return ssd_written_bytes / 1000 *
         (times / hardware.ssd_write_gb_s + (times - 1) / hardware.ssd_read_gb_s);
}

StoreWork work_of(const Hardware& hardware, const StoreTraffic& traffic) {
  const double row_us = (hardware.store_ns + traffic.row_bytes / hardware.store_gb_s) / 1000;
  const double kept_in_dram = traffic.store == Store::dram_ssd ? traffic.ssd_reads : 0;
  return {traffic.misses * row_us, (traffic.written_back + kept_in_dram) * row_us,
          traffic.ssd_reads,
          traffic.ssd_reads * std::ceil(traffic.row_bytes / kBlockBytes) * kBlockBytes,
          traffic.ssd_writes * traffic.row_bytes};
}

StoreTime store_time(const Hardware& hardware, const StoreWork& own, const StoreWork& host,
                     double stage_us) {
  if (!own.uses_ssd()) return {own.gather_us, own.write_us};
  // A rank has `ssd_depth` reads in flight, so their latency or else the drives' rate rules.
  const double some = std::min(1.0, own.ssd_reads);
  const double rounds = std::max(some, own.ssd_reads / hardware.ssd_depth);
  const double reading_us = host.drive_read_us(hardware);
  const double wait_us =
      own.gather_us + std::max(rounds * hardware.ssd_latency_us, some * reading_us);
  // The drives can write during all of the stage in which they do not read.
  const double drives_us = reading_us + host.drive_write_us(hardware);
  return {wait_us, std::max(own.write_us, drives_us - wait_us - stage_us)};
}

void TierTotals::add(const StoreTraffic& traffic) {
  if (traffic.store == Store::resident) return;
  const auto add_to = [&](Tier tier, double lookups, double passed_down, double handed_down,
                          double written) {
    Sums& sums = sums_[tier];
    const double read = lookups - passed_down + handed_down;
    sums.lookups += lookups;
    sums.hits += lookups - passed_down;
    sums.rows_read += read;
    sums.rows_written += written;
    sums.bytes_read += read * traffic.row_bytes;
    sums.bytes_written += written * traffic.row_bytes;
  };
  add_to(Tier::hbm, traffic.lookups, traffic.misses, traffic.written_back, traffic.misses);
  const double not_in_dram = traffic.ssd_reads + traffic.new_rows;
  if (traffic.store != Store::rocksdb)
    add_to(Tier::dram, traffic.misses, not_in_dram, traffic.ssd_writes,
           traffic.written_back + traffic.ssd_reads);
  if (uses_ssd(traffic.store))
    add_to(Tier::ssd, not_in_dram, traffic.new_rows, 0, traffic.ssd_writes);
}

std::vector<TierCounts> TierTotals::counts() const {
  std::vector<TierCounts> tiers;
  tiers.reserve(sums_.size());
  for (const auto& [tier, sums] : sums_)
    tiers.push_back({tier, std::llround(sums.lookups), std::llround(sums.hits),
                     std::llround(sums.rows_read), std::llround(sums.rows_written),
                     std::llround(sums.bytes_read), std::llround(sums.bytes_written)});
  return tiers;
}

}  // namespace embsim
