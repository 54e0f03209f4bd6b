#include "check/cases/case_file.h"

#include <algorithm>
#include <array>

#include "check/cases/case_arrays.h"
#include "check/registry.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/names.h"

namespace embsim {
namespace {

constexpr const char* kUnnamed = "file";

using Kernels = std::vector<KernelOutputs>;

/// "tables", "gradients" and "state" have an entry for each table, which may be null. Each array in
/// them is an output.
Outputs read_outputs(const Value& outputs, std::string_view op) {
  Outputs arrays;
  const auto add = [&](const Value& array) {
    if (array.is_null()) return;
    const std::string name = array.place().substr(outputs.place().size() + 1);
    arrays[name] = holds_floats(op, name) ? read_floats(array, {}) : read_all_integers(array);
  };
  for (const std::string& name : outputs.keys()) {
    if (name == "tables" || name == "gradients") {
      for (const Value& table : outputs[name].items()) add(table);
    } else if (name == "state") {
      for (const Value& state : outputs[name].items()) {
        if (state.is_null()) continue;
        for (const std::string& key : state.keys()) add(state[key]);
      }
    } else {
      add(outputs[name]);
    }
  }
  return arrays;
}

/// No output is an object, so an object holds the outputs of a kernel of that name.
Kernels read_kernels(const Value& outputs, std::string_view op) {
  const std::vector<std::string> names = outputs.keys();
  Kernels kernels;
  const auto is_kernel = [&](const std::string& name) { return outputs[name].is_object(); };
  if (std::none_of(names.begin(), names.end(), is_kernel)) {
    if (!names.empty()) kernels.push_back({kUnnamed, read_outputs(outputs, op)});
    return kernels;
  }
  for (const std::string& name : names) {
    if (!is_kernel(name)) {
      throw Error(outputs[name].place(), "stands beside named kernels, but is not one",
                  "put each kernel's outputs in an object under its name");
    }
    kernels.push_back({printable(name), read_outputs(outputs[name], op)});
  }
  return kernels;
}

Case read_root(const Value& root) {
  root.allow_keys({"op", "why", "inputs", "outputs"});
  const std::string op = root["op"].text();
  const CheckedOperator& checked = find_operator(op);
  Case result;
  if (const auto outputs = root.find("outputs")) result.kernels = read_kernels(*outputs, op);
  result.problem = checked.read({op, root["inputs"], result.kernels});
  for (auto& [kernel, outputs] : result.kernels) {
    const std::string place = kernel == kUnnamed ? "outputs" : "outputs." + kernel;
    if (outputs.empty()) throw Error(place, "holds no array", "add one, or leave it out");
    try {
      for (auto& [name, output] : outputs) output = result.problem->adopt(name, std::move(output));
    } catch (const Error& error) {
      throw error.within(place);
    }
  }
  return result;
}

}  // namespace

bool holds_floats(std::string_view op, std::string_view output) {
  return find_operator(op).only_floats || output == "scale" || output == "bias" ||
         output == "weight" || output == "weights";
}

Case read_case(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return read_root(parse_case(text, path.parent_path()));
  } catch (const Error& error) {
    throw error.within(path.string());
  }
}

}  // namespace embsim
