#pragma once

#include <algorithm>

#include "check/call_arrays.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"

namespace embsim {

/// The problem of an operator whose outputs must equal `plain`'s. `Inputs` is a struct with
///
///   op()                      the operator's name
///   describe(io)              the keys of its case, as `CaseIo` explains
///   run(stream)               the operator's `Outputs` on a backend
///
/// and with any of these that apply:
///
///   parts(), only(parts)      the `Parts` that it falls into, and the `Inputs` of some of them
///   part_of(value)            the one part that an element of an output depends on
///   place_in(name, position)  where an element of an output belongs, in the user's terms
///   trimmed(name, output, n)  a user's output without its padding, if n elements are expected
template <class Inputs>
class ExactProblem final : public Problem {
 public:
  explicit ExactProblem(Inputs inputs)
      : inputs_(std::move(inputs)), expected_(inputs_.run(oracle())) {}

  std::string_view op() const override { return inputs_.op(); }
  CaseInputs case_inputs() const override { return CaseIo::write(inputs_); }
  Outputs run(Stream& stream) const override { return inputs_.run(stream); }

  Verdict judge(const Outputs& outputs) const override {
    Verdict total;
    for (const auto& [name, output] : outputs)
      total.add(judge_equal(name, output, expected_.at(name)));
    return total;
  }

  HostArray adopt(const std::string& name, HostArray output) const override {
    std::vector<std::string> names;
    for (const auto& entry : expected_) names.push_back(entry.first);
    require_output(name, names);
    if constexpr (requires { &Inputs::trimmed; })
      output = inputs_.trimmed(name, output, expected_.at(name).size());
    return output;
  }

  Parts parts() const override {
    if constexpr (requires { &Inputs::parts; }) return inputs_.parts();
    return {};
  }

  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    if constexpr (requires { &Inputs::part_of; }) return inputs_.part_of(value);
    return std::nullopt;
  }

  /// An output is cut to the elements of the chosen parts. It is left out unless the same cut of
  /// the right answer is right for the slice, as it is not where the parts bear on one another.
  Slice slice(const Parts& parts, const Outputs& outputs) const override {
    Slice slice;
    if constexpr (requires { &Inputs::only; })
      slice.problem = std::make_unique<ExactProblem>(inputs_.only(parts));
    for (const auto& [name, output] : outputs) {
      Parts kept;
      for (WrongValue value{name, 0, "", ""}; value.position < output.size(); ++value.position) {
        const auto part = part_of(value);
        if (part && std::ranges::binary_search(parts, *part)) kept.push_back(value.position);
      }
      if (!kept.empty() && slice.problem->judge({{name, pick(expected_.at(name), kept)}}).passed())
        slice.outputs[name] = pick(output, kept);
    }
    return slice;
  }

 private:
  std::string place_in(const std::string& name, std::int64_t position) const override {
    if constexpr (requires { &Inputs::place_in; }) return inputs_.place_in(name, position);
    return Problem::place_in(name, position);
  }

  Inputs inputs_;
  Outputs expected_;
};

template <class Inputs>
std::unique_ptr<Problem> exact_problem(Inputs inputs) {
  return std::make_unique<ExactProblem<Inputs>>(std::move(inputs));
}

/// The batch that holds a position among all batches' ids end to end, and the position within it.
inline std::pair<std::size_t, std::int64_t> locate(
    const std::vector<std::vector<std::int64_t>>& batches, std::int64_t position) {
  std::size_t batch = 0;
  while (position >= std::ssize(batches[batch])) position -= std::ssize(batches[batch++]);
  return {batch, position};
}

/// The registry's entry for an exact operator with one workload. `defaults` gives the operator's
/// name, and the inputs that a case may leave out.
template <class Inputs>
CheckedOperator exact_operator(const Inputs& defaults, DrawProblem draw,
                               const PrepareInArena& workload,
                               std::string_view main_output = "output", TimedShapes shapes = {}) {
  const auto read = [defaults](const CaseSource& source) {
    return exact_problem(CaseIo::read(source.inputs, defaults));
  };
  return {{defaults.op()}, read, draw, {timed(defaults.op(), workload, shapes)}, main_output};
}

}  // namespace embsim
