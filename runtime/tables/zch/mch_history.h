#pragma once

#include <cstdint>
#include <vector>

#include "runtime/tables/zch/collision_map.h"

namespace embsim {

/// Owns the `MchHistory` of one map, in the backend's memory. The host knows only a bound on the
/// history's length, which is all that the map was given in this interval.
class HistoryBuffer {
 public:
  HistoryBuffer(Stream& stream, const MapLayout& layout, const MchOptions& options);

  MchHistory view() const {
    return {ids_.data(), steps_.data(), buckets_.data(), totals_.data(), bound_};
  }

  /// Makes room for a batch of this many lookups, which `mch_record` is about to add.
  void expect(Stream& stream, std::int64_t lookups);
  /// Notes that `mch_update` has emptied the history.
  void note_emptied() { bound_ = 0; }

  /// Waits for the stream, and returns the length and the lookups that went uncounted.
  MchHistory::Totals totals(Stream& stream) const { return totals_.to_host(stream).front(); }
  std::vector<BucketHistory> to_host(Stream& stream) const;
  /// Replaces each bucket's history, or empties all if none is given. Lookups beyond the options'
  /// `history_size` go uncounted.
  void load(Stream& stream, const std::vector<BucketHistory>& histories);

 private:
  MapLayout layout_;
  MchOptions options_;
  std::int64_t bound_ = 0;
  RawIdBuffer ids_;
  Buffer<std::int32_t> steps_;
  Buffer<MchHistory::Bucket> buckets_;
  Buffer<MchHistory::Totals> totals_;
};

}  // namespace embsim
