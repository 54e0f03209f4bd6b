#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "core/base/text.h"
#include "gpu/emulator/memory_access.h"

namespace embsim::emulated {
namespace {

constexpr std::uintptr_t kWordBytes = 4;
/// Forgetting readers beyond these can hide a race under one schedule, but never invents one.
constexpr std::size_t kReadersKept = 4;

/// An earlier access to one word.
struct Record {
  std::uint64_t block;
  int thread;
  std::uint32_t barriers;
  std::uint32_t warp_syncs;
  std::uint8_t bytes;  ///< A bit for each byte of the word.
  bool writes;
  bool atomic;
};

using History = absl::InlinedVector<Record, 2>;

/// The accesses to one kind of memory, since the launch or block that is `owner` began.
struct Shadow {
  History& history(std::uint64_t current_owner, std::uintptr_t word) {
    if (std::exchange(owner, current_owner) != current_owner) words.clear();
    return words[word];
  }

  std::uint64_t owner = 0;
  absl::flat_hash_map<std::uintptr_t, History> words;
};

bool happens_before(const Record& earlier, const ThreadPosition& thread) {
  if (earlier.block != thread.block) return false;
  if (earlier.thread == thread.thread || earlier.barriers < thread.barriers) return true;
  return earlier.thread / warpSize == thread.thread / warpSize &&
         earlier.warp_syncs < thread.warp_syncs[earlier.thread % warpSize];
}

bool conflict(const Record& a, const Record& b) {
  return (a.bytes & b.bytes) != 0 && (a.writes || b.writes) && !(a.atomic && b.atomic);
}

/// Whether whatever conflicts with `earlier` also conflicts with `later`.
bool covers(const Record& later, const Record& earlier) {
  return (earlier.bytes & ~later.bytes) == 0 && (later.writes || !earlier.writes) &&
         (!later.atomic || earlier.atomic);
}

std::string verb(const Record& record) {
  return fmt::format("{}{}", record.atomic ? "atomic " : "", record.writes ? "write" : "read");
}

void report(const Record& earlier, const Record& now, const MemoryAccess& access) {
  fail_kernel(
      fmt::format("race in {} memory: nothing orders thread {}'s {} after the {} by thread {} "
                  "of {} block",
                  access.global ? "global" : "shared", now.thread, verb(now), verb(earlier),
                  earlier.thread, earlier.block == now.block ? "this" : "another"),
      "put a barrier between them, or make both atomic");
}

void remember(History& history, const Record& now, const ThreadPosition& thread) {
  const auto is_obsolete = [&](const Record& earlier) {
    return covers(now, earlier) && happens_before(earlier, thread);
  };
  history.erase(std::remove_if(history.begin(), history.end(), is_obsolete), history.end());

  const auto is_alike = [&](const Record& earlier) {
    return covers(now, earlier) && covers(earlier, now);
  };
  if (static_cast<std::size_t>(std::count_if(history.begin(), history.end(), is_alike)) <
      kReadersKept) {
    history.push_back(now);
  } else {
    *std::find_if(history.rbegin(), history.rend(), is_alike) = now;
  }
}

}  // namespace

void detect_race(const ThreadPosition& thread, const MemoryAccess& access) {
  static Shadow global;
  static Shadow shared;
  const std::uintptr_t end = access.address + access.bytes;
  for (auto word = access.address / kWordBytes * kWordBytes; word < end; word += kWordBytes) {
    const std::uintptr_t first = std::max(word, access.address) - word;
    const std::uintptr_t last = std::min(word + kWordBytes, end) - word;
    const Record now{.block = thread.block,
                     .thread = thread.thread,
                     .barriers = thread.barriers,
                     .warp_syncs = thread.warp_syncs[thread.thread % warpSize],
                     .bytes = static_cast<std::uint8_t>((1U << last) - (1U << first)),
                     .writes = access.writes,
                     .atomic = access.atomic};
    History& history =
        access.global ? global.history(thread.launch, word) : shared.history(thread.block, word);
    for (const Record& earlier : history) {
      if (conflict(earlier, now) && !happens_before(earlier, thread)) {
        return report(earlier, now, access);
      }
    }
    remember(history, now, thread);
  }
}

}  // namespace embsim::emulated
