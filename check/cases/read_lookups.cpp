#include <algorithm>
#include <set>

#include "check/cases/case_readers.h"
#include "check/ops/backward.h"
#include "check/ops/forward.h"
#include "check/ops/key_value.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

void add_table(const CaseValue& table, CheckTables& tables) {
  const std::string name = std::to_string(tables.size());
  if (!table.is_object()) return tables.add(name, table.floats(2));

  table.allow_keys({"bytes", "dim", "bits", "layout", "row_alignment"});
  const TableView like{{}, table["dim"].as<int>(), read_format(table, RowLayout::tbe)};
  require_count(like.dim, kMaxDim, table["dim"].place());
  const CaseValue given = table["bytes"];
  HostArray bytes = given.integers(2);
  const std::vector<std::int64_t> shape = bytes.shape();
  if (shape[1] != like.format.row_bytes(like.dim))
    throw given.error(fmt::format("has rows of {}, but this width and format take {}",
                                  pluralize(shape[1], "byte"), like.format.row_bytes(like.dim)));
  if (bytes.dtype() != DType::uint8) {
    const std::vector<std::int64_t> values = bytes.integers();
    if (!std::ranges::all_of(values, [](std::int64_t value) { return in_range(value, 256); }))
      throw given.error("has a value outside 0 to 255");
    bytes = converted(values, DType::uint8);
    bytes.reshape(shape);
  }
  tables.add(name, std::move(bytes), like);
}

void read_bags(const CaseValue& inputs, std::int64_t features, TypedBatch& batch) {
  const auto sizes = inputs.find("batch_size_per_feature_per_rank");
  batch = read_batch(inputs, features, sizes.has_value());
  if (sizes) batch.shape = BatchShape::variable(sizes->integer_rows());
  read_weights(inputs, "per_sample_weights", batch);
}

ForwardInputs read_lookup(const CaseValue& inputs) {
  ForwardInputs forward;
  forward.pooling = inputs["pooling"].as<Pooling>();
  for (const CaseValue& table : inputs["tables"].items()) add_table(table, *forward.tables);
  std::int64_t features = forward.tables->size();
  if (features == 0) throw inputs["tables"].error("is empty");
  if (const auto map = inputs.find("feature_table_map")) {
    for (const std::int64_t table : map->integers(1).integers()) {
      if (!in_range(table, features)) throw map->error(fmt::format("{} names no table", table));
      forward.feature_table_map.push_back(static_cast<int>(table));
    }
    features = std::ssize(forward.feature_table_map);
    if (features == 0) throw map->error("is empty");
  }

  read_bags(inputs, features, forward.batch);
  return forward;
}

Optimizer read_optimizer(const CaseValue& value) {
  value.allow_keys({"name", "learning_rate", "eps", "beta1", "beta2", "eta", "momentum",
                    "weight_decay", "weight_decay_mode", "max_norm", "max_gradient",
                    "stochastic_rounding"});
  Optimizer optimizer{.type = value["name"].as<OptimizerType>()};
  for (const auto& [key, setting] : kOptimizerSettings) {
    if (const auto given = value.find(key)) optimizer.*setting = given->number();
  }
  value.optional("weight_decay_mode", optimizer.weight_decay_mode);
  value.optional("stochastic_rounding", optimizer.stochastic_rounding);
  return optimizer;
}

}  // namespace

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
                  fmt::format("is {}, but an output is {}", dtype->text(), name_of(other)),
                  "make them agree, or leave it out");
    }
  } else if (written.size() == 1) {
    forward.output_dtype = *written.begin();
  }
  return std::make_unique<ForwardProblem>(std::move(forward));
}

std::unique_ptr<Problem> read_backward(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"tables", "indices", "offsets", "pooling", "feature_table_map",
                     "per_sample_weights", "batch_size_per_feature_per_rank", "grad_output",
                     "optimizer", "state", "step"});
  BackwardInputs backward{read_lookup(inputs), inputs["grad_output"].floats({}),
                          read_optimizer(inputs["optimizer"])};
  if (backward.lookup.tables->any_quantized())
    throw inputs["tables"].error("holds a quantised table, which cannot be trained");
  inputs.optional("step", backward.step);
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

std::unique_ptr<Problem> read_key_value(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"dim", "dtype", "indices", "offsets", "pooling", "per_sample_weights",
                     "batch_size_per_feature_per_rank", "grad_output", "optimizer", "cache_sets"});
  KeyValueInputs step{.dim = inputs["dim"].as<int>(),
                      .pooling = inputs["pooling"].as<Pooling>(),
                      .grad_output = inputs["grad_output"].floats({}),
                      .optimizer = read_optimizer(inputs["optimizer"])};
  if (const auto dtype = inputs.find("dtype"))
    step.dtype = parse_float_dtype(dtype->text(), dtype->place());
  inputs.optional("cache_sets", step.cache_sets);
  read_bags(inputs, 1, step.batch);
  return std::make_unique<KeyValueProblem>(std::move(step));
}

}  // namespace embsim
