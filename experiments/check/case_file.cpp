#include "experiments/check/case_file.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/files.h"
#include "core/names.h"
#include "core/text.h"
#include "experiments/check/case_value.h"
#include "reference/check/backward.h"
#include "reference/check/cache_directory.h"
#include "reference/check/forward.h"
#include "reference/check/linearize.h"
#include "reference/check/unique.h"

namespace embsim {
namespace {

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

std::vector<float> read_floats(const CaseValue& value, std::optional<std::size_t> dimensions) {
  const HostArray array = value.floats(dimensions);
  std::vector<float> floats(array.size());
  for (std::int64_t i = 0; i < array.size(); ++i) floats[i] = array.number(i);
  return floats;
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
    forward.batch.per_sample_weights = read_floats(*given, 1);
    if (std::ssize(forward.batch.per_sample_weights) != forward.batch.indices.size()) {
      throw given->error("needs one for each index");
    }
  }
  return forward;
}

std::unique_ptr<Problem> read_forward(const CaseValue& inputs, const Outputs& outputs) {
  inputs.allow_keys({"tables", "indices", "offsets", "pooling", "feature_table_map",
                     "per_sample_weights", "batch_size_per_feature_per_rank", "output_dtype"});
  ForwardInputs forward = read_lookup(inputs);
  if (const auto dtype = inputs.find("output_dtype")) {
    forward.output_dtype = parse_float_dtype(dtype->text(), dtype->place());
  } else if (outputs.contains("output")) {
    forward.output_dtype = outputs.at("output").dtype();
  }
  return std::make_unique<ForwardProblem>(std::move(forward));
}

Optimizer read_optimizer(const CaseValue& value) {
  value.allow_keys({"name", "learning_rate", "eps", "beta1", "beta2", "eta", "momentum",
                    "weight_decay", "weight_decay_mode", "max_norm", "max_gradient",
                    "stochastic_rounding"});
  Optimizer optimizer{.type =
                          parse_name<OptimizerType>(value["name"].text(), value["name"].place())};
  for (const auto& [key, setting] : {std::pair("learning_rate", &Optimizer::learning_rate),
                                     {"eps", &Optimizer::eps},
                                     {"beta1", &Optimizer::beta1},
                                     {"beta2", &Optimizer::beta2},
                                     {"eta", &Optimizer::eta},
                                     {"momentum", &Optimizer::momentum},
                                     {"weight_decay", &Optimizer::weight_decay},
                                     {"max_norm", &Optimizer::max_norm},
                                     {"max_gradient", &Optimizer::max_gradient}}) {
    if (const auto given = value.find(key)) optimizer.*setting = given->number();
  }
  if (const auto mode = value.find("weight_decay_mode")) {
    optimizer.weight_decay_mode = parse_name<WeightDecayMode>(mode->text(), mode->place());
  }
  if (const auto given = value.find("stochastic_rounding"))
    optimizer.stochastic_rounding = given->boolean();
  return optimizer;
}

std::unique_ptr<Problem> read_backward(const CaseValue& inputs, const Outputs& /*outputs*/) {
  inputs.allow_keys({"tables", "indices", "offsets", "pooling", "feature_table_map",
                     "per_sample_weights", "batch_size_per_feature_per_rank", "grad_output",
                     "optimizer", "state", "step"});
  BackwardInputs backward{read_lookup(inputs), inputs["grad_output"].floats({}),
                          read_optimizer(inputs["optimizer"])};
  if (const auto step = inputs.find("step")) backward.step = step->integer();
  if (const auto state = inputs.find("state")) {
    for (const CaseValue& of_table : state->items()) {
      of_table.allow_keys({"momentum1", "momentum2"});
      auto& [first, second] = backward.state.emplace_back();
      if (const auto given = of_table.find("momentum1")) first = read_floats(*given, {});
      if (const auto given = of_table.find("momentum2")) second = read_floats(*given, {});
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

std::unique_ptr<Problem> read_linearize(const CaseValue& inputs, const Outputs& /*outputs*/) {
  inputs.allow_keys(
      {"cache_hash_size_cumsum", "indices", "offsets", "B_offsets", "indices_base_offset"});
  CacheSpace space(inputs["cache_hash_size_cumsum"].integers(1).integers());
  const auto b_offsets = inputs.find("B_offsets");
  const auto base = inputs.find("indices_base_offset");
  TypedBatch batch = read_batch(inputs, space.features(), b_offsets.has_value());
  if (b_offsets) batch.shape = shape_from_b_offsets(*b_offsets);
  return std::make_unique<LinearizeProblem>(std::move(space), std::move(batch),
                                            base ? base->integer() : 0);
}

std::unique_ptr<Problem> read_unique(const CaseValue& inputs, const Outputs& /*outputs*/) {
  inputs.allow_keys({"linear_indices", "max_indices"});
  return std::make_unique<UniqueProblem>(inputs["linear_indices"].integers(1).integers(),
                                         inputs["max_indices"].integer());
}

std::unique_ptr<Problem> read_prefetch(const CaseValue& inputs, const Outputs& /*outputs*/) {
  inputs.allow_keys({"policy", "cache_sets", "total_cache_hash_size", "batches"});
  const CacheGeometry geometry{
      inputs["cache_sets"].integer(), inputs["total_cache_hash_size"].integer(),
      parse_name<CacheAlgorithm>(inputs["policy"].text(), inputs["policy"].place())};
  return std::make_unique<PrefetchProblem>(std::make_shared<CheckDirectories>(geometry),
                                           inputs["batches"].integer_rows());
}

struct Operator {
  std::string_view name;
  bool writes_floats;
  std::unique_ptr<Problem> (*read)(const CaseValue& inputs, const Outputs& outputs);
};

constexpr std::array kOperators{Operator{"tbe_forward", true, read_forward},
                                Operator{"tbe_backward", true, read_backward},
                                Operator{"linearize_cache_indices", false, read_linearize},
                                Operator{"get_unique_indices", false, read_unique},
                                Operator{"cache_prefetch", false, read_prefetch}};

/// "tables" and "state" have an entry for each table, and each array in them is an output.
Outputs read_outputs(const CaseValue& outputs, bool floats) {
  Outputs arrays;
  const auto add = [&](const CaseValue& array) {
    const std::string name = array.place().substr(outputs.place().size() + 1);
    arrays[name] = floats ? array.floats({}) : array.all_integers();
  };
  for (const std::string& name : outputs.keys()) {
    if (name == "tables") {
      for (const CaseValue& table : outputs[name].items()) add(table);
    } else if (name == "state") {
      for (const CaseValue& state : outputs[name].items()) {
        for (const std::string& key : state.keys()) add(state[key]);
      }
    } else {
      add(outputs[name]);
    }
  }
  return arrays;
}

Case read_root(const CaseValue& root) {
  root.allow_keys({"op", "why", "inputs", "outputs"});
  std::vector<std::string_view> names;
  for (const Operator& op : kOperators) names.push_back(op.name);
  const Operator& op = kOperators[choose(root["op"].text(), names, "op")];

  Case result;
  if (const auto outputs = root.find("outputs"))
    result.outputs = read_outputs(*outputs, op.writes_floats);
  result.problem = op.read(root["inputs"], result.outputs);
  for (auto& [name, output] : result.outputs) {
    result.problem->expected(name);  // Refuses a name that the operator does not have.
    output = result.problem->adopt(name, std::move(output));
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
