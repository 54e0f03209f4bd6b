#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "embsim/sharding.h"
#include "embsim/trace.h"

// The reading service, after DataLoader2:
//
//   Batches batches = Samples(trace).shuffle(seed).shard({rank, ranks}).batch(2048).prefetch(4, 2);

namespace embsim {

struct Sample {
  std::int64_t number = 0;                    ///< The sample's number in the trace.
  std::vector<std::vector<RawId>> bags{};     ///< The ids of each feature.
  std::vector<std::vector<float>> weights{};  ///< A weight for each id, or else empty.
  std::vector<float> dense{};
  std::optional<float> label{};
  std::optional<std::int64_t> timestamp{};
};

/// What happens if the samples do not divide among the ranks.
enum class UnevenEnd : std::uint8_t {
  go_on,          ///< Some ranks get short or empty batches, and no sample is lost.
  stop_together,  ///< All stop when the first has none left, as under DataLoader2's fullsync.
};

/// Which batch comes next. A state means the same on any number of ranks.
struct ReadingState {
  std::int64_t epoch = 0;
  std::int64_t step = 0;

  bool operator==(const ReadingState&) const = default;
};

class Batches;

/// A trace's samples, in an order for each epoch. Stages may come in any order, and more than once.
class Samples {
 public:
  /// The trace must outlive its batches, which alone may read it meanwhile. The tables that `raw`
  /// marks give raw ids, without those that are pruned; the others give rows.
  explicit Samples(TraceReader& trace, std::vector<bool> raw = {});

  /// Keeps the `count` samples from number `first` on. It must come before `shuffle` and `shard`.
  Samples slice(std::int64_t first, std::int64_t count) const;
  /// Gives each epoch its own order, from the seed alone. Runs as long as the trace's batches are
  /// shuffled, and then the samples within windows of those runs. Memory follows the window, and
  /// not the trace.
  Samples shuffle(std::uint64_t seed, std::int64_t window = 1 << 18) const;
  /// Keeps the positions that equal the part's index, modulo its count.
  Samples shard(const Part& part) const;
  /// Applies `function` to each sample. Workers call it concurrently, in any order.
  Samples map(std::function<void(Sample&)> function) const;

  /// Groups the samples into batches. Step k has what the shards keep of the positions
  /// [k * size, (k + 1) * size), so `size` is the global batch size.
  Batches batch(std::int64_t size, UnevenEnd end = UnevenEnd::go_on) const;

  struct Stages;

 private:
  explicit Samples(std::shared_ptr<const Stages> stages) : stages_(std::move(stages)) {}

  std::shared_ptr<const Stages> stages_;
};

/// Gives each epoch's batches in turn.
class Batches {
 public:
  Batches(Batches&&) noexcept;
  Batches& operator=(Batches&&) noexcept;
  ~Batches();

  /// Applies `function` to each batch. Workers call it concurrently, in any order.
  Batches map(std::function<void(SampleBatch&)> function) &&;
  /// Has `workers` threads make up to `depth` batches ahead. Prefetching changes neither the order
  /// nor the state.
  Batches prefetch(int depth, int workers = 1) &&;

  /// Fills `batch`, or returns false once at the end of each epoch. An exception of a worker is
  /// thrown in the turn of the batch that the worker was making.
  bool next(SampleBatch& batch);
  /// The number of batches in an epoch, which is the same on all ranks.
  std::int64_t steps() const;

  ReadingState state() const;
  void resume(const ReadingState& state);

 private:
  friend Samples;
  struct Reader;

  explicit Batches(std::unique_ptr<Reader> reader);

  std::unique_ptr<Reader> reader_;
};

}  // namespace embsim
