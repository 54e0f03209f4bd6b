#include "runtime/pipeline/executor.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "runtime/pipeline/hazards.h"

namespace embsim {

Executor::Executor(Schedule schedule, const Backend& backend, const StreamOptions& options,
                   Work work, std::int64_t timed_batches)
    : schedule_(std::move(schedule)),
      unroller_(schedule_, /*bounded=*/true),
      work_(std::move(work)),
      timed_batches_(timed_batches) {
  require_safe(schedule_);
  const auto make =
      backend.operators().record_event != nullptr ? make_gpu_streams : make_thread_streams;
  streams_ = make(backend, options, static_cast<int>(schedule_.stream_names.size()));
}

bool Executor::enqueue(const Operation& operation) {
  bool exists = true;  // Only a read changes it, and that is done on return.
  streams_->enqueue(
      operation, operation.batch < timed_batches_,
      [this, entry = operation.entry, batch = operation.batch, &exists](Stream& stream) {
        const Stage& stage = schedule_.stages[entry->stage];
        try {
          if (stage.role == Role::read && !(exists = work_.read(batch))) return;
          work_.run(*entry, batch, stream);
        } catch (const Error& error) {
          throw error.within(fmt::format("{} of batch {}", stage.name, batch));
        }
      });
  return exists;
}

void Executor::guarded(const std::function<void()>& action) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    action();
  } catch (...) {
    failure_ = std::current_exception();
    streams_->abandon();
    throw;
  }
}

std::optional<std::int64_t> Executor::progress() {
  std::optional<std::int64_t> batch;
  guarded([&] {
    batch = unroller_.advance([this](const Operation& operation) { return enqueue(operation); });
  });
  if (!batch) wait();
  return batch;
}

void Executor::flush() {
  unroller_.stop_reading();
  while (progress()) {
  }
}

void Executor::wait() {
  guarded([&] { streams_->finish(); });
}

Timeline Executor::timeline() {
  wait();
  Timeline timeline{schedule_.name};
  for (const auto& [entry, batch, start, end] : streams_->timings())
    timeline.spans.push_back({schedule_.stages[entry->stage].name,
                              schedule_.stream_names[entry->stream_id], batch, start, end});
  std::ranges::stable_sort(timeline.spans, {}, &Timeline::Span::start_us);
  return timeline;
}

}  // namespace embsim
