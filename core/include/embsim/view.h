#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "embsim/types.h"

namespace embsim {

/// Whose memory a view points into. The CPU backends share `host`. Operators refuse a view from
/// another backend's memory, so a mix-up shows without a GPU.
enum class Memory : std::uint8_t { host, cuda, emulated };

/// An array that something else owns: a `std::span` that also knows which memory it points into.
/// The host may dereference only a view of `Memory::host`.
template <class T>
class View {
  using Bare = std::remove_const_t<T>;

 public:
  View() = default;
  View(T* data, std::int64_t size, Memory memory = Memory::host)
      : data_(data), size_(size), memory_(memory) {}
  View(std::conditional_t<std::is_const_v<T>, const std::vector<Bare>, std::vector<Bare>>& vector)
      : View(vector.data(), std::ssize(vector)) {}
  template <class Mutable>
  requires std::is_same_v<const Mutable, T> View(View<Mutable> other)
      : View(other.data(), other.size(), other.memory()) {}

  constexpr T* data() const { return data_; }
  constexpr std::int64_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  Memory memory() const { return memory_; }
  /// The `count` elements from `first` on.
  View subview(std::int64_t first, std::int64_t count) const {
    return {data_ + first, count, memory_};
  }

  constexpr T& operator[](std::int64_t i) const { return data_[i]; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }

 private:
  T* data_ = nullptr;
  std::int64_t size_ = 0;
  Memory memory_ = Memory::host;
};

/// A view of ids that knows their kind. Ids of one kind do not convert to another, so passing rows
/// where linear ids belong does not compile. The elements stay plain `int64_t`, and a vector or
/// `View` of them is taken as any kind, since that is how they come from a tensor.
template <IdKind kKind, class T>
class IdView : public View<T> {
 public:
  using View<T>::View;
  IdView() = default;
  IdView(View<T> ids) : View<T>(ids) {}
  template <IdKind kOther, class Element>
  requires(kOther != kKind) IdView(IdView<kOther, Element>)
  = delete;

  IdView subview(std::int64_t first, std::int64_t count) const {
    return View<T>::subview(first, count);
  }
};

using RawIdView = IdView<IdKind::raw_id, RawId>;
using ConstRawIdView = IdView<IdKind::raw_id, const RawId>;
using RowIdView = IdView<IdKind::row, Row>;
using ConstRowIdView = IdView<IdKind::row, const Row>;
using LinearIdView = IdView<IdKind::linear_id, LinearId>;
using ConstLinearIdView = IdView<IdKind::linear_id, const LinearId>;

/// A view whose element type is chosen at run time.
template <class Void>
class BasicAnyView {
 public:
  BasicAnyView() = default;
  BasicAnyView(Void* data, std::int64_t size, DType dtype, Memory memory = Memory::host)
      : data_(data), size_(size), dtype_(dtype), memory_(memory) {}
  template <class T>
  BasicAnyView(View<T> view)
      : BasicAnyView(view.data(), view.size(), dtype_of<T>(), view.memory()) {}
  template <class T>
  BasicAnyView(std::vector<T>& vector) : BasicAnyView(View<T>(vector)) {}
  template <class T>
  BasicAnyView(const std::vector<T>& vector) : BasicAnyView(View<const T>(vector)) {}
  template <class Mutable>
  requires std::is_same_v<const Mutable, Void> BasicAnyView(BasicAnyView<Mutable> other)
      : BasicAnyView(other.data(), other.size(), other.dtype(), other.memory()) {}

  constexpr Void* data() const { return data_; }
  constexpr std::int64_t size() const { return size_; }
  std::int64_t bytes() const { return size_ * size_of(dtype_); }
  constexpr DType dtype() const { return dtype_; }
  Memory memory() const { return memory_; }

 private:
  Void* data_ = nullptr;
  std::int64_t size_ = 0;
  DType dtype_ = DType::fp32;
  Memory memory_ = Memory::host;
};

/// A writable array of any element type.
using AnyView = BasicAnyView<void>;
/// A read-only array of any element type.
using ConstAnyView = BasicAnyView<const void>;

}  // namespace embsim
