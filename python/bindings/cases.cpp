#include "python/bindings/cases.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "check/cases/case_file.h"
#include "check/registry.h"
#include "check/shrink.h"
#include "python/bindings/call.h"

namespace embsim::python {
namespace {

/// A problem, with the outputs that a user's kernel last gave for it and the verdict on them.
class HeldProblem {
 public:
  explicit HeldProblem(std::unique_ptr<Problem> problem, Value choices = {})
      : owned_{std::move(problem)}, problem_(owned_.problem.get()), choices_(std::move(choices)) {}
  /// Borrows a slice that is being tried.
  explicit HeldProblem(const Problem& borrowed) : problem_(&borrowed) {}

  /// Gives the choices of the problem's `Draw`.
  nb::object choices() const { return to_python(choices_); }

  nb::tuple inputs() const { return copies_of(problem_->case_inputs()); }

  /// Judges a kernel's outputs, which come by their paths.
  nb::dict judge(const nb::dict& given) {
    owned_.outputs.clear();
    for (const auto item : given) {
      const auto name = nb::cast<std::string>(item.first);
      const Array array(item.second);
      HostArray output(array.view);
      output.reshape(array.extents);
      owned_.outputs[name] = problem_->adopt(name, std::move(output));
    }
    without_gil([&] { verdict_ = problem_->judge(owned_.outputs); });
    nb::dict found;
    found["values"] = verdict_.values_compared;
    found["worst"] = verdict_.worst_error_over_bound;
    found["failure"] = verdict_.failure;
    found["is_misshapen"] = verdict_.misshapen;
    return found;
  }

  std::vector<std::string> blind_spots() const { return problem_->blind_spots(owned_.outputs); }
  std::vector<std::string> departures() const { return problem_->departures(owned_.outputs); }

  /// Gives a smaller problem for which `fails` is true, by parts or by `fine` ones, or None.
  nb::object shrunk(nb::handle fails, bool fine, int effort) const {
    const Fails tried = [&](const Slice& slice) {
      return nb::cast<bool>(fails(HeldProblem(*slice.problem)));
    };
    Verdict verdict = verdict_;
    verdict.worst_wrong = verdict.first_wrong;  // Of bags that grow, the first is the shortest.
    Slice slice =
        fine ? thin(*problem_, tried, effort) : shrink(*problem_, {}, verdict, tried, effort);
    return slice.problem ? nb::cast(HeldProblem(std::move(slice.problem))) : nb::none();
  }

  void write(nb::handle path, const nb::dict& outputs, const std::string& why) {
    judge(outputs);
    write_case(text_of(path, "folder"), owned_, why);
  }

 private:
  Slice owned_;
  const Problem* problem_;
  Value choices_;
  Verdict verdict_;
};

/// The package has checked that the lookups are consistent.
GivenLookups lookups_of(const Exchange& given) {
  GivenLookups lookups{
      given.get<Integers>("rows"),
      given.get<std::vector<int>>("dims"),
      given.get<std::vector<DType>>("dtypes"),
      given.get<std::vector<int>>("feature_table_map"),
      {.indices = given.copy<Row>("indices"), .offsets = given.copy<std::int64_t>("offsets")}};
  lookups.batch.shape = shape_of(given, std::ssize(lookups.batch.offsets));
  return lookups;
}

HeldProblem draw_problem(const nb::dict& arguments) {
  const Exchange given(arguments);
  Draw draw(given.get<std::uint64_t>("seed"), given.get<int>("round"));
  draw.op = given.get<std::string>("op");
  draw.supported = given["supports"];
  if (given.arguments().has("indices")) draw.given = lookups_of(given);
  std::unique_ptr<Problem> problem;
  without_gil([&] { problem = find_operator(draw.op).draw(draw); });
  return HeldProblem(std::move(problem), Value::of(draw.choices));
}

/// Reads the inputs of a case, which must be one of the operator `op`.
HeldProblem read_problem(std::string_view op, nb::handle path) {
  std::unique_ptr<Problem> problem = read_case(text_of(path, "case")).problem;
  if (problem->op() != op)
    throw Error("case", fmt::format("is one of {}, not of {}", problem->op(), op));
  return HeldProblem(std::move(problem));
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

nb::tuple copies_of(const CaseInputs& given) {
  nb::dict inputs;
  nb::list defaults;
  for (const CaseInput& input : given) {
    inputs[input.path.c_str()] = std::visit(
        [](const auto& value) {
          if constexpr (std::is_same_v<decltype(value), const HostArray&>) {
            return to_python(Array(value.view(), value.shape()));
          } else {
            return nb::cast(value);
          }
        },
        input.value);
    if (input.is_default) defaults.append(input.path);
  }
  return nb::make_tuple(inputs, defaults);
}

nb::object lend(const Problem& problem) { return nb::cast(HeldProblem(problem)); }

void bind_cases(nb::module_& module) {
  module.attr("awkward_rounds") = kAwkwardRounds;
  module.def("main_outputs", main_outputs);
  module.def("holds_floats", holds_floats);
  module.def("draw_problem", draw_problem);
  module.def("read_problem", read_problem);
  nb::class_<HeldProblem>(module, "Problem")
      .def("choices", &HeldProblem::choices)
      .def("inputs", &HeldProblem::inputs)
      .def("judge", &HeldProblem::judge)
      .def("blind_spots", &HeldProblem::blind_spots)
      .def("departures", &HeldProblem::departures)
      .def("shrunk", &HeldProblem::shrunk)
      .def("write", &HeldProblem::write);
}

}  // namespace embsim::python
