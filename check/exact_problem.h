#pragma once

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
///   parts(), only(parts)      how many parts it falls into, and the `Inputs` of some of them
///   kOutputRowForEachPart     each output has a row for each part, so it can be cut to match
///   place_in(name, position)  where an element of an output belongs, in the user's terms
///   trimmed(name, output, n)  a user's output without its padding, if n elements are expected
template <class Inputs>
class ExactProblem : public Problem {
 public:
  explicit ExactProblem(Inputs inputs)
      : inputs_(std::move(inputs)), expected_(inputs_.run(oracle())) {}

  std::string_view op() const final { return inputs_.op(); }
  CaseInputs case_inputs() const final { return CaseIo::write(inputs_); }
  Outputs run(Stream& stream) const final { return inputs_.run(stream); }

  Verdict judge(const Outputs& outputs) const final {
    Verdict total;
    for (const auto& [name, output] : outputs)
      total.add(judge_equal(name, output, expected_.at(name)));
    return total;
  }

  HostArray adopt(const std::string& name, HostArray output) const final {
    std::vector<std::string> names;
    for (const auto& entry : expected_) names.push_back(entry.first);
    require_output(name, names);
    if constexpr (kTrims) output = inputs_.trimmed(name, output, expected_.at(name).size());
    return output;
  }

  Parts parts() const override {
    if constexpr (kHasParts) return all_parts(inputs_.parts());
    return {};
  }

  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    if constexpr (kCutsOutputs) return value.position / width_of(value.output);
    return std::nullopt;
  }

  Slice slice(const Parts& parts, const Outputs& outputs) const override {
    Slice slice;
    if constexpr (kHasParts) slice.problem = std::make_unique<ExactProblem>(inputs_.only(parts));
    if constexpr (kCutsOutputs) {
      for (const auto& [name, output] : outputs) {
        const std::int64_t width = width_of(name);
        slice.outputs[name] = width == 1 ? pick(output, parts) : pick(output, parts, width);
      }
    }
    return slice;
  }

 protected:
  const Inputs& inputs() const { return inputs_; }

 private:
  static constexpr bool kHasParts = requires { &Inputs::parts; };
  static constexpr bool kCutsOutputs = requires { requires Inputs::kOutputRowForEachPart; };
  static constexpr bool kNamesPlaces = requires { &Inputs::place_in; };
  static constexpr bool kTrims = requires { &Inputs::trimmed; };

  std::string place_in(const std::string& name, std::int64_t position) const final {
    if constexpr (kNamesPlaces) return inputs_.place_in(name, position);
    return Problem::place_in(name, position);
  }
  /// The elements that an output has for each part.
  std::int64_t width_of(const std::string& name) const {
    return expected_.at(name).size() / inputs_.parts();
  }

  Inputs inputs_;
  Outputs expected_;
};

template <class Inputs>
std::unique_ptr<Problem> exact_problem(Inputs inputs) {
  return std::make_unique<ExactProblem<Inputs>>(std::move(inputs));
}

/// The registry's entry for an exact operator that has one name and one workload.
template <class Inputs>
CheckedOperator exact_operator(AwkwardProblem awkward, const PrepareInArena& workload,
                               std::string_view main_output = "output", TimedShapes shapes = {}) {
  const auto read = [](const CaseSource& source) {
    return exact_problem(CaseIo::read<Inputs>(source.inputs));
  };
  return {{Inputs::op()}, read, awkward, {timed(Inputs::op(), "", workload, shapes)}, main_output};
}

}  // namespace embsim
