#include "runtime/tables/zch/mch_history.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/staging.h"

namespace embsim {

HistoryBuffer::HistoryBuffer(Stream& stream, const MapLayout& layout, const MchOptions& options)
    : layout_(layout),
      options_(options),
      ids_(stream.backend()),
      steps_(stream.backend()),
      buckets_(stream.backend(), layout.own_buckets),
      totals_(stream.backend(), 1) {
  stream.fill(buckets_.view(), 0);
  stream.fill(totals_.view(), 0);
}

void HistoryBuffer::expect(Stream& stream, std::int64_t lookups) {
  // Keeping a list's contents as it grows waits for the stream, so room is made well ahead.
  constexpr int kMostBatchesAhead = 64;
  const std::int64_t limit = options_.history_size == 0
                                 ? std::numeric_limits<std::int64_t>::max()
                                 : options_.history_size * layout_.own_buckets;
  const std::int64_t needed = std::min(bound_ + lookups, limit);
  if (needed > ids_.size() && bound_ == 0) {
    const std::int64_t usual = lookups * std::min(options_.eviction_interval, kMostBatchesAhead);
    steps_.resize(std::min(usual + usual / 4, limit));
    ids_.resize(steps_.size());
  } else if (needed > ids_.size()) {
    extend(stream, steps_, std::min(2 * needed, limit));
    extend<RawId>(stream, ids_, steps_.size());
  }
  bound_ = needed;
}

std::vector<BucketHistory> HistoryBuffer::to_host(Stream& stream) const {
  std::vector<BucketHistory> histories;
  for (const MchHistory::Bucket& bucket : buckets_.to_host(stream))
    histories.push_back({bucket.capacity});
  const std::int64_t size = totals(stream).size;
  const std::vector<RawId> ids = embsim::to_host(stream, ids_.view().subview(0, size));
  const std::vector<std::int32_t> steps = embsim::to_host(stream, steps_.view().subview(0, size));
  for (std::int64_t i = 0; i < size; ++i) {
    BucketHistory& history = histories[layout_.own_bucket_of(ids[i])];
    history.ids.push_back(ids[i]);
    history.steps.push_back(steps[i]);
  }
  return histories;
}

void HistoryBuffer::load(Stream& stream, const std::vector<BucketHistory>& histories) {
  std::vector<RawId> ids;
  std::vector<std::int32_t> steps;
  std::vector<MchHistory::Bucket> buckets(layout_.own_buckets);
  std::int64_t uncounted = totals(stream).uncounted;
  for (int b = 0; const BucketHistory& history : histories) {
    for (const RawId id : history.ids) {
      if (layout_.own_bucket_of(id) == b) continue;
      throw Error(fmt::format("history of bucket {}", layout_.first_bucket + b),
                  fmt::format("has id {}, which lies in bucket {}", id, layout_.buckets.of(id)),
                  "the checkpoint is damaged: load another");
    }
    const std::int64_t size = std::ssize(history.ids);
    const std::int64_t kept =
        options_.history_size == 0 ? size : std::min(size, options_.history_size);
    ids.insert(ids.end(), history.ids.begin(), history.ids.begin() + kept);
    steps.insert(steps.end(), history.steps.begin(), history.steps.begin() + kept);
    buckets[b++] = {static_cast<std::int32_t>(kept), static_cast<std::int32_t>(history.capacity)};
    uncounted += size - kept;
  }
  bound_ = std::ssize(ids);
  const MchHistory::Totals loaded{bound_, uncounted};
  ids_.assign(stream, ids);
  steps_.assign(stream, steps);
  buckets_.assign(stream, buckets);
  totals_.assign(stream, {&loaded, 1});
}

}  // namespace embsim
