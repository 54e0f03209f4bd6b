#pragma once

#include <map>
#include <vector>

#include "embsim/eviction.h"
#include "embsim/tiers.h"
#include "sim/costs/hardware.h"

// What the store of a key-value table takes, below its cache in HBM. As in FBGEMM's SSD TBE, the
// stream that fills the cache waits while the host's threads gather the missed rows into a scratch
// pad. Evicted rows are written in the background, and only the next fill waits for those.

namespace embsim {

/// The rows that one batch moves through the tiers of one shard. New rows are those of a long run,
/// and not all those that a short trace meets for the first time.
struct StoreTraffic {
  Store store = Store::resident;
  double row_bytes = 0;
  double lookups = 0;  ///< The distinct rows that the cache in HBM is asked for.
  double misses = 0;
  double new_rows = 0;  ///< The misses that no tier has.
  double written_back = 0;
  double ssd_reads = 0;
  double ssd_writes = 0;
};

/// What one batch asks of the host's threads, and of its drives.
struct StoreWork {
  StoreWork operator+(const StoreWork& more) const {
    return {gather_us + more.gather_us, write_us + more.write_us, ssd_reads + more.ssd_reads,
            ssd_read_bytes + more.ssd_read_bytes, ssd_written_bytes + more.ssd_written_bytes};
  }
  StoreWork operator*(double factor) const {
    return {gather_us * factor, write_us * factor, ssd_reads * factor, ssd_read_bytes * factor,
            ssd_written_bytes * factor};
  }
  bool uses_ssd() const { return ssd_reads > 0 || ssd_written_bytes > 0; }

  /// The time for which the reads keep a host's drives busy.
  double drive_read_us(const Hardware& hardware) const;
  /// The same for the writes, with all that RocksDB reads and writes again as it merges its files.
  double drive_write_us(const Hardware& hardware) const;

  double gather_us = 0;  ///< The threads' time in gathering the missed rows.
  double write_us = 0;   ///< The threads' time in storing rows.
  double ssd_reads = 0;
  double ssd_read_bytes = 0;  ///< The size of the whole blocks that hold the rows.
  double ssd_written_bytes = 0;
};

StoreWork work_of(const Hardware& hardware, const StoreTraffic& traffic);

/// What a rank's stores add to the stage that fills its caches.
struct StoreTime {
  double wait_us = 0;        ///< The stream's wait for the missed rows.
  double background_us = 0;  ///< The time after the stage, before the next batch's can start.
};

/// The time of a rank's `own` work, if all ranks of its `host` use the drives at once. The stage
/// takes `stage_us` apart from the stores.
StoreTime store_time(const Hardware& hardware, const StoreWork& own, const StoreWork& host,
                     double stage_us);

/// Adds up traffic by tier. An estimate may have less than a row for each batch.
class TierTotals {
 public:
  void add(const StoreTraffic& traffic);
  /// The tiers that some store has, from HBM down.
  std::vector<TierCounts> counts() const;

 private:
  struct Sums {
    double lookups = 0, hits = 0, rows_read = 0, rows_written = 0;
    double bytes_read = 0, bytes_written = 0;
  };

  std::map<Tier, Sums> sums_;
};

}  // namespace embsim
