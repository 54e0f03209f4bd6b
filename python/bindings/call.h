#pragma once

#include <mutex>

#include "embsim/forward.h"
#include "python/bindings/caller_stream.h"
#include "python/bindings/module.h"

namespace embsim::python {

/// Gives the shape of the batch among a call's arguments, which has so many offsets.
BatchShape shape_of(const Exchange& arguments, std::int64_t offsets);

/// Copies a batch on the host into a result, as the arguments of Python's `Batch`.
Fields add_batch(Exchange& result, const JaggedView& host);

/// Gives the arguments of Python's `Batch`, in which `token` stands for each of the batch's arrays.
Fields batch_fields(const JaggedView& batch, const std::function<Value(ConstAnyView)>& token);

/// The memory of a stream's last lookups' outputs. It serves again once Python has dropped an
/// output, since fresh pages would cost a large lookup much of its time. It is freed with the
/// stream.
class RecentOutputs {
 public:
  /// Gives a flat array, and does not fill it.
  Array take(DType dtype, std::int64_t size);

 private:
  /// There are two, since a loop's variable holds one output while the next is made.
  std::array<std::optional<Array>, 2> arrays_;
};

/// A stream that Python's threads take turns at.
struct SharedStream {
  /// Makes the stream for the arguments `backend`, `threads` and `device`, any of which may be
  /// absent.
  explicit SharedStream(const nb::dict& where);

  /// Releases the GIL, waits for the turn, and does the work.
  void in_turn(const std::function<void()>& work);

  std::unique_ptr<Stream> stream;
  RecentOutputs outputs;
  std::recursive_mutex turn;  ///< It is recursive, since a module's clock may ask for the step.
  bool is_working = false;
  bool has_module = false;  ///< Whether each call must follow the last, on whichever stream.
  CallerStream* last_caller = nullptr;  ///< Null unless a module last worked on a caller's stream.
};

/// One call of an operator or of a module's method, whose work is done without the GIL. Array
/// arguments become the backend's views, which are their own memory unless the backend has another.
///
/// A call whose arrays are on a GPU has the argument `gpu`, with a `device`, a `stream` and the
/// `name` of one array. It runs on that stream instead, does not wait, and leaves its outputs
/// there.
class Call : public Exchange {
 public:
  Call(SharedStream& shared, const nb::dict& arguments) : Exchange(arguments), shared_(shared) {}

  /// Takes a turn at the stream, and does the work. Gives what `work` returns, or if it returns
  /// nothing, the list of the arrays that `out` has made.
  template <class Work>
  nb::object run(const Work& work) {
    if constexpr (std::is_void_v<decltype(work())>) {
      in_turn(work);
      return give(Value::of(outputs_));
    } else {
      Value result;
      in_turn([&] { result = Value::of(work()); });
      return give(result);
    }
  }

  /// Gives the stream for the work. A call that never asks for it waits for nothing.
  Stream& stream();
  /// The caller's stream, or null if the call's arrays are on the host.
  CallerStream* caller() const { return caller_; }

  /// Gives an array argument, which `run` copies back if it is writable. None is an empty view of
  /// the type `usual`.
  AnyView array(const Value& token, DType usual = DType::fp32);
  template <class T>
  View<T> array(const char* key) {
    return typed<T>(array((*this)[key], dtype_of<T>()));
  }
  /// Gives the batch whose arguments `_batch.jagged` has made.
  JaggedView batch();

  /// Makes a flat array for the work to fill.
  AnyView out(DType dtype, std::int64_t size);
  template <class T>
  View<T> out(std::int64_t size) {
    return typed<T>(out(dtype_of<T>(), size));
  }
  /// Copies the backend's memory into a new array, and gives that array's token.
  Value fetch(ConstAnyView view);

 private:
  void in_turn(const std::function<void()>& work);
  void work_on_own_stream(const std::function<void()>& work);
  void work_on_callers_stream(const Value& gpu, const std::function<void()>& work);
  /// Makes the caller's stream wait for the module's earlier calls on other streams.
  void follow_module(CallerStream& caller);
  AnyView on_backend(const Array& array, bool is_read);

  SharedStream& shared_;
  CallerStream* caller_ = nullptr;
  bool uses_own_stream_ = false;
  std::vector<Buffer<std::byte>> staged_;
  std::vector<std::pair<AnyView, AnyView>> copies_back_;
  std::vector<Value> outputs_;
};

}  // namespace embsim::python
