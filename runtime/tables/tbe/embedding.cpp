#include "embsim/embedding.h"

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/tbe/embedding_options.h"
#include "runtime/tables/tbe/embedding_state.h"

// Forward and backward each find their own batch's rows anew whenever a prefetch may have moved
// them. So a prefetch decides only which rows are near, and can never make a result wrong.

namespace embsim {

TableBatchedEmbedding::TableBatchedEmbedding(Stream& stream, EmbeddingOptions options)
    : TableBatchedEmbedding(
          std::make_unique<State>(stream, with_defaults(std::move(options), {Module::dense}))) {}
TableBatchedEmbedding::TableBatchedEmbedding(std::unique_ptr<State> state)
    : state_(std::move(state)) {}
TableBatchedEmbedding::TableBatchedEmbedding(TableBatchedEmbedding&&) noexcept = default;
TableBatchedEmbedding& TableBatchedEmbedding::operator=(TableBatchedEmbedding&&) noexcept = default;
TableBatchedEmbedding::~TableBatchedEmbedding() = default;

std::int64_t TableBatchedEmbedding::output_size(const JaggedView& batch) const {
  return forward_output_size(state_->lookup_of(batch));
}

void TableBatchedEmbedding::prefetch(Stream& stream, const JaggedView& batch) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  output_size(batch);
  if (!s.cache) return;
  s.require_may_prefetch();
  // The count of repairs is left to forward.
  const BoundsCheckMode mode = s.options.bounds_check_mode;
  s.admit(stream, {batch.shape, batch.indices, batch.offsets},
          mode == BoundsCheckMode::warning ? BoundsCheckMode::ignore : mode, s.ahead);
  s.cache->prefetch(stream, s.ahead.ids.view());
  s.waiting.push_back(batch.indices.size());
  s.prefetched_since_forward = true;
}

void TableBatchedEmbedding::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  State& s = *state_;
  s.require_next(stream, batch, output);
  while (s.phase != State::Phase::ended) release();
  s.locate(stream, batch, s.current);
  s.prefetched_since_forward = false;
  s.phase = State::Phase::failed;
  tbe_forward(stream, s.lookup_of(s.current.view), s.rows_of(s.current), output);
  s.phase = State::Phase::awaits_backward;
  ++s.step;
}

void TableBatchedEmbedding::forward_ahead(Stream& stream, const JaggedView& batch, AnyView output) {
  State& s = *state_;
  if (s.phase != State::Phase::awaits_backward) return forward(stream, batch, output);
  if (s.has_next)
    throw Error("forward", "two batches already await their update",
                "look up at most one batch ahead");
  s.require_next(stream, batch, output);
  s.locate(stream, batch, s.next);
  s.prefetched_since_forward = s.cache != nullptr;
  s.has_next = true;
  tbe_forward(stream, s.lookup_of(s.next.view), s.rows_of(s.next), output);
}

void TableBatchedEmbedding::backward(Stream& stream, ConstAnyView grad_output,
                                     View<float> grad_per_sample_weights) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  if (s.phase != State::Phase::awaits_backward) throw no_forward_waits();
  if (s.prefetched_since_forward) {
    if (!s.options.cache.prefetch_pipeline) {
      throw Error("backward", "a prefetch has come between it and its forward", kNeedsPipeline);
    }
    s.cache->directory().locate(stream, s.current.ids.view(), s.current.locations.view());
  }
  tbe_backward(
      stream,
      {s.trained, s.options.feature_table_map, s.current.view, s.options.tables.front().pooling,
       grad_output, s.options.optimizer, s.step, grad_per_sample_weights},
      s.rows_of(s.current));
  s.flushed = !s.cache;
  release();
}

void TableBatchedEmbedding::release() {
  State& s = *state_;
  const bool open = std::exchange(s.phase, State::Phase::ended) != State::Phase::ended;
  if (open && locked_batches() > 0) s.cache->directory().release();
  if (!std::exchange(s.has_next, false)) return;
  std::swap(s.current, s.next);
  s.phase = State::Phase::awaits_backward;
  ++s.step;
}

void TableBatchedEmbedding::release_all() {
  while (state_->phase != State::Phase::ended) release();
  state_->waiting.clear();
  while (locked_batches() > 0) state_->cache->directory().release();
}

void TableBatchedEmbedding::flush(Stream& stream) {
  require_owner(stream, state_->backend, "module");
  if (state_->cache) state_->cache->flush(stream);
  state_->flushed = true;
}

StoredTable TableBatchedEmbedding::table(int index) const {
  const State& s = *state_;
  require_table_index(index, s.options.tables);
  if (!s.flushed && s.options.tables[index].placement == Placement::cached) {
    throw Error(fmt::format("table {}", index), "its newest rows are in the cache",
                "call flush first");
  }
  return {s.trained[index].weights, s.trained[index].momentum1, s.trained[index].momentum2};
}

void TableBatchedEmbedding::load(Stream& stream, int index, const StoredTable& values) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  require_table_index(index, s.options.tables);
  const bool cached = s.options.tables[index].placement == Placement::cached;
  if (cached && !s.flushed) flush(stream);
  s.owned[index].load(stream, values);
  if (cached) s.cache->reload(stream);
}

std::int64_t TableBatchedEmbedding::step() const { return state_->step; }

void TableBatchedEmbedding::set_step(std::int64_t step) {
  if (step < 0)
    throw Error("step", fmt::format("{} is negative", step), "give the steps taken so far");
  state_->step = step;
}

void TableBatchedEmbedding::set_learning_rate(float learning_rate) {
  change_learning_rate(state_->options.optimizer, learning_rate);
}

int TableBatchedEmbedding::locked_batches() const {
  return state_->cache ? state_->cache->directory().locked_batches() : 0;
}

CacheCounters TableBatchedEmbedding::cache_counters(Stream& stream) const {
  return state_->cache ? state_->cache->directory().counters(stream) : CacheCounters();
}

std::vector<LinearId> TableBatchedEmbedding::cache_state(Stream& stream) const {
  return state_->cache ? state_->cache->owners().to_host(stream) : std::vector<LinearId>();
}

std::int64_t TableBatchedEmbedding::bounds_check_warnings(Stream& stream) const {
  return state_->warnings.to_host(stream).front();
}

}  // namespace embsim
