#include "gpu/ptx/shadow.h"

namespace embsim::ptx {

void Clock::advance(int stream, Time time) {
  if (knows(stream, time)) return;
  const auto entry = std::ranges::find(streams_, stream, &std::pair<int, Time>::first);
  if (entry == streams_.end()) {
    streams_.emplace_back(stream, time);
  } else {
    entry->second = time;
  }
}

void Clock::advance_all(Time time) {
  floor_ = std::max(floor_, time);
  const auto is_implied = [&](const auto& entry) { return entry.second <= floor_; };
  streams_.erase(std::remove_if(streams_.begin(), streams_.end(), is_implied), streams_.end());
}

void Clock::merge(const Clock& other) {
  advance_all(other.floor_);
  for (const auto& [stream, time] : other.streams_) advance(stream, time);
}

const Access* Shadow::note_range(std::int64_t offset, std::int64_t bytes, const Access& access,
                                 const Clock& clock) {
  if (const Access* other = range_conflict(offset, bytes, access.writes(), clock)) return other;
  const std::int64_t end = offset + bytes;
  const auto is_ordered = [&](const Access& other) { return clock.knows(other); };
  latest_index_ = -1;
  for (std::int64_t base = offset & -kPageBytes; base < end && !pages_.empty();
       base += kPageBytes) {
    const auto found = pages_.find(base >> kPageBits);
    if (found == pages_.end()) continue;
    const Page& page = found->second;
    const std::int64_t last = (std::min(end - base, kPageBytes) - 1) >> page.shift;
    for (auto c = std::max<std::int64_t>(offset - base, 0) >> page.shift; c <= last; ++c) {
      if (const Access* other = page.cells[c].conflict(access, is_ordered)) return other;
    }
    if (access.writes() && offset <= base && base + kPageBytes <= end) pages_.erase(found);
  }
  // Whatever races with an access that this one covers and follows also races with this one.
  std::erase_if(ranges_, [&](const Range& range) {
    return offset <= range.begin && range.end <= end &&
           (access.writes() || !range.access.writes()) && is_ordered(range.access);
  });
  constexpr std::size_t kMostRanges = 256;
  if (ranges_.size() == kMostRanges) ranges_.erase(ranges_.begin());
  ranges_.push_back({offset, end, access});
  return nullptr;
}

const Access* Shadow::range_conflict(std::int64_t offset, std::int64_t bytes, bool writes,
                                     const Clock& clock) const {
  for (const Range& range : ranges_) {
    if (range.begin < offset + bytes && offset < range.end && (writes || range.access.writes()) &&
        !clock.knows(range.access)) {
      return &range.access;
    }
  }
  return nullptr;
}

void Shadow::clear() {
  pages_.clear();
  ranges_.clear();
  latest_index_ = -1;
}

void Shadow::refine(Page& page, int shift) {
  std::vector<Cell> cells(kPageBytes >> shift);
  for (std::size_t c = 0; c < cells.size() && !page.cells.empty(); ++c) {
    cells[c] = page.cells[c >> (page.shift - shift)];
  }
  page = {shift, std::move(cells)};
}

}  // namespace embsim::ptx
