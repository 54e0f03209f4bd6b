#pragma once

#include <cstdint>
#include <vector>

#include "embsim/sharding.h"

namespace embsim {

/// Computes which sample is at each position of each epoch. Nothing is stored for any sample, so
/// reading can start anywhere.
class SampleOrder {
 public:
  /// `run` is how many samples are read from the file at once.
  SampleOrder(std::int64_t samples, std::int64_t run) : samples_(samples), run_(run) {}

  void slice(std::int64_t first, std::int64_t count);
  void shuffle(std::uint64_t seed, std::int64_t window);
  void shard(const Part& part);

  std::int64_t sample_at(std::int64_t epoch, std::int64_t position) const;

  /// The number in the trace of the first sample that is kept.
  std::int64_t first() const { return first_; }
  /// The number of samples in all shards together.
  std::int64_t samples() const { return samples_; }
  /// The one part that all calls of `shard` amount to.
  const Part& part() const { return part_; }
  /// How many of the first `global` positions of all shards belong to this shard.
  std::int64_t own_among(std::int64_t global) const {
    return (global + part_.count - 1 - part_.index) / part_.count;
  }
  /// The most samples of the trace among which neighbouring positions lie.
  std::int64_t spread() const { return spread_; }

 private:
  /// A shuffle, or else a shard.
  struct Stage {
    Part part{};
    std::uint64_t seed = 0;
    std::int64_t size = 0;
    std::int64_t window = 0;
  };

  std::int64_t shuffled(const Stage& stage, std::int64_t epoch, std::int64_t position) const;

  std::int64_t first_ = 0;
  std::int64_t samples_;
  std::int64_t run_;
  std::int64_t spread_ = 0;
  Part part_;
  std::vector<Stage> stages_;  ///< The stages, with the one that was added last in front.
};

}  // namespace embsim
