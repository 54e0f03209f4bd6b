#include "check/cases/case_file.h"

#include <algorithm>
#include <array>

#include "check/cases/case_readers.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/names.h"

namespace embsim {
namespace {

constexpr const char* kUnnamed = "file";

struct Operator {
  std::string_view name;
  std::unique_ptr<Problem> (*read)(const CaseValue& inputs, const Kernels& kernels);
};

template <PostprocOp kOp>
constexpr Operator kPostproc{
    kNames<PostprocOp>[static_cast<std::size_t>(kOp)],
    [](const CaseValue& inputs, const Kernels& /*kernels*/) { return read_postproc(kOp, inputs); }};

constexpr std::array kOperators{Operator{"tbe_forward", read_forward},
                                Operator{"tbe_forward_quantized", read_forward},
                                Operator{"tbe_backward", read_backward},
                                Operator{"kv_backward", read_key_value},
                                Operator{"bounds_check_indices", read_bounds},
                                Operator{"linearize_cache_indices", read_linearize},
                                Operator{"linearize_cache_indices_from_row_idx", read_row_idx},
                                Operator{"get_unique_indices", read_unique},
                                Operator{"cache_prefetch", read_prefetch},
                                Operator{"quantize_rows", read_quantize},
                                Operator{"pruned_lookup", read_pruned},
                                Operator{"block_bucketize", read_bucketize},
                                Operator{"mch_remap", read_mch},
                                Operator{"hash_remap", read_hash},
                                kPostproc<PostprocOp::permute_features>,
                                kPostproc<PostprocOp::truncate_bags>,
                                kPostproc<PostprocOp::hash_ids>,
                                kPostproc<PostprocOp::clamp_ids>,
                                kPostproc<PostprocOp::append_negatives>,
                                kPostproc<PostprocOp::weigh_positions>,
                                kPostproc<PostprocOp::deduplicate_bags>,
                                Operator{"expand_pooled", read_expansion}};

/// "tables", "gradients" and "state" have an entry for each table, which may be null. Each array in
/// them is an output.
Outputs read_outputs(const CaseValue& outputs, std::string_view op) {
  Outputs arrays;
  const auto add = [&](const CaseValue& array) {
    if (array.is_null()) return;
    const std::string name = array.place().substr(outputs.place().size() + 1);
    arrays[name] = holds_floats(op, name) ? array.floats({}) : array.all_integers();
  };
  for (const std::string& name : outputs.keys()) {
    if (name == "tables" || name == "gradients") {
      for (const CaseValue& table : outputs[name].items()) add(table);
    } else if (name == "state") {
      for (const CaseValue& state : outputs[name].items()) {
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
Kernels read_kernels(const CaseValue& outputs, std::string_view op) {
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

Case read_root(const CaseValue& root) {
  root.allow_keys({"op", "why", "inputs", "outputs"});
  std::vector<std::string_view> names;
  for (const Operator& op : kOperators) names.push_back(op.name);
  const Operator& op = kOperators[choose(root["op"].text(), names, "op")];

  Case result;
  if (const auto outputs = root.find("outputs")) result.kernels = read_kernels(*outputs, op.name);
  result.problem = op.read(root["inputs"], result.kernels);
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
  return op.starts_with("tbe_") || op == "expand_pooled" || output == "scale" || output == "bias" ||
         output == "weight" || output == "weights";
}

Case read_case(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return read_root(CaseValue::parse(text, path.parent_path()));
  } catch (const Error& error) {
    throw error.within(path.string());
  }
}

}  // namespace embsim
