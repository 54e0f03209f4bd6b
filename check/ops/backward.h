#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/ops/lookup.h"
#include "embsim/backward.h"
#include "reference/plain/backward.h"

namespace embsim {

/// The optimizer's state for one table, in fp32. An array that the optimizer does not have is
/// empty.
struct TableState {
  HostArray momentum1{};
  HostArray momentum2{};

  void describe(CaseIo& io);
};

/// The inputs of `tbe_backward`: a lookup, the gradient of its output, and the optimizer.
struct BackwardInputs {
  ForwardInputs lookup;
  HostArray grad_output{};
  Optimizer optimizer{};
  /// Each table's state. If the list is empty, the state is all zeros.
  std::shared_ptr<std::vector<TableState>> state = std::make_shared<std::vector<TableState>>();
  std::int64_t step = 1;
  /// Whether each change to a weight is first rounded to fp16, which imitates FBGEMM on the CPU.
  bool rounds_changes = false;

  void describe(CaseIo& io);
};

/// A step in the middle of training, on this lookup: random gradients and state.
BackwardInputs random_step(ForwardInputs lookup, const Optimizer& optimizer, Random& random);

/// The problem of one training step. The outputs are "tables[T]"; "state[T].momentum1" and
/// "state[T].momentum2", as far as the optimizer has them; and "grad_per_sample_weights", if the
/// batch has weights. A user's kernel may also give "gradients[T]", for all rows or for those that
/// were looked up, and "stray_values", which it wrote outside the listed rows of tall tables. The
/// parts are the rows of all tables, end to end.
class BackwardProblem final : public Problem {
 public:
  explicit BackwardProblem(BackwardInputs inputs);

  std::string_view op() const override {
    return inputs_.lookup.cache_lines ? "cached_tbe_backward" : "tbe_backward";
  }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  Verdict judge(const Outputs& outputs) const override;

  HostArray adopt(const std::string& name, HostArray output) const override;
  std::vector<std::string> departures(const Outputs& outputs) const override;
  std::vector<std::string> blind_spots(const Outputs& outputs) const override;

  Parts parts() const override;
  std::optional<std::int64_t> part_of(const WrongValue& value) const override;
  Slice slice(const Parts& parts, const Outputs& outputs) const override;
  Parts fine_parts() const override { return LookupSlice::fine_parts(inputs_.lookup); }
  std::unique_ptr<Problem> thinned(const Parts& parts) const override;

 private:
  static constexpr const char* kStrayValues = "stray_values";
  static constexpr const char* kWeightGradients = "grad_per_sample_weights";

  /// An output with a row for each of a table's.
  struct RowArray {
    enum Kind : std::uint8_t { weights, momentum1, momentum2, gradients };

    std::string name() const;
    const plain::Vector& in(const plain::Vector& gradient, const plain::ExactRow& row) const;

    int table;
    Kind kind;
    std::int64_t width;
    DType stored;             ///< The narrowest type that the array has passed through.
    const HostArray* before;  ///< The array before the step. Gradients have none, and start at 0.
  };
  class RowJudge;

  void list_arrays();
  /// The step on a slice of the lookup, with the outputs cut to match.
  Slice step_on(const LookupSlice& lookup, const Outputs& outputs) const;
  void for_each_update(const std::function<void(const plain::ExactUpdate&)>& visit) const;
  /// A verdict for each output.
  std::map<std::string, Verdict> judge_each(const Outputs& outputs) const;
  Verdict judge_weight_gradients(const HostArray& output) const;

  BackwardInputs inputs_;
  std::vector<TrainedTable> tables_;  ///< Views of the inputs, which must not be written.
  BackwardArgs args_;                 ///< The operator's arguments, on those views.
  std::map<std::string, RowArray> arrays_;
  std::vector<Parts> touched_;                ///< Each table's rows that were looked up.
  std::vector<std::int64_t> first_parts_{0};  ///< Each table's first part, and then the total.
};

}  // namespace embsim
