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

class Batches::Reader {
 public:
  Reader(Samples::Stages stages, std::int64_t size, UnevenEnd end)
      : stages_(std::move(stages)),
        size_(size),
        samples_(stages_.order.samples() -
                 (end == UnevenEnd::stop_together
                      ? stages_.order.samples() % stages_.order.part().count
                      : 0)),
        // A window's runs may each straddle two of the trace's batches.
        store_(*stages_.trace, stages_.raw, 2 * (stages_.order.spread() + size)) {}

  std::int64_t steps() const { return ceil_div(samples_, size_); }
  const ReadingState& state() const { return state_; }

  void add_map(std::function<void(SampleBatch&)> map) {
    prefetcher_.reset();
    maps_.push_back(std::move(map));
  }

  void set_prefetch(int depth, int workers) {
    require_count(depth, 1 << 10, "depth");
    require_count(workers, 1 << 10, "workers");
    prefetcher_.reset();
    depth_ = depth;
    workers_ = workers;
  }

  void resume(const ReadingState& state) {
    if (!in_range(state.step, steps() + 1) || !in_range(state.epoch, std::int64_t{1} << 31)) {
      throw Error("state",
                  fmt::format("is at step {} of epoch {}, but an epoch has {}", state.step,
                              state.epoch, pluralize(steps(), "step")),
                  "resume with the same trace and batch size");
    }
    prefetcher_.reset();
    state_ = state;
  }

  bool next(SampleBatch& batch) {
    if (state_.step == steps()) {
      state_ = {state_.epoch + 1, 0};
      return false;
    }
    const std::int64_t number = state_.epoch * steps() + state_.step;
    if (workers_ > 0 && !prefetcher_)
      prefetcher_.emplace(std::bind_front(&Reader::make, this), number, depth_, workers_);
    prefetcher_ ? prefetcher_->take(batch) : make(number, batch);
    ++state_.step;
    return true;
  }

 private:
  /// Batches are numbered through all epochs.
  void make(std::int64_t number, SampleBatch& batch) {
    const SampleOrder& order = stages_.order;
    const std::int64_t epoch = number / steps();
    const std::int64_t from = number % steps() * size_;
    const std::int64_t to = std::min(from + size_, samples_);
    batch.numbers.clear();
    for (auto position = order.own_among(from); position < order.own_among(to); ++position)
      batch.numbers.push_back(order.sample_at(epoch, position));
    store_.gather(batch);
    map_samples(stages_.maps, stages_.trace->schema().has_weights, batch);
    const auto [index, count] = order.part();
    batch.positions = {epoch * order.samples() + order.own_among(from) * count + index, count};
    batch.global_samples = to - from;
    for (const auto& map : maps_) map(batch);
  }

  const Samples::Stages stages_;
  std::int64_t size_;
  std::int64_t samples_;  ///< That an epoch gives all ranks.
  SampleStore store_;
  std::vector<std::function<void(SampleBatch&)>> maps_;
  ReadingState state_;
  int depth_ = 0;
  int workers_ = 0;
  std::optional<Prefetcher<SampleBatch>> prefetcher_;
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
  reader_->add_map(std::move(function));
  return std::move(*this);
}

Batches Batches::prefetch(int depth, int workers) && {
  reader_->set_prefetch(depth, workers);
  return std::move(*this);
}

bool Batches::next(SampleBatch& batch) { return reader_->next(batch); }
std::int64_t Batches::steps() const { return reader_->steps(); }
ReadingState Batches::state() const { return reader_->state(); }
void Batches::resume(const ReadingState& state) { reader_->resume(state); }

}  // namespace embsim
