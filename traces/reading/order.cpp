#include "traces/reading/order.h"

#include <algorithm>
#include <bit>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/random.h"

namespace embsim {
namespace {

/// A permutation of [0, size) for each key: a Feistel network, applied again until it lands within
/// the range.
std::int64_t permuted(std::int64_t position, std::int64_t size, std::uint64_t key) {
  constexpr int kRounds = 6;
  const int half =
      static_cast<int>(std::max<std::uint64_t>(8, std::bit_width<std::uint64_t>(size - 1) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  std::uint64_t value = position;
  do {
    for (int round = 0; round < kRounds; ++round)
      value = (value & mask) << half |
              ((value >> half ^ fmix64(key + (value & mask) * kRounds + round)) & mask);
  } while (value >= static_cast<std::uint64_t>(size));
  return static_cast<std::int64_t>(value);
}

}  // namespace

void SampleOrder::slice(std::int64_t first, std::int64_t count) {
  if (!stages_.empty()) throw Error("slice", "follows a shuffle or a shard", "put it before them");
  if (first < 0 || count < 0 || count > samples_ - first)
    throw Error("slice",
                fmt::format("takes {} from number {} on", pluralize(count, "sample"), first),
                fmt::format("there are {}", samples_));
  first_ += first;
  samples_ = count;
}

void SampleOrder::shuffle(std::uint64_t seed, std::int64_t window) {
  require_count(window, std::int64_t{1} << 40, "window");
  const std::int64_t whole_runs = ceil_div(window, run_) * run_;
  stages_.insert(stages_.begin(), {.seed = Random(seed, stages_.size()).next(),
                                   .size = own_among(samples_),
                                   .window = whole_runs});
  spread_ = std::min(samples_, std::max(spread_, whole_runs * part_.count));
}

void SampleOrder::shard(const Part& part) {
  require_part(part);
  require_count(std::int64_t{part_.count} * part.count, 1 << 20, "shards");
  stages_.insert(stages_.begin(), {part});
  part_ = {part_.index + part_.count * part.index, part_.count * part.count};
}

std::int64_t SampleOrder::shuffled(const Stage& stage, std::int64_t epoch,
                                   std::int64_t position) const {
  const std::uint64_t key = Random(stage.seed, epoch).next();
  const std::int64_t first = position / stage.window * stage.window;
  position = first + permuted(position - first, std::min(stage.window, stage.size - first),
                              Random(key, first).next());
  // A short run stays last, in the last window.
  const std::int64_t runs = stage.size / run_;
  return position / run_ < runs ? permuted(position / run_, runs, key) * run_ + position % run_
                                : position;
}

std::int64_t SampleOrder::sample_at(std::int64_t epoch, std::int64_t position) const {
  for (const Stage& stage : stages_)
    position = stage.window > 0 ? shuffled(stage, epoch, position)
                                : position * stage.part.count + stage.part.index;
  return first_ + position;
}

}  // namespace embsim
