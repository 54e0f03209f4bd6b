#pragma once

#include "core/base/huge_pages.h"
#include "core/ops/operator_table.h"
#include "core/workspaces.h"

namespace embsim {

/// A CPU backend's stream. Work is done by the time that the call which queues it returns.
class HostStream : public WorkspaceStream {
 public:
  HostStream(const Backend& backend, const StreamOptions& options);

  int threads() const { return threads_; }

  void synchronize() override {}
  double time(const std::function<void()>& work) override;

 private:
  void do_copy(View<const std::byte> from, View<std::byte> to) override;
  void do_fill(View<std::byte> target, std::uint8_t byte) override;

  int threads_;
};

/// The threads of a stream, which must be a CPU backend's.
inline int threads_of(const Stream& stream) {
  return static_cast<const HostStream&>(stream).threads();
}

/// A CPU backend, whose streams are of type `StreamType`. Large buffers sit on huge pages where the
/// system allows, since random lookups otherwise spend much of their time on page walks.
template <class StreamType>
class HostBackend final : public Backend {
 public:
  HostBackend(std::string_view name, const OperatorTable& table) : name_(name), table_(table) {}

  std::string_view name() const override { return name_; }
  Memory memory() const override { return Memory::host; }
  const OperatorTable& operators() const override { return table_; }
  std::unique_ptr<Stream> make_stream(const StreamOptions& options) const override {
    return std::make_unique<StreamType>(*this, options);
  }

 private:
  void* allocate(std::size_t bytes, Residence /*residence*/) const override {
    return allocate_on_huge_pages(bytes);
  }
  void release(void* data, Residence /*residence*/) const noexcept override { std::free(data); }

  std::string_view name_;
  OperatorTable table_;
};

}  // namespace embsim
