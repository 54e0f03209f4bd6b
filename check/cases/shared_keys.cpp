#include <algorithm>

#include "check/cases/shared_keys.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

namespace embsim {
namespace {

BatchShape shape_from_b_offsets(const Value& value) {
  const std::vector<std::int64_t> starts = read_integers(value, 1).integers();
  if (starts.size() < 2 || starts.front() != 0 || !std::is_sorted(starts.begin(), starts.end())) {
    throw value.error("must rise from 0, with an entry for each feature and one more");
  }
  std::vector<std::vector<std::int64_t>> sizes;
  for (std::size_t f = 1; f < starts.size(); ++f) sizes.push_back({starts[f] - starts[f - 1]});
  return BatchShape::variable(sizes);
}

BatchShape fixed_shape(const Value& array, std::int64_t size, std::int64_t extra,
                       std::int64_t features) {
  const std::int64_t bags = size - extra;
  if (bags >= 0 && bags % features == 0)
    return BatchShape::fixed(static_cast<int>(features), bags / features);
  throw Error(array.place(),
              fmt::format("has {}, which does not suit {}", pluralize(size, "element"),
                          pluralize(features, "feature")),
              fmt::format("it needs one for each feature and sample{}",
                          extra == 0 ? "" : ", and one more"));
}

void add_table(const Value& table, CheckTables& tables) {
  const std::string name = std::to_string(tables.size());
  if (!table.is_object()) return tables.add(name, read_floats(table, 2));

  table.allow_keys({"bytes", "dim", "bits", "layout", "row_alignment"});
  const TableView like{{}, table["dim"].as<int>(), read_format(table, RowLayout::tbe)};
  require_count(like.dim, kMaxDim, table["dim"].place());
  const Value given = table["bytes"];
  HostArray bytes = read_integers(given, 2);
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

}  // namespace

TypedBatch read_batch(const Value& inputs, std::int64_t features, bool variable) {
  TypedBatch batch;
  batch.indices = read_integers(inputs["indices"], 1);
  batch.offsets = read_integers(inputs["offsets"], 1);
  if (!variable) batch.shape = fixed_shape(inputs["offsets"], batch.offsets.size(), 1, features);
  return batch;
}

TypedBatch read_batch_with_b_offsets(const Value& inputs, std::int64_t features) {
  const auto b_offsets = inputs.find("B_offsets");
  TypedBatch batch = read_batch(inputs, features, b_offsets.has_value());
  if (b_offsets) batch.shape = shape_from_b_offsets(*b_offsets);
  return batch;
}

TypedBatch read_batch_of_lengths(const Value& inputs, std::int64_t features) {
  TypedBatch batch;
  batch.indices = read_integers(inputs["indices"], 1);
  const Value given = inputs["lengths"];
  const HostArray lengths = read_integers(given, 1);
  std::vector<std::int64_t> offsets{0};
  for (const std::int64_t length : lengths.integers()) {
    if (!in_range(length, batch.indices.size() + 1))
      throw given.error(fmt::format("has a length of {}", length));
    offsets.push_back(offsets.back() + length);
  }
  if (offsets.back() != batch.indices.size())
    throw given.error(fmt::format("add up to {}, but there are {} indices", offsets.back(),
                                  batch.indices.size()));
  batch.offsets = converted(offsets, lengths.dtype());
  const auto b_offsets = inputs.find("B_offsets");
  batch.shape = b_offsets ? shape_from_b_offsets(*b_offsets)
                          : fixed_shape(given, lengths.size(), 0, features);
  require_size(lengths.size(), batch.shape.bags(), given.place());
  return batch;
}

void read_weights(const Value& inputs, const char* key, TypedBatch& batch) {
  const auto given = inputs.find(key);
  if (!given) return;
  const HostArray weights = read_fp32(*given, 1);
  if (weights.size() != batch.indices.size()) throw given->error("needs one for each index");
  batch.per_sample_weights.assign(weights.as<float>().begin(), weights.as<float>().end());
}

HostArray read_fp32(const Value& value, std::optional<std::size_t> dimensions) {
  HostArray array = read_floats(value, dimensions);
  if (array.dtype() == DType::fp32) return array;
  HostArray widened(DType::fp32, array.shape());
  for (std::int64_t i = 0; i < array.size(); ++i) widened.set_number(i, array.number(i));
  return widened;
}

RowFormat read_format(const Value& object, RowLayout usual) {
  RowFormat format{object["bits"].as<int>(), usual};
  object.read_key("layout", format.layout);
  object.read_key("row_alignment", format.row_alignment);
  try {
    require_row_format(format);
  } catch (const Error& error) {
    throw error.within(object.place());
  }
  return format;
}

void read_bags(const Value& inputs, std::int64_t features, TypedBatch& batch) {
  const auto sizes = inputs.find("batch_size_per_feature_per_rank");
  batch = read_batch(inputs, features, sizes.has_value());
  if (sizes) batch.shape = BatchShape::variable(read_integer_rows(*sizes));
  read_weights(inputs, "per_sample_weights", batch);
}

ForwardInputs read_lookup(const Value& inputs) {
  ForwardInputs forward;
  forward.pooling = inputs["pooling"].as<Pooling>();
  for (const Value& table : inputs["tables"].items()) add_table(table, *forward.tables);
  std::int64_t features = forward.tables->size();
  if (features == 0) throw inputs["tables"].error("is empty");
  if (const auto map = inputs.find("feature_table_map")) {
    for (const std::int64_t table : read_integers(*map, 1).integers()) {
      if (!in_range(table, features)) throw map->error(fmt::format("{} names no table", table));
      forward.feature_table_map.push_back(static_cast<int>(table));
    }
    features = std::ssize(forward.feature_table_map);
    if (features == 0) throw map->error("is empty");
  }

  read_bags(inputs, features, forward.batch);
  return forward;
}

Optimizer read_optimizer(const Value& value) {
  Optimizer optimizer{.type = value["name"].as<OptimizerType>()};
  read_fields(value, without(fields_of(optimizer), {"seed"}));
  return optimizer;
}

}  // namespace embsim
