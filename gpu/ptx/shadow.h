#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

// The race detector's memory. Kernels and copies run one at a time, so one clock gives each access
// its time. Two accesses race if one writes and nothing orders them, whichever ran first.

namespace embsim::ptx {

using Time = std::uint64_t;

/// Who touched some memory, and when. It is packed into two words by hand, since compilers copy bit
/// fields one by one, which takes most of the interpreter's time.
class Access {
 public:
  /// Nobody's access, at the time 0.
  Access() = default;
  /// A strong access is atomic or volatile, and two such do not race.
  Access(Time time, int stream, int site, bool writes, bool is_strong = false,
         std::uint64_t block = 0)
      : when_(time << 16 | (writes ? kWrites : 0) | (is_strong ? kStrong : 0)),
        where_(block << 33 | static_cast<std::uint64_t>(site) << 11 | stream) {}
  /// The same access, by a thread of the block.
  Access by(int thread) const {
    Access access = *this;
    access.when_ |= thread;
    return access;
  }
  /// The same write, as part of an asynchronous copy that its thread has not waited for.
  Access in_flight() const {
    Access access = *this;
    access.when_ |= kInFlight;
    return access;
  }

  Time time() const { return when_ >> 16; }
  bool is_in_flight() const { return (when_ & kInFlight) != 0; }
  bool writes() const { return (when_ & kWrites) != 0; }
  bool is_strong() const { return (when_ & kStrong) != 0; }
  int thread() const { return static_cast<int>(when_ & 1023); }
  std::int64_t block() const { return static_cast<std::int64_t>(where_ >> 33); }
  int site() const { return static_cast<int>(where_ >> 11 & ((1 << 22) - 1)); }
  int stream() const { return static_cast<int>(where_ & 2047); }

 private:
  static constexpr std::uint64_t kWrites = 1 << 10, kStrong = 1 << 11, kInFlight = 1 << 12;
  std::uint64_t when_ = 0, where_ = 0;
};

/// A stream's number is reused after this many others.
inline constexpr int kStreamNumbers = 1 << 11;

/// A vector clock: up to what time the work of each stream is known to be done.
class Clock {
 public:
  bool knows(int stream, Time time) const {
    return time <= floor_ || std::ranges::any_of(streams_, [&](const auto& entry) {
             return entry.first == stream && time <= entry.second;
           });
  }
  bool knows(const Access& access) const { return knows(access.stream(), access.time()); }

  void advance(int stream, Time time);
  /// Notes that the work of every stream is done, up to that time.
  void advance_all(Time time);
  void merge(const Clock& other);

 private:
  Time floor_ = 0;
  absl::InlinedVector<std::pair<int, Time>, 4> streams_;
};

/// A few of the latest accesses to each byte of an allocation.
class Shadow {
 public:
  /// Notes a thread's access, which is aligned to its size. Returns an earlier access that it
  /// races with, if `is_ordered` denies that one came before.
  template <class IsOrdered>
  const Access* note(std::int64_t offset, int bytes, Access access, const IsOrdered& is_ordered) {
    Page& page = page_at(offset >> kPageBits);
    const int shift = std::countr_zero(static_cast<unsigned>(bytes));
    if (shift < page.shift) refine(page, shift);
    Cell* first = &page.cells[(offset & (kPageBytes - 1)) >> page.shift];
    for (Cell* cell = first; cell != first + (bytes >> page.shift); ++cell) {
      if (const Access* other = cell->conflict(access, is_ordered)) return other;
      cell->add(access, is_ordered);
    }
    return nullptr;
  }

  /// Notes the access of a copy or a fill, and returns an earlier one that it races with.
  const Access* note_range(std::int64_t offset, std::int64_t bytes, const Access& access,
                           const Clock& clock);
  /// An earlier copy or fill that races with a kernel's access.
  const Access* range_conflict(std::int64_t offset, std::int64_t bytes, bool writes,
                               const Clock& clock) const;
  /// Forgets all accesses, once none of them can race with a later one.
  void clear();
  std::size_t pages() const { return pages_.size(); }

 private:
  static constexpr int kPageBits = 9;
  static constexpr std::int64_t kPageBytes = 1 << kPageBits;

  struct Cell {
    template <class IsOrdered>
    const Access* conflict(Access access, const IsOrdered& is_ordered) const {
      const auto races = [&](Access other) {
        return (access.writes() || other.writes()) && !(access.is_strong() && other.is_strong()) &&
               !is_ordered(other);
      };
      return races(write) ? &write : races(latest) ? &latest : races(older) ? &older : nullptr;
    }

    template <class IsOrdered>
    void add(Access access, const IsOrdered& is_ordered) {
      if (access.writes() && !access.is_strong()) {
        write = access;
        return;
      }
      // Of two earlier accesses, the one stays that could race with most that this one does not.
      const auto worth = [&](Access other) {
        const bool differs =
            other.writes() != access.writes() || other.is_strong() != access.is_strong();
        if (is_ordered(other)) return differs && other.time() != 0 ? 1 : 0;
        const int distance = other.stream() != access.stream()         ? 3
                             : other.block() != access.block()         ? 2
                             : (other.thread() ^ access.thread()) < 32 ? 0
                                                                       : 1;
        return 2 + distance + (differs ? 4 : 0);
      };
      if (const int kept = worth(latest); kept > 0 && kept >= worth(older)) older = latest;
      latest = access;
    }

    Access write;          ///< The last plain store.
    Access latest, older;  ///< Two loads or atomics, of which many may be under way at once.
  };

  /// A cell stands for as many bytes as the narrowest access to its page had.
  struct Page {
    int shift = kPageBits;
    std::vector<Cell> cells{};
  };

  struct Range {
    std::int64_t begin, end;
    Access access;
  };

  Page& page_at(std::int64_t index) {
    if (index != latest_index_) {
      latest_ = &pages_[index];
      latest_index_ = index;
    }
    return *latest_;
  }
  static void refine(Page& page, int shift);

  absl::flat_hash_map<std::int64_t, Page> pages_;
  std::vector<Range> ranges_;
  std::int64_t latest_index_ = -1;
  Page* latest_ = nullptr;
};

}  // namespace embsim::ptx
