#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/host_array.h"
#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// An operator's results on the host, under the names that case files use.
using Outputs = std::map<std::string, HostArray>;

struct Verdict {
  std::int64_t compared = 0;  ///< Values.
  double worst = 0;           ///< The largest error over its bound, among fp32 and wrong floats.
  std::string failure{};      ///< The first wrong value and its place. Empty if there is none.

  bool passed() const { return failure.empty(); }
  void add(const Verdict& other);
};

/// The inputs of one operator, and what `plain` makes of them. Constructing one throws an `Error`
/// if the inputs are bad.
class Problem {
 public:
  Problem() = default;
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;
  virtual ~Problem() = default;

  virtual std::string_view op() const = 0;
  virtual Outputs run(Stream& stream) const = 0;

  /// What `plain` gives. Throws if the operator has no such output.
  const HostArray& expected(const std::string& name) const;
  /// Readies an output that someone else's kernel wrote for `judge`. Throws if its shape or type
  /// cannot be right.
  virtual HostArray adopt(const std::string& /*name*/, HostArray output) const { return output; }
  /// Holds the outputs that are given against `plain`.
  Verdict judge(const Outputs& outputs) const;
  /// Runs and judges. The inputs are known to be good, so a backend that throws has failed.
  Verdict check(Stream& stream) const;

 protected:
  /// The oracle's stream: `plain` on one thread.
  static Stream& oracle();

  void expect(Outputs outputs) { expected_ = std::move(outputs); }
  /// Judges an output of the right size. By default, its integers must be the expected ones.
  virtual Verdict judge_output(const std::string& name, const HostArray& output) const;
  /// Says in the user's terms where an element of an output belongs.
  virtual std::string place_of(const std::string& name, std::int64_t position) const = 0;

 private:
  Outputs expected_;
};

/// A batch on the host whose indices and offsets may each be int32 or int64.
struct TypedBatch {
  TypedBatch() = default;
  TypedBatch(const JaggedBatch& batch, DType index_type, DType offset_type);

  JaggedView view() const { return {shape, indices.view(), offsets.view(), per_sample_weights}; }

  BatchShape shape;
  HostArray indices;
  HostArray offsets;
  std::vector<float> per_sample_weights;
};

/// An array for an operator to write. It starts as a pattern that is NaN as any float and an
/// unlikely integer, so that an element which the operator leaves alone is noticed.
class OutputArray {
 public:
  OutputArray(Stream& stream, DType dtype, std::int64_t size);
  /// For an operator that works in place: it starts as a copy of a host array.
  OutputArray(Stream& stream, ConstAnyView values);

  AnyView view() const { return {bytes_.data(), size_, dtype_, bytes_.view().memory()}; }
  template <class T>
  View<T> as() const {
    return {reinterpret_cast<T*>(bytes_.data()), size_, bytes_.view().memory()};
  }
  /// Waits for the stream, and returns the first `count` elements or, by default, all.
  HostArray to_host(Stream& stream, std::int64_t count = -1) const;

 private:
  DType dtype_;
  std::int64_t size_;
  Buffer<std::byte> bytes_;
};

}  // namespace embsim
