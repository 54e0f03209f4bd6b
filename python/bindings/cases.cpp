#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "check/cases/case_file.h"
#include "check/registry.h"
#include "check/shrink.h"
#include "python/bindings/module.h"

namespace embsim::python {
namespace {

/// Copies a problem's inputs, by their paths in a case file.
nb::dict inputs_of(const Problem& problem) {
  nb::dict inputs;
  for (const auto& field : problem.case_inputs()) {
    inputs[field.first.c_str()] = std::visit(
        [](const auto& value) {
          if constexpr (std::is_same_v<decltype(value), const HostArray&>) {
            return to_python(Array(value.view(), value.shape()));
          } else {
            return nb::cast(value);
          }
        },
        field.second);
  }
  return inputs;
}

Outputs outputs_of(const Problem& problem, const nb::dict& given) {
  Outputs outputs;
  for (const auto item : given) {
    const auto name = nb::cast<std::string>(item.first);
    const Array array(item.second);
    HostArray output(array.view);
    output.reshape(array.extents);
    outputs[name] = problem.adopt(name, std::move(output));
  }
  return outputs;
}

/// One call of a user's kernel, and the oracle's verdict on its outputs. `kernel(inputs)` gives
/// those by their paths, or None if it does not take the inputs.
struct Trial {
  Trial(const Problem& problem, nb::handle kernel) {
    const nb::object given = kernel(inputs_of(problem));
    if (given.is_none()) return;
    outputs = outputs_of(problem, nb::cast<nb::dict>(given));
    without_gil([&] { verdict = problem.judge(outputs); });
  }

  bool failed() const { return verdict && !verdict->passed(); }

  Outputs outputs;
  std::optional<Verdict> verdict;
};

/// Shrinks a failed problem, describes it in `found`, and writes it as a case at `path`.
void describe_failure(std::unique_ptr<Problem> problem, Trial trial, nb::handle kernel,
                      nb::handle path, nb::dict& found) {
  Slice smallest{std::move(problem)};
  if (!trial.verdict->misshapen) {
    const Verdict whole = *trial.verdict;
    Slice slice = shrink(*smallest.problem, {}, whole, [&](const Slice& part) {
      Trial again(*part.problem, kernel);
      if (!again.failed() || again.verdict->misshapen) return false;
      trial = std::move(again);
      return true;
    });
    if (slice.problem) smallest = std::move(slice);
    found["departures"] = smallest.problem->departures(trial.outputs);
  }
  found["failure"] = trial.verdict->failure;
  found["inputs"] = inputs_of(*smallest.problem);
  smallest.outputs = std::move(trial.outputs);
  write_case(text_of(path, "folder"), smallest,
             "Shrunk from awkward shapes: " + trial.verdict->failure);
}

/// Tries a kernel on one awkward problem. Gives None if the kernel does not take the problem.
nb::object try_kernel(const std::string& op, std::uint64_t seed, int round, nb::handle kernel,
                      nb::handle path) {
  std::unique_ptr<Problem> problem;
  without_gil([&] { problem = find_operator(op).awkward(seed, round); });
  if (problem->op() != op) return nb::none();
  Trial trial(*problem, kernel);
  if (!trial.verdict) return nb::none();
  nb::dict found;
  found["compared"] = trial.verdict->values_compared;
  found["worst"] = trial.verdict->worst_error_over_bound;
  if (trial.failed()) {
    describe_failure(std::move(problem), std::move(trial), kernel, path, found);
  } else {
    found["blind_spots"] = problem->blind_spots(trial.outputs);
  }
  return found;
}

/// Gives, by operator, the output that a kernel may return alone.
nb::dict main_outputs() {
  nb::dict outputs;
  for (const CheckedOperator& checked : checked_operators()) {
    for (const std::string_view name : checked.names)
      outputs[std::string(name).c_str()] = std::string(checked.main_output);
  }
  return outputs;
}

}  // namespace

void bind_cases(nb::module_& module) {
  module.attr("awkward_rounds") = kAwkwardRounds;
  module.def("main_outputs", main_outputs);
  module.def("holds_floats", holds_floats);
  module.def("try_kernel", try_kernel);
}

}  // namespace embsim::python
