#include "python/bindings/caller_stream.h"

#include <bit>
#include <map>
#include <stdexcept>
#include <utility>

#include "core/async_stream.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "gpu/backends.h"

namespace embsim::python {
namespace {

/// A larger buffer has its exact size, and is freed when it is dropped.
constexpr std::int64_t kMostPooledBytes = std::int64_t{1} << 30;

struct Registry {
  std::mutex mutex;
  std::map<std::pair<int, std::uintptr_t>, CallerStream> streams;
};

Registry& registry() {
  static auto* const all = new Registry;  // Never destroyed, since it holds Python's arrays.
  return *all;
}

std::vector<CallerStream*> all_streams() {
  const std::lock_guard lock(registry().mutex);
  std::vector<CallerStream*> all;
  all.reserve(registry().streams.size());
  for (auto& entry : registry().streams) all.push_back(&entry.second);
  return all;
}

bool is_reached([[maybe_unused]] const Event& event) {
#ifdef EMBSIM_HAS_CUDA
  return cuda::is_reached(event);
#else
  throw std::logic_error("a build without CUDA has no caller's stream");
#endif
}

}  // namespace

CallerStream& CallerStream::of(int device, std::uintptr_t handle) {
  const std::lock_guard lock(registry().mutex);
  return registry().streams.try_emplace({device, handle}, device, handle).first->second;
}

void CallerStream::synchronize_all() {
  // One stream's call may hold another's output, so all calls end before anything is freed.
  for (CallerStream* stream : all_streams()) stream->wait();
  for (CallerStream* stream : all_streams()) stream->free_idle();
}

CallerStream::CallerStream(int device, std::uintptr_t handle)
    : stream_(find_backend("cuda").make_stream(
          {.device = device, .external = std::bit_cast<void*>(handle)})) {}

void CallerStream::wait() {
  const std::lock_guard turn(turn_);
  retire_calls(/*waits=*/true);
}

void CallerStream::precede(Stream& other) {
  const std::lock_guard turn(turn_);
  if (!queued_.empty()) queued_.back().end->stream_wait(other);
}

std::unique_lock<std::recursive_mutex> CallerStream::begin_call() {
  std::unique_lock turn(turn_);
  if (capture_id_of(*stream_) != 0)
    throw Error("stream", "is being captured in a graph", "only C++ calls can be captured");
  retire_calls(/*waits=*/false);
  return turn;
}

std::shared_ptr<Buffer<std::byte>> CallerStream::take_buffer(std::int64_t bytes) {
  const auto allocate = [&](std::int64_t size) {
    try {
      return std::make_shared<Buffer<std::byte>>(stream_->backend(), size);
    } catch (const Error&) {
      for (CallerStream* stream : all_streams()) stream->free_idle();
      return std::make_shared<Buffer<std::byte>>(stream_->backend(), size);
    }
  };
  if (bytes > kMostPooledBytes) return allocate(bytes);
  const auto size = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes)));
  for (const auto& buffer : buffers_) {
    if (buffer.use_count() == 1 && buffer->size() == size) return buffer;
  }
  return buffers_.emplace_back(allocate(size));
}

std::shared_ptr<BackendBatch> CallerStream::take_batch() {
  for (const auto& batch : batches_) {
    if (batch.use_count() == 1) return batch;
  }
  return batches_.emplace_back(std::make_shared<BackendBatch>(stream_->backend()));
}

void CallerStream::end_call(std::vector<std::shared_ptr<void>> held) {
  queued_.push_back({AsyncStream::of(*stream_)->record_checked_event(), std::move(held)});
}

void CallerStream::free_idle() {
  const std::unique_lock turn(turn_, std::try_to_lock);
  if (!turn) return;
  const auto is_idle = [](const auto& entry) { return entry.use_count() == 1; };
  std::erase_if(buffers_, is_idle);
  std::erase_if(batches_, is_idle);
}

void CallerStream::retire_calls(bool waits) {
  std::vector<QueuedCall> done;  // The arrays are dropped last, when the queue is in order.
  try {
    for (; !queued_.empty() && (waits || is_reached(*queued_.front().end)); queued_.pop_front()) {
      if (waits) queued_.front().end->wait();
      done.push_back(std::move(queued_.front()));
    }
  } catch (const Error& error) {
    // The stream keeps its fault, and skips updates, until `synchronize` has thrown it too.
    const std::deque<QueuedCall> all = std::exchange(queued_, {});
    try {
      stream_->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is thrown below.
    }
    throw Error(error.place(), error.cause() + ", in an earlier call on the GPU", error.hint());
  }
}

}  // namespace embsim::python
