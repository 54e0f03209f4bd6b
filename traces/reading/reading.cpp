#include "embsim/reading.h"

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"
#include "traces/reading/order.h"
#include "traces/reading/prefetcher.h"
#include "traces/reading/sample_maps.h"
#include "traces/reading/sample_store.h"

namespace embsim {

struct Samples::Stages {
  TraceReader* trace;
  std::vector<bool> raw;
  SampleOrder order;
  std::vector<std::function<void(Sample&)>> maps{};
};

/// The state of a `Batches`, at an address that stays valid for its workers when that is moved.
struct Batches::Reader {
  Reader(Samples::Stages given, std::int64_t batch_size, UnevenEnd end)
      : stages(std::move(given)),
        size(batch_size),
        samples(stages.order.samples() - (end == UnevenEnd::stop_together
                                              ? stages.order.samples() % stages.order.part().count
                                              : 0)),
        // A window's runs may each straddle two of the trace's batches.
        store(*stages.trace, stages.raw, 2 * (stages.order.spread() + size)) {}

  /// Makes the batch with this number, which counts through all epochs.
  void make(std::int64_t number, SampleBatch& batch) {
    const SampleOrder& order = stages.order;
    const std::int64_t epoch = number / steps;
    const std::int64_t from = number % steps * size;
    const std::int64_t to = std::min(from + size, samples);
    batch.numbers.clear();
    for (auto position = order.own_among(from); position < order.own_among(to); ++position)
      batch.numbers.push_back(order.sample_at(epoch, position));
    store.gather(batch);
    map_samples(stages.maps, stages.trace->schema().has_weights, batch);
    const auto [index, count] = order.part();
    batch.positions = {
        order.first() + epoch * order.samples() + order.own_among(from) * count + index, count};
    batch.global_samples = to - from;
    for (const auto& map : maps) map(batch);
  }

  const Samples::Stages stages;
  const std::int64_t size;
  const std::int64_t samples;  ///< The samples that an epoch gives to all ranks together.
  const std::int64_t steps = ceil_div(samples, size);
  SampleStore store;
  std::vector<std::function<void(SampleBatch&)>> maps;
  ReadingState state;
  int depth = 0;
  int workers = 0;
  std::optional<Prefetcher<SampleBatch>> prefetcher;
};

Samples::Samples(TraceReader& trace, std::vector<bool> raw) {
  if (trace.schema().vbe_ranks > 0)
    throw Error("trace", "has variable batch sizes, so its bags are not samples",
                "read the batches as they were before deduplication");
  if (raw.empty()) raw.resize(trace.schema().tables.size());
  require_size(std::ssize(raw), std::ssize(trace.schema().tables), "raw");
  const std::int64_t run =
      trace.batches() == 0 ? 1 : std::max<std::int64_t>(1, trace.sample_starts()[1]);
  stages_ = std::make_shared<Stages>(Stages{&trace, std::move(raw), {trace.samples(), run}});
}

Samples Samples::slice(std::int64_t first, std::int64_t count) const {
  const auto stages = std::make_shared<Stages>(*stages_);
  stages->order.slice(first, count);
  return Samples(stages);
}

Samples Samples::shuffle(std::uint64_t seed, std::int64_t window) const {
  const auto stages = std::make_shared<Stages>(*stages_);
  stages->order.shuffle(seed, window);
  return Samples(stages);
}

Samples Samples::shard(const Part& part) const {
  const auto stages = std::make_shared<Stages>(*stages_);
  stages->order.shard(part);
  return Samples(stages);
}

Samples Samples::map(std::function<void(Sample&)> function) const {
  const auto stages = std::make_shared<Stages>(*stages_);
  stages->maps.push_back(std::move(function));
  return Samples(stages);
}

Batches Samples::batch(std::int64_t size, UnevenEnd end) const {
  require_count(size, std::numeric_limits<std::int32_t>::max(), "batch size");
  return Batches(std::make_unique<Batches::Reader>(*stages_, size, end));
}

Batches::Batches(std::unique_ptr<Reader> reader) : reader_(std::move(reader)) {}
Batches::Batches(Batches&&) noexcept = default;
Batches& Batches::operator=(Batches&&) noexcept = default;
Batches::~Batches() = default;

Batches Batches::map(std::function<void(SampleBatch&)> function) && {
  reader_->prefetcher.reset();
  reader_->maps.push_back(std::move(function));
  return std::move(*this);
}

Batches Batches::prefetch(int depth, int workers) && {
  require_count(depth, 1 << 10, "depth");
  require_count(workers, 1 << 10, "workers");
  reader_->prefetcher.reset();
  reader_->depth = depth;
  reader_->workers = workers;
  return std::move(*this);
}

bool Batches::next(SampleBatch& batch) {
  Reader& reader = *reader_;
  if (reader.state.step == reader.steps) {
    reader.state = {reader.state.epoch + 1, 0};
    return false;
  }
  const std::int64_t number = reader.state.epoch * reader.steps + reader.state.step;
  if (reader.workers > 0 && !reader.prefetcher)
    reader.prefetcher.emplace(std::bind_front(&Reader::make, &reader), number, reader.depth,
                              reader.workers);
  if (reader.prefetcher) {
    reader.prefetcher->take(batch);
  } else {
    reader.make(number, batch);
  }
  ++reader.state.step;
  return true;
}

std::int64_t Batches::steps() const { return reader_->steps; }
ReadingState Batches::state() const { return reader_->state; }

void Batches::resume(const ReadingState& state) {
  if (!in_range(state.step, steps() + 1) || !in_range(state.epoch, std::int64_t{1} << 31)) {
    throw Error("state",
                fmt::format("is at step {} of epoch {}, but an epoch has {}", state.step,
                            state.epoch, pluralize(steps(), "step")),
                "resume with the same trace and batch size");
  }
  reader_->prefetcher.reset();
  reader_->state = state;
}

}  // namespace embsim
