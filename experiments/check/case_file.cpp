#include "experiments/check/case_file.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/files.h"
#include "core/names.h"
#include "core/preconditions.h"
#include "core/text.h"
#include "embsim/backends.h"
#include "experiments/check/case_value.h"
#include "reference/check/backward.h"
#include "reference/check/bounds_check.h"
#include "reference/check/cache_directory.h"
#include "reference/check/forward.h"
#include "reference/check/linearize.h"
#include "reference/check/unique.h"

namespace embsim {
namespace {

using Kernels = std::vector<KernelOutputs>;

constexpr const char* kUnnamed = "file";

/// Leaves the shape to the caller if it is variable.
TypedBatch read_batch(const CaseValue& inputs, std::int64_t features, bool variable) {
  TypedBatch batch;
  batch.indices = inputs["indices"].integers(1);
  batch.offsets = inputs["offsets"].integers(1);
  if (variable) return batch;

  const std::int64_t bags = batch.offsets.size() - 1;
  if (bags < 0 || bags % features != 0) {
    throw Error(inputs["offsets"].place(),
                formatted("has {}, which does not suit {}", counted(bags + 1, "element"),
                          counted(features, "feature")),
                "it needs one for each feature and sample, and one more");
  }
  batch.shape = BatchShape::fixed(static_cast<int>(features), bags / features);
  return batch;
}

/// Widens it if need be.
HostArray read_fp32(const CaseValue& value, std::optional<std::size_t> dimensions) {
  HostArray array = value.floats(dimensions);
  if (array.dtype() == DType::fp32) return array;
  HostArray widened(DType::fp32, array.shape());
  for (std::int64_t i = 0; i < array.size(); ++i) widened.set_number(i, array.number(i));
  return widened;
}

ForwardInputs read_lookup(const CaseValue& inputs) {
  ForwardInputs forward;
  forward.pooling = parse_name<Pooling>(inputs["pooling"].text(), inputs["pooling"].place());
  std::int64_t features = 0;
  for (const CaseValue& table : inputs["tables"].items()) {
    forward.tables->add(std::to_string(features++), table.floats(2));
  }
  if (features == 0) throw inputs["tables"].error("is empty");
  if (const auto map = inputs.find("feature_table_map")) {
    for (const std::int64_t table : map->integers(1).integers()) {
      if (!in_range(table, features)) throw map->error(formatted("{} names no table", table));
      forward.feature_table_map.push_back(static_cast<int>(table));
    }
    features = std::ssize(forward.feature_table_map);
    if (features == 0) throw map->error("is empty");
  }

  const auto sizes = inputs.find("batch_size_per_feature_per_rank");
  forward.batch = read_batch(inputs, features, sizes.has_value());
  if (sizes) forward.batch.shape = BatchShape::variable(sizes->integer_rows());
  if (const auto given = inputs.find("per_sample_weights")) {
    const HostArray weights = read_fp32(*given, 1);
    forward.batch.per_sample_weights.assign(weights.as<float>().begin(), weights.as<float>().end());
    if (std::ssize(forward.batch.per_sample_weights) != forward.batch.indices.size()) {
      throw given->error("needs one for each index");
    }
  }
  return forward;
}

std::unique_ptr<Problem> read_forward(const CaseValue& inputs, const Kernels& kernels) {
  inputs.allow_keys({"tables", "indices", "offsets", "pooling", "feature_table_map",
                     "per_sample_weights", "batch_size_per_feature_per_rank", "output_dtype"});
  ForwardInputs forward = read_lookup(inputs);
  std::set<DType> written;
  for (const KernelOutputs& kernel : kernels) {
    for (const auto& [name, output] : kernel.outputs) written.insert(output.dtype());
  }
  if (const auto dtype = inputs.find("output_dtype")) {
    forward.output_dtype = parse_float_dtype(dtype->text(), dtype->place());
    for (const DType other : written) {
      if (other == DType::fp32 || other == forward.output_dtype) continue;
      throw Error(dtype->place(),
                  formatted("is {}, but an output is {}", dtype->text(), name_of(other)),
                  "make them agree, or leave it out");
    }
  } else if (written.size() == 1) {
    forward.output_dtype = *written.begin();
  }
  return std::make_unique<ForwardProblem>(std::move(forward));
}

Optimizer read_optimizer(const CaseValue& value) {
  value.allow_keys({"name", "learning_rate", "eps", "beta1", "beta2", "eta", "momentum",
                    "weight_decay", "weight_decay_mode", "max_norm", "max_gradient",
                    "stochastic_rounding"});
  Optimizer optimizer{.type =
                          parse_name<OptimizerType>(value["name"].text(), value["name"].place())};
  for (const auto& [key, setting] : kOptimizerSettings) {
    if (const auto given = value.find(key)) optimizer.*setting = given->number();
  }
  if (const auto mode = value.find("weight_decay_mode")) {
    optimizer.weight_decay_mode = parse_name<WeightDecayMode>(mode->text(), mode->place());
  }
  if (const auto given = value.find("stochastic_rounding"))
    optimizer.stochastic_rounding = given->boolean();
  return optimizer;
}

std::unique_ptr<Problem> read_backward(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"tables", "indices", "offsets", "pooling", "feature_table_map",
                     "per_sample_weights", "batch_size_per_feature_per_rank", "grad_output",
                     "optimizer", "state", "step"});
  BackwardInputs backward{read_lookup(inputs), inputs["grad_output"].floats({}),
                          read_optimizer(inputs["optimizer"])};
  if (const auto step = inputs.find("step")) backward.step = step->integer();
  if (const auto state = inputs.find("state")) {
    for (const CaseValue& of_table : state->items()) {
      if (!backward.state) backward.state = std::make_shared<std::vector<TableState>>();
      of_table.allow_keys({"momentum1", "momentum2"});
      auto& [first, second] = backward.state->emplace_back();
      if (const auto given = of_table.find("momentum1")) first = read_fp32(*given, {});
      if (const auto given = of_table.find("momentum2")) second = read_fp32(*given, {});
    }
  }
  return std::make_unique<BackwardProblem>(std::move(backward));
}

BatchShape shape_from_b_offsets(const CaseValue& value) {
  const std::vector<std::int64_t> starts = value.integers(1).integers();
  if (starts.size() < 2 || starts.front() != 0 || !std::is_sorted(starts.begin(), starts.end())) {
    throw value.error("must rise from 0, with an entry for each feature and one more");
  }
  std::vector<std::vector<std::int64_t>> sizes;
  for (std::size_t f = 1; f < starts.size(); ++f) sizes.push_back({starts[f] - starts[f - 1]});
  return BatchShape::variable(sizes);
}

/// A batch whose shape, if it is variable, is given by "B_offsets".
TypedBatch read_batch_with_b_offsets(const CaseValue& inputs, std::int64_t features) {
  const auto b_offsets = inputs.find("B_offsets");
  TypedBatch batch = read_batch(inputs, features, b_offsets.has_value());
  if (b_offsets) batch.shape = shape_from_b_offsets(*b_offsets);
  return batch;
}

std::unique_ptr<Problem> read_bounds(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"rows_per_table", "indices", "offsets", "bounds_check_mode", "B_offsets"});
  const std::vector<std::int64_t> rows = inputs["rows_per_table"].integers(1).integers();
  if (rows.empty()) throw inputs["rows_per_table"].error("is empty");
  const CaseValue mode = inputs["bounds_check_mode"];
  return std::make_unique<BoundsProblem>(rows, read_batch_with_b_offsets(inputs, std::ssize(rows)),
                                         parse_name<BoundsCheckMode>(mode.text(), mode.place()));
}

std::unique_ptr<Problem> read_linearize(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys(
      {"cache_hash_size_cumsum", "indices", "offsets", "B_offsets", "indices_base_offset"});
  const CacheSpace space(inputs["cache_hash_size_cumsum"].integers(1).integers());
  const auto base = inputs.find("indices_base_offset");
  return std::make_unique<LinearizeProblem>(
      space, read_batch_with_b_offsets(inputs, space.features()), base ? base->integer() : 0);
}

std::unique_ptr<Problem> read_row_idx(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"cache_hash_size_cumsum", "update_table_indices", "update_row_indices"});
  return std::make_unique<RowIdxProblem>(
      CacheSpace(inputs["cache_hash_size_cumsum"].integers(1).integers()),
      inputs["update_table_indices"].integers(1), inputs["update_row_indices"].integers(1));
}

std::unique_ptr<Problem> read_unique(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"linear_indices", "max_indices"});
  return std::make_unique<UniqueProblem>(inputs["linear_indices"].integers(1).integers(),
                                         inputs["max_indices"].integer());
}

std::unique_ptr<Problem> read_prefetch(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"policy", "cache_sets", "total_cache_hash_size", "batches", "prefetch_depth",
                     "num_passes", "min_splitable_pass_size"});
  CacheConfig config{inputs["cache_sets"].integer(), inputs["total_cache_hash_size"].integer(),
                     parse_name<CacheAlgorithm>(inputs["policy"].text(), inputs["policy"].place())};
  std::int64_t depth = 0;
  for (const auto& [key, setting] :
       {std::pair("prefetch_depth", &depth),
        {"num_passes", &config.multipass.num_passes},
        {"min_splitable_pass_size", &config.multipass.min_splitable_pass_size}}) {
    if (const auto given = inputs.find(key)) *setting = given->integer();
  }
  require_prefetch_depth(depth, "inputs.prefetch_depth");
  config.locking = depth > 0;
  return std::make_unique<PrefetchProblem>(
      std::make_shared<CheckDirectories>(config, static_cast<int>(depth)),
      inputs["batches"].integer_rows());
}

struct Operator {
  std::string_view name;
  bool writes_floats;
  std::unique_ptr<Problem> (*read)(const CaseValue& inputs, const Kernels& kernels);
};

constexpr std::array kOperators{
    Operator{"tbe_forward", true, read_forward},
    Operator{"tbe_backward", true, read_backward},
    Operator{"bounds_check_indices", false, read_bounds},
    Operator{"linearize_cache_indices", false, read_linearize},
    Operator{"linearize_cache_indices_from_row_idx", false, read_row_idx},
    Operator{"get_unique_indices", false, read_unique},
    Operator{"cache_prefetch", false, read_prefetch}};

/// "tables", "gradients" and "state" have an entry for each table, which may be null. Each array in
/// them is an output.
Outputs read_outputs(const CaseValue& outputs, bool floats) {
  Outputs arrays;
  const auto add = [&](const CaseValue& array) {
    if (array.is_null()) return;
    const std::string name = array.place().substr(outputs.place().size() + 1);
    arrays[name] = floats ? array.floats({}) : array.all_integers();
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
Kernels read_kernels(const CaseValue& outputs, bool floats) {
  const std::vector<std::string> names = outputs.keys();
  Kernels kernels;
  const auto is_kernel = [&](const std::string& name) { return outputs[name].is_object(); };
  if (std::none_of(names.begin(), names.end(), is_kernel)) {
    if (!names.empty()) kernels.push_back({kUnnamed, read_outputs(outputs, floats)});
    return kernels;
  }
  for (const std::string& name : names) {
    if (!is_kernel(name)) {
      throw Error(outputs[name].place(), "stands beside named kernels, but is not one",
                  "put each kernel's outputs in an object under its name");
    }
    for (const BackendStatus& backend : list_backends()) {
      if (backend.name != name) continue;
      throw Error(outputs[name].place(), "has the name of a backend", "give the kernel another");
    }
    kernels.push_back({printable(name), read_outputs(outputs[name], floats)});
  }
  return kernels;
}

Case read_root(const CaseValue& root) {
  root.allow_keys({"op", "why", "inputs", "outputs"});
  std::vector<std::string_view> names;
  for (const Operator& op : kOperators) names.push_back(op.name);
  const Operator& op = kOperators[choose(root["op"].text(), names, "op")];

  Case result;
  if (const auto outputs = root.find("outputs"))
    result.kernels = read_kernels(*outputs, op.writes_floats);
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

Case read_case(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return read_root(CaseValue::parse(text, path.parent_path()));
  } catch (const Error& error) {
    throw error.within(path.string());
  }
}

}  // namespace embsim
