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

#include "core/host_array.h"
#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/verdict.h"

namespace embsim {

/// An operator's results on the host, under the names that case files use.
using Outputs = std::map<std::string, HostArray>;

/// One of an operator's inputs.
struct CaseInput {
  std::string path;  ///< Where a case file has the input, such as "state[0].momentum1".
  std::variant<HostArray, std::string, std::int64_t, float, double, bool> value;
  bool is_default = false;  ///< Whether the problem is the same if the input is left out.
};
using CaseInputs = std::vector<CaseInput>;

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

  /// The operator's name, as case files and results have it.
  virtual std::string_view op() const = 0;
  virtual CaseInputs case_inputs() const = 0;
  /// Calls the operator on the stream's backend, and waits for its outputs.
  virtual Outputs run(Stream& stream) const = 0;

  /// Holds the outputs that are given against `plain`.
  virtual Verdict judge(const Outputs& outputs) const = 0;
  /// Runs and judges. The inputs are known to be good, so a backend that throws has failed.
  Verdict check(Stream& stream) const;

  // The next functions deal with the outputs of a user's kernel.

  /// Readies an output for `judge`. Throws if its name, shape or type cannot be right.
  virtual HostArray adopt(const std::string& name, HostArray output) const = 0;
  /// The known departures of FBGEMM's that together account for all that is wrong, if any do.
  virtual std::vector<std::string> departures(const Outputs& /*outputs*/) const { return {}; }
  /// The faults that these outputs could not show.
  virtual std::vector<std::string> blind_spots(const Outputs& /*outputs*/) const { return {}; }

  // Shrinking uses the rest. A problem falls into parts, any of which make a problem of their own.

  virtual Parts parts() const = 0;
  /// The part that an element of an output depends on, if that is only one.
  virtual std::optional<std::int64_t> part_of(const WrongValue& /*value*/) const { return {}; }
  /// The problem of these parts alone, with as many of the outputs as can be cut to match.
  virtual Slice slice(const Parts& parts, const Outputs& outputs) const = 0;
  /// Finer parts, if the problem has any. Leaving one out changes the right outputs of the rest.
  virtual Parts fine_parts() const { return {}; }
  /// The problem of these fine parts alone.
  virtual std::unique_ptr<Problem> thinned(const Parts& /*parts*/) const { return nullptr; }

 protected:
  /// Throws unless `name` is one of the operator's outputs.
  void require_output(const std::string& name, const std::vector<std::string>& names) const;
  /// Adds a blind spot to `spots` if an output has values that the type `stored` cannot hold.
  static void note_unrounded(const std::string& name, const HostArray& output, DType stored,
                             std::vector<std::string>& spots);
  /// Fails unless the sizes are equal.
  static Verdict judge_size(const std::string& name, const HostArray& output, std::int64_t size);
  /// Fails unless each element equals that of `right`.
  Verdict judge_equal(const std::string& name, const HostArray& output,
                      const HostArray& right) const;
  /// Says in the user's terms where an element that `judge_equal` found wrong belongs.
  virtual std::string place_in(const std::string& name, std::int64_t position) const;
};

/// Some parts of a problem as a problem of their own, with the outputs that belong to them.
struct Slice {
  std::unique_ptr<Problem> problem{};  ///< The smaller problem, or null if there is none.
  Outputs outputs{};
};

/// The oracle's stream: `plain` on one thread.
Stream& oracle();

/// The parts numbered from 0 to `count` - 1.
Parts all_parts(std::int64_t count);

/// The chosen `rows` of an array whose rows have `width` elements. Without a width, both are flat.
HostArray pick(const HostArray& array, const Parts& rows, std::optional<std::int64_t> width = {});

/// Integers as a flat array of any type that holds them.
HostArray converted(const std::vector<std::int64_t>& values, DType dtype);

/// Takes each id that is not pruned modulo its feature's `rows`.
void fold_ids(JaggedBatch& batch, const std::vector<std::int64_t>& rows);

/// A batch on the host whose indices and offsets may each be int32 or int64.
struct TypedBatch {
  TypedBatch() = default;
  TypedBatch(const JaggedBatch& batch, DType index_type, DType offset_type);

  JaggedView view() const { return {shape, indices.view(), offsets.view(), per_sample_weights}; }

  /// A batch with the same bags, which keeps only the indices at `positions`.
  TypedBatch only(const Parts& positions) const;

  /// The feature of the index at this position.
  int feature_at(std::int64_t position) const;

  BatchShape shape;
  HostArray indices;
  HostArray offsets;
  std::vector<float> per_sample_weights;
};

}  // namespace embsim
