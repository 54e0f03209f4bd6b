#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "embsim/view.h"

namespace embsim {

class Backend;
struct OperatorTable;

/// The settings of a new stream.
struct StreamOptions {
  int threads = 0;         ///< The CPU threads for each operator; 0 means one for each core.
  std::uint64_t seed = 0;  ///< Seeds the order of the emulator's blocks, warps and lanes.
  /// The index of the GPU. A negative one means the calling thread's current device.
  int device = -1;
  /// A `cudaStream_t` of the caller's, on which the work is queued. The caller keeps it alive. If
  /// it is null, the stream creates one. CUDA's default stream is `cudaStreamLegacy`.
  void* external = nullptr;
};

/// Where a buffer lies. For a GPU, `host` is pinned and mapped memory that kernels reach over the
/// link, and a view of that memory still belongs to the GPU's backend. A CPU backend treats the two
/// alike.
enum class Residence : std::uint8_t { device, host };

/// An ordered queue of work on one backend, for use by one host thread at a time.
/// Only embsim's backends derive from it, and its virtual functions may change.
class Stream {
 public:
  explicit Stream(const Backend& backend) : backend_(backend) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  /// The backend that runs this stream's work.
  const Backend& backend() const { return backend_; }

  /// Copies between the host's memory and the backend's, or within either. A source in pageable
  /// host memory may be reused on return, and a host target is complete on return.
  template <class T>
  void copy(std::type_identity_t<View<const T>> from, View<T> to) {
    copy_bytes(as_bytes<const std::byte>(from), as_bytes<std::byte>(to));
  }

  /// Copies as the typed `copy` does, between two arrays that have the same run-time type.
  void copy(ConstAnyView from, AnyView to);

  /// Sets every byte of `target` to `byte`.
  template <class T>
  void fill(View<T> target, std::uint8_t byte) {
    fill_bytes(as_bytes<std::byte>(target), byte);
  }

  /// Waits for all queued work, and throws if that work met bad ids or offsets.
  virtual void synchronize() = 0;

  /// Calls `work`, waits, and returns the seconds that the backend spent on what `work` queued.
  virtual double time(const std::function<void()>& work) = 0;

 private:
  template <class Byte, class T>
  static View<Byte> as_bytes(View<T> view) {
    return {reinterpret_cast<Byte*>(view.data()), view.size() * std::int64_t{sizeof(T)},
            view.memory()};
  }

  void copy_bytes(View<const std::byte> from, View<std::byte> to);
  void fill_bytes(View<std::byte> target, std::uint8_t byte);
  virtual void do_copy(View<const std::byte> from, View<std::byte> to) = 0;
  virtual void do_fill(View<std::byte> target, std::uint8_t byte) = 0;

  const Backend& backend_;
};

/// One implementation of the operators, with its memory and streams. Backends live as long as the
/// program; `find_backend` in <embsim/backends.h> returns them. Do not derive from it.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// The name that `find_backend` takes, such as "simd".
  virtual std::string_view name() const = 0;
  /// The memory in which this backend's operators expect their arrays.
  virtual Memory memory() const = 0;
  /// Creates a queue of work on this backend. Every operator takes one.
  virtual std::unique_ptr<Stream> make_stream(const StreamOptions& options) const = 0;
  /// The backend's entry points, for embsim's own use.
  virtual const OperatorTable& operators() const = 0;

 private:
  template <class T>
  friend class Buffer;

  virtual void* allocate(std::size_t bytes, Residence residence) const = 0;
  virtual void release(void* data, Residence residence) const noexcept = 0;
};

/// Owns an array in a backend's memory. Elements start with unspecified values.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  /// Allocates `size` elements on `backend`.
  explicit Buffer(const Backend& backend, std::int64_t size = 0,
                  Residence residence = Residence::device)
      : backend_(&backend), residence_(residence) {
    resize(size);
  }
  Buffer(Buffer&& other) noexcept : backend_(other.backend_) { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() {
    if (data_ != nullptr) backend_->release(data_, residence_);
  }

  /// Sets the size and forgets the contents. The buffer allocates only to grow past every earlier
  /// size, and then with room to spare, so that batches of varying length soon stop allocating.
  View<T> resize(std::int64_t size) {
    if (size > capacity_) {
      Buffer larger(*backend_, 0, residence_);
      larger.capacity_ = capacity_ == 0 ? size : size + size / 4;
      larger.data_ = static_cast<T*>(backend_->allocate(larger.capacity_ * sizeof(T), residence_));
      swap(larger);
    }
    size_ = size;
    return view();
  }

  /// Replaces the contents with a copy of `values`.
  View<T> assign(Stream& stream, View<const T> values) {
    stream.copy(values, resize(values.size()));
    return view();
  }

  /// Waits for the stream and returns a copy of the contents.
  std::vector<T> to_host(Stream& stream) const {
    std::vector<T> values(size_);
    stream.copy(view(), View<T>(values));
    stream.synchronize();
    return values;
  }

  /// A view of all elements, which is valid until the buffer grows or is destroyed.
  View<T> view() const { return {data_, size_, backend_->memory()}; }
  T* data() const { return data_; }
  std::int64_t size() const { return size_; }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(backend_, other.backend_);
    std::swap(residence_, other.residence_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  const Backend* backend_;
  Residence residence_ = Residence::device;
  T* data_ = nullptr;
  std::int64_t size_ = 0;
  std::int64_t capacity_ = 0;
};

/// A buffer of ids, whose views know their kind.
template <IdKind kKind>
class IdBuffer : public Buffer<std::int64_t> {
  using Ids = IdView<kKind, std::int64_t>;

 public:
  using Buffer::Buffer;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): only the kind is added.
  Ids resize(std::int64_t size) { return Buffer::resize(size); }
  Ids assign(Stream& stream, IdView<kKind, const std::int64_t> ids) {
    return Buffer::assign(stream, ids);
  }
  Ids view() const { return Buffer::view(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

using RawIdBuffer = IdBuffer<IdKind::raw_id>;
using RowIdBuffer = IdBuffer<IdKind::row>;
using LinearIdBuffer = IdBuffer<IdKind::linear_id>;

}  // namespace embsim
