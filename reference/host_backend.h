#pragma once

#include "core/ops/operator_table.h"
#include "core/workspaces.h"
#include "embsim/backend.h"

namespace embsim {

/// A CPU backend's stream. Work is done by the time that the call which queues it returns.
class HostStream : public Stream {
 public:
  HostStream(const Backend& backend, const StreamOptions& options);

  int threads() const { return threads_; }

  template <class Workspace>
  Workspace& workspace() {
    return workspaces_.get<Workspace>(backend());
  }

  void synchronize() override {}
  double time(const std::function<void()>& work) override;

 private:
  void do_copy(View<const std::byte> from, View<std::byte> to) override;
  void do_fill(View<std::byte> target, std::uint8_t byte) override;

  int threads_;
  Workspaces workspaces_;
};

inline int threads_of(const Stream& stream) {
  return static_cast<const HostStream&>(stream).threads();
}

/// What the CPU backends share. Large buffers sit on huge pages where the system allows, since
/// random lookups otherwise spend much of their time on page walks.
class HostBackend : public Backend {
 public:
  Memory memory() const override { return Memory::host; }

 private:
  void* allocate(std::size_t bytes, Residence residence) const override;
  void release(void* data, Residence residence) const noexcept override;
};

}  // namespace embsim
