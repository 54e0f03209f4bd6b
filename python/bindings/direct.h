#pragma once

#include <deque>

#include "python/bindings/call.h"

// The direct way into a lookup. A `Call` has its arguments checked and converted in Python, and
// read through `Value`s, which takes longer than the lookup of a small batch. A `DirectCall` reads
// the user's own objects, and serves the usual case: a CPU backend, and arrays that need no
// conversion. It declines anything else, which the package then gives to a `Call`. So only that
// way converts arguments and words errors about them.

namespace embsim::python {

class DirectCall {
 public:
  explicit DirectCall(SharedStream& shared);
  DirectCall(const DirectCall&) = delete;
  DirectCall& operator=(const DirectCall&) = delete;
  ~DirectCall();

  // Each of these reads an argument, or declines the call and gives a meaningless value.

  /// Reads Python's `Batch`, which has so many features unless it has keys.
  JaggedView batch(nb::handle given, int features);
  /// Reads a list of arrays of [rows, width], or of the dicts of `quantize_rows`.
  std::vector<TableView> tables(nb::handle given);
  /// Reads a list of numbers below `end`. None gives no numbers.
  std::vector<int> numbers(nb::handle given, int end);
  Pooling pooling(nb::handle given);
  DType output_dtype(nb::handle given);
  /// Reads an array of floats of [rows, `width`].
  ConstAnyView gradients(nb::handle given, std::int64_t width);

  void decline_unless(bool is_usual) { is_declined_ |= !is_usual; }
  bool is_declined() const { return is_declined_; }

  /// Takes a turn at the stream, and does the work without the GIL.
  void run(const std::function<void(Stream&)>& work);
  /// Runs `look_up` on a new array of `size()` elements, and gives that array as a memoryview of
  /// [rows, `width`].
  nb::object look_up(DType dtype, std::int64_t width, const std::function<std::int64_t()>& size,
                     const std::function<void(Stream&, AnyView)>& look_up);

 private:
  struct Borrowed {
    ConstAnyView view;
    int rank = 0;
    std::int64_t width = 0;  ///< The last extent.
  };

  Borrowed borrow(nb::handle array);
  Borrowed borrow_buffer(nb::handle array);
  Borrowed borrow_tensor(nb::handle array);
  ConstAnyView integers(nb::handle array);
  TableView table(nb::handle given);
  int number(nb::handle given);
  std::string_view text(nb::handle given);
  template <class Enum>
  Enum choice(nb::handle given);

  SharedStream& shared_;
  bool is_declined_;
  std::vector<std::string> keys_;
  std::deque<Py_buffer> buffers_;
  std::vector<nb::object> storages_;  ///< They must live, even if another thread drops a tensor's.
};

}  // namespace embsim::python
