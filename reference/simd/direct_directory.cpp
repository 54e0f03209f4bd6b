#include <span>

#include "reference/simd/batch_misses.h"
#include "reference/simd/operators.h"
#include "reference/simd/set_places.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// How many ids ahead a line is requested from memory.
constexpr int kAhead = 32;

class DirectDirectory final : public CacheDirectory {
 public:
  DirectDirectory(Stream& stream, const CacheConfig& config)
      : CacheDirectory(stream.backend(), config), set_of_(config) {
    extend(stream.backend(), lines_, set_of_.room(), 0xff);
  }

 private:
  struct Line {
    LinearId tag;
    std::int64_t stamp;
  };

  void admit(Stream& stream, ConstLinearIdView ids) {
    require_ids(stream, ids, config().sentinel);
    if (set_of_.add(ids)) extend(stream.backend(), lines_, set_of_.room(), 0xff);
  }

  void do_prefetch(Stream& stream, const Pass& pass) override {
    const ConstLinearIdView ids = pass.ids;
    admit(stream, ids);
    const std::int64_t now = pass.now;
    Line* lines = lines_.data();

    LinearId* const first_absent = misses_.room_for(ids.size());
    LinearId* absent = first_absent;
    std::int64_t distinct_hits = 0;
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (i + kAhead < ids.size()) __builtin_prefetch(lines + set_of_(ids[i + kAhead]), 1);
      // Hits and misses interleave at random, so this chooses by arithmetic, not by branching.
      Line& line = lines[set_of_(ids[i])];
      const std::int64_t hit = line.tag == ids[i] ? 1 : 0;
      const std::int64_t age = hit * (now - line.stamp);
      distinct_hits += age != 0 ? 1 : 0;
      line.stamp += age;
      *absent = ids[i];
      absent += 1 - hit;
    }
    misses_.count(stream, absent, config().sentinel, distinct_hits, counters_);

    // On a GPU a line's misses race. Here the earliest lookup wins.
    for (const LinearId id : std::span(first_absent, absent)) {
      Line& line = lines[set_of_(id)];
      if (line.stamp != now && id != config().sentinel) line = {id, now};
    }
    for (std::int64_t m = 0; m < misses_.size(); ++m) {
      if (lines[set_of_(misses_.id(m))].tag == misses_.id(m)) continue;
      counters_.uvm.num_conflict_unique_misses += 1;
      counters_.uvm.num_conflict_misses += misses_.uses(m);
    }
    if (!pass.locations.empty()) do_locate(stream, ids, pass.locations);
  }

  void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) override {
    admit(stream, ids);
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      const CacheLine line = set_of_(ids[i]);
      locations[i] = lines_.data()[line].tag == ids[i] ? line : kNotCached;
    }
  }

  CacheCounters do_counters(Stream& /*stream*/) const override { return counters_; }

  SetPlaces set_of_;
  Buffer<Line> lines_{backend()};
  BatchMisses misses_{backend()};
  CacheCounters counters_;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_direct_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<DirectDirectory>(stream, config);
}

}  // namespace embsim::simd
