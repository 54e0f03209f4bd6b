#include "check/cases/case_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "check/cases/case_arrays.h"
#include "check/registry.h"
#include "traces/npy.h"

namespace embsim {
namespace {

constexpr const char* kUnnamed = "file";
/// A longer array is written as a .npy file.
constexpr std::int64_t kMostInline = 2048;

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

Json json_of(float value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const Json shortest = Json::parse(fmt::format("{}", value));
  return shortest.get<float>() == value ? shortest : Json(value);
}

/// "state[0].momentum1" as "state/0/momentum1", with any separator.
std::string with_separator(std::string name, char separator) {
  std::erase(name, ']');
  std::ranges::replace(name, '[', separator);
  std::ranges::replace(name, '.', separator);
  return name;
}

/// The array `name` of the case at `path` as nested lists or, if those cannot hold it, as the name
/// of a .npy file, which is written. The array has one or two dimensions.
Json stored(const HostArray& array, const std::string& name, const std::filesystem::path& path) {
  const bool is_flat = array.shape().size() == 1;
  if ((array.dtype() != DType::fp32 && array.dtype() != DType::int64) ||
      array.size() > kMostInline || (array.size() == 0 && !is_flat)) {
    std::string file = fmt::format("{}.{}.npy", path.stem().string(), with_separator(name, '-'));
    PendingFile(path.parent_path() / file, {"an array of this case"},
                /*overwrite=*/std::filesystem::exists(path))
        .commit(to_npy(array));
    return file;
  }
  Json values = Json::array();
  for (std::int64_t i = 0; i < array.size(); ++i) {
    Json& list = is_flat ? values : values[i / array.shape()[1]];
    list.push_back(is_float(array.dtype()) ? json_of(array.number(i)) : Json(array.integer(i)));
  }
  return values;
}

/// JSON in which the members of the outer `levels` of objects each start a line.
std::string laid_out(const Json& value, int levels, const std::string& indent = "") {
  if (levels == 0 || !value.is_object())
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::vector<std::string> lines;
  for (const auto& [key, member] : value.items())
    lines.push_back(
        fmt::format("{}  \"{}\": {}", indent, key, laid_out(member, levels - 1, indent + "  ")));
  return fmt::format("{{\n{}\n{}}}", joined(lines, ",\n"), indent);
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

OutputKind shrunk_case_kind() {
  return {"a case that embsim shrank", [](const std::filesystem::path& path) {
            return read_start(path, 100).find(",\n  \"why\": \"Shrunk from ") != std::string::npos;
          }};
}

void write_case(const std::filesystem::path& path, const Slice& slice, const std::string& why) {
  std::error_code problem;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), problem);
  if (problem) throw Error(path.parent_path().string(), problem.message());

  require_replaceable(path, shrunk_case_kind());  // Before its arrays are written.
  Json root{{"op", slice.problem->op()}, {"why", why}};
  const auto set = [&]<class Item>(const std::string& name, const Item& value) {
    Json& slot = root[Json::json_pointer("/" + with_separator(name, '/'))];
    if constexpr (std::same_as<Item, HostArray>) {
      slot = stored(value, name, path);
    } else if constexpr (std::same_as<Item, float>) {
      slot = json_of(value);
    } else {
      slot = value;
    }
  };
  for (const CaseInput& input : slice.problem->case_inputs()) {
    if (input.is_default) continue;
    std::visit([&](const auto& value) { set("inputs." + input.path, value); }, input.value);
  }
  for (const auto& [name, output] : slice.outputs) set("outputs." + name, output);
  PendingFile(path, shrunk_case_kind()).commit(laid_out(root, 2) + "\n");
}

}  // namespace embsim
