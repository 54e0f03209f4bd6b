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

/// Who touched some memory, and when. The time 0 stands for nobody.
struct Access {
  Time time : 48 = 0;
  std::uint64_t thread : 14 = 0;
  std::uint64_t writes : 1 = 0;
  std::uint64_t is_strong : 1 = 0;  ///< Atomic or volatile. Two such accesses do not race.
  std::uint64_t block : 31 = 0;
  std::uint64_t site : 22 = 0;
  std::uint64_t stream : 11 = 0;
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
  bool knows(const Access& access) const { return knows(access.stream, access.time); }

  void advance(int stream, Time time);
  /// Notes that the work of every stream is done, up to that time.
  void advance_all(Time time);
  void merge(const Clock& other);

 private:
  Time floor_ = 0;
  absl::InlinedVector<std::pair<int, Time>, 4> streams_;
};

/// The latest accesses to each byte of an allocation: one write, and two reads by different
/// threads.
class Shadow {
 public:
  /// Notes a thread's access, which is aligned to its size. Returns an earlier access that it
  /// races with, if `is_ordered` denies that one came before.
  template <class IsOrdered>
  const Access* note(std::int64_t offset, int bytes, const Access& access,
                     const IsOrdered& is_ordered) {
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
    const Access* conflict(const Access& access, const IsOrdered& is_ordered) const {
      const auto races = [&](const Access& other) {
        return (other.is_strong & access.is_strong) == 0 && !is_ordered(other);
      };
      if (races(write)) return &write;
      if (access.writes == 0) return nullptr;
      return races(read) ? &read : races(other_read) ? &other_read : nullptr;
    }

    template <class IsOrdered>
    void add(const Access& access, const IsOrdered& is_ordered) {
      if (access.writes != 0) {
        write = access;
        return;
      }
      // Of three reads, the latest is kept with the one that is least likely to be ordered with it.
      if (!is_ordered(read) &&
          (is_ordered(other_read) || distance(read, access) >= distance(other_read, access))) {
        other_read = read;
      }
      read = access;
    }

    static int distance(const Access& a, const Access& b) {
      return a.stream != b.stream ? 3 : a.block != b.block ? 2 : (a.thread ^ b.thread) >= 32;
    }

    Access write, read, other_read;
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
