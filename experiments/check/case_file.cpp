#include "experiments/check/case_file.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/files.h"
#include "core/names.h"
#include "core/text.h"
#include "experiments/check/case_value.h"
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

std::unique_ptr<Problem> read_forward(const CaseValue& inputs, const Outputs& outputs) {
  inputs.allow_keys({"tables", "indices", "offsets", "pooling", "feature_table_map",
                     "per_sample_weights", "batch_size_per_feature_per_rank", "output_dtype"});
  ForwardInputs forward;
  forward.pooling = parse_name<Pooling>(inputs["pooling"].text(), inputs["pooling"].place());
  if (const auto dtype = inputs.find("output_dtype")) {
    forward.output_dtype = parse_float_dtype(dtype->text(), dtype->place());
  } else if (outputs.contains("output")) {
    forward.output_dtype = outputs.at("output").dtype();
  }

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
    const HostArray weights = given->floats(1);
    if (weights.size() != forward.batch.indices.size())
      throw given->error("needs one for each index");
    for (std::int64_t i = 0; i < weights.size(); ++i) {
      forward.batch.per_sample_weights.push_back(weights.number(i));
    }
  }
  return std::make_unique<ForwardProblem>(std::move(forward));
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
                                Operator{"linearize_cache_indices", false, read_linearize},
                                Operator{"get_unique_indices", false, read_unique},
                                Operator{"cache_prefetch", false, read_prefetch}};

Case read_root(const CaseValue& root) {
  root.allow_keys({"op", "why", "inputs", "outputs"});
  std::vector<std::string_view> names;
  for (const Operator& op : kOperators) names.push_back(op.name);
  const Operator& op = kOperators[choose(root["op"].text(), names, "op")];

  Case result;
  if (const auto outputs = root.find("outputs")) {
    for (const std::string& name : outputs->keys()) {
      const CaseValue output = (*outputs)[name];
      result.outputs[name] = op.writes_floats ? output.floats({}) : output.all_integers();
    }
  }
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
