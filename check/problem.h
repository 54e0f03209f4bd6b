#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "check/verdict.h"
#include "core/host_array.h"
#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/fields.h"

namespace embsim {

/// An operator's results on the host, under the names that case files use.
using Outputs = std::map<std::string, HostArray>;

/// An operator's inputs, under their paths in a case file, such as "state[0].momentum1".
using CaseInputs =
    std::vector<std::pair<std::string,
                          std::variant<HostArray, std::string, std::int64_t, float, double, bool>>>;

/// Adds settings that are numbers, names or flags, each under `prefix` and its name.
void add_fields(const std::string& prefix, const Fields& fields, CaseInputs& inputs);

/// Numbers of bags, rows, cache sets or the like, ascending.
using Parts = std::vector<std::int64_t>;

struct Slice;

/// The inputs of one operator, and what `plain` makes of them. Constructing one throws an `Error`
/// if the inputs are bad.
class Problem {
 public:
  Problem() = default;
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;
  virtual ~Problem() = default;

  virtual std::string_view op() const = 0;
  virtual CaseInputs case_inputs() const = 0;
  virtual Outputs run(Stream& stream) const = 0;

  /// Holds the outputs that are given against `plain`.
  virtual Verdict judge(const Outputs& outputs) const = 0;
  /// Runs and judges. The inputs are known to be good, so a backend that throws has failed.
  Verdict check(Stream& stream) const;

  // For the outputs of someone else's kernel.

  /// Readies one for `judge`. Throws if its name, shape or type cannot be right.
  virtual HostArray adopt(const std::string& name, HostArray output) const = 0;
  /// The known departures of FBGEMM's that together account for all that is wrong, if any do.
  virtual std::vector<std::string> departures(const Outputs& /*outputs*/) const { return {}; }
  /// The faults that these outputs could not show.
  virtual std::vector<std::string> blind_spots(const Outputs& /*outputs*/) const { return {}; }

  // For shrinking. A problem falls into parts, any of which make a problem of their own.

  virtual Parts parts() const { return {}; }
  /// The part that an element of an output depends on, if that is only one.
  virtual std::optional<std::int64_t> part_of(const WrongValue& /*value*/) const { return {}; }
  /// Those parts, with as many of the outputs as can be cut to match.
  virtual Slice slice(const Parts& parts, const Outputs& outputs) const;

 protected:
  /// The oracle's stream: `plain` on one thread.
  static Stream& oracle();

  /// Throws unless `name` is one of the operator's outputs.
  void require_output(const std::string& name, const std::vector<std::string>& names) const;
  /// Whether each value could have been stored in that type; and the blind spot if not.
  static bool fits_type(const HostArray& output, DType stored);
  static std::string unrounded(const std::string& name, DType stored);
  /// Fails unless the sizes are equal.
  static Verdict judge_size(const std::string& name, const HostArray& output, std::int64_t size);
  Verdict judge_equal(const std::string& name, const HostArray& output,
                      const HostArray& right) const;
  /// For that: says in the user's terms where an element of an output belongs.
  virtual std::string place_in(const std::string& name, std::int64_t position) const;
};

struct Slice {
  std::unique_ptr<Problem> problem{};  ///< Null if the whole has no parts.
  Outputs outputs{};
};

/// One whose outputs must equal `plain`'s.
class ExactProblem : public Problem {
 public:
  Verdict judge(const Outputs& outputs) const final;
  HostArray adopt(const std::string& name, HostArray output) const override;

  const HostArray& expected(const std::string& name) const { return expected_.at(name); }

 protected:
  void expect(Outputs outputs) { expected_ = std::move(outputs); }

 private:
  Outputs expected_;
};

/// 0 to `count` - 1.
Parts all_parts(std::int64_t count);

/// These rows of an array whose rows have `width` elements. It is flat by default.
HostArray pick(const HostArray& array, const Parts& rows, std::optional<std::int64_t> width = {});

/// Integers as a flat array of any type that holds them.
HostArray converted(const std::vector<std::int64_t>& values, DType dtype);

/// A batch on the host whose indices and offsets may each be int32 or int64.
struct TypedBatch {
  TypedBatch() = default;
  TypedBatch(const JaggedBatch& batch, DType index_type, DType offset_type);

  JaggedView view() const { return {shape, indices.view(), offsets.view(), per_sample_weights}; }

  /// The same bags, with only the indices at these positions.
  TypedBatch only(const Parts& positions) const;

  /// FBGEMM's array of each feature's first bag, if the shape is variable.
  void add_b_offsets(CaseInputs& fields) const;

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
