#pragma once

#include <map>
#include <string>
#include <vector>

#include "embsim/backward.h"
#include "reference/check/forward.h"
#include "reference/plain/backward.h"

namespace embsim {

struct TableState {
  std::vector<float> momentum1;
  std::vector<float> momentum2;
};

struct BackwardInputs {
  ForwardInputs lookup;
  HostArray grad_output{};
  Optimizer optimizer{};
  std::vector<TableState> state{};  ///< By table. All zeros if it is left out.
  std::int64_t step = 1;
};

/// A step in the middle of training, on this lookup: random gradients and state.
BackwardInputs random_step(ForwardInputs lookup, const Optimizer& optimizer, Random& random);

/// Its outputs are "tables[T]"; "state[T].momentum1" and "state[T].momentum2", as far as the
/// optimizer has them; and "grad_per_sample_weights", if the batch has weights.
class BackwardProblem final : public Problem {
 public:
  explicit BackwardProblem(BackwardInputs inputs);

  std::string_view op() const override { return "tbe_backward"; }
  Outputs run(Stream& stream) const override;

 private:
  /// One of a table's arrays.
  struct Part {
    int table;
    plain::Vector plain::ExactRow::*values;
    std::int64_t width;
  };

  void list_parts();
  void work_out_step();
  Verdict judge_output(const std::string& name, const HostArray& output) const override;
  std::string place_of(const std::string& name, std::int64_t position) const override;

  BackwardInputs inputs_;
  std::map<std::string, Part> parts_;
  plain::ExactStep exact_;
};

}  // namespace embsim
