#include "gpu/kernels/events.h"

#include "gpu/backends.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// One thread copies the fault word to pinned memory. A copy engine would hold the stream up until
/// the engine's other copies were done.
EMBSIM_KERNEL report_fault(const FaultLog faults, FaultCode* to) {
  if (thread_in_grid() == 0) *to = *faults.word;
}

class GpuEvent final : public Event {
 public:
  GpuEvent(GpuStream& stream, std::shared_ptr<EventPool> pool, bool is_checked)
      : pool_(std::move(pool)), entry_(pool_->take()), is_checked_(is_checked) {
    if (is_checked) stream.launch("report_fault", report_fault, 1, stream.faults(), entry_.fault);
    check_status(cudaEventRecord(handle(), stream.handle()), "recording an event");
  }
  ~GpuEvent() override { pool_->put_back(std::move(entry_)); }

  void stream_wait(Stream& stream) const override {
    check_status(cudaStreamWaitEvent(static_cast<GpuStream&>(stream).handle(), handle()),
                 "ordering two streams");
  }

  void wait() const override {
    check_status(cudaEventSynchronize(handle()), "waiting for the GPU");
    throw_fault();
  }

  bool poll() const {
    if (!is_reached(handle())) return false;
    throw_fault();
    return true;
  }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check_status(cudaEventElapsedTime(&milliseconds, static_cast<const GpuEvent&>(earlier).handle(),
                                      handle()),
                 "timing");
    return milliseconds / 1e3;
  }

 private:
  cudaEvent_t handle() const { return entry_.event.get(); }

  void throw_fault() const {
    if (is_checked_ && *entry_.fault != kNoFault) throw error_for(*entry_.fault);
  }

  std::shared_ptr<EventPool> pool_;
  EventPool::Entry entry_;
  bool is_checked_;
};

}  // namespace

EventHandle create_event() {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreate(&event), "creating an event");
  return EventHandle(event);
}

bool is_reached(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status != cudaErrorNotReady) check_status(status, "asking how far the GPU has come");
  cudaGetLastError();  // The next launch must not take "not ready" for its own error.
  return status == cudaSuccess;
}

#ifdef __CUDACC__
bool is_reached(const Event& event) { return static_cast<const GpuEvent&>(event).poll(); }
#endif

EventPool::Entry EventPool::take() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) {
    const OnDevice on_device(device_of(backend_));
    const View<FaultCode> words =
        faults_.emplace_back(backend_, kEventsAtOnce, Residence::host).view();
    free_.reserve(faults_.size() * kEventsAtOnce);  // So `put_back` never allocates.
    for (FaultCode& word : words) {
      word = kNoFault;
      free_.push_back({create_event(), &word});
    }
  }
  Entry entry = std::move(free_.back());
  free_.pop_back();
  return entry;
}

void EventPool::put_back(Entry entry) noexcept {
  const std::scoped_lock lock(mutex_);
  free_.push_back(std::move(entry));
}

std::unique_ptr<Event> GpuStream::record_event(bool is_checked) {
  refuse_capture("an event", "the host could not wait for it");
  return std::make_unique<GpuEvent>(*this, events_, is_checked);
}

std::unique_ptr<Event> GpuStream::record_checked_event() {
  std::unique_ptr<Event> event = record_event(may_have_new_fault_);
  may_have_new_fault_ = false;
  return event;
}

std::unique_ptr<Event> record_event(Stream& stream) {
  return static_cast<GpuStream&>(stream).record_event(/*is_checked=*/false);
}

}  // namespace embsim::EMBSIM_GPU
