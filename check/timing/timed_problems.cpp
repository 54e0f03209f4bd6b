#include "check/timing/timed_problems.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "check/cases/shared_keys.h"
#include "check/ops/backward.h"
#include "check/ops/caching.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

/// Drawing every row of a table would take longer than timing a kernel on it, so rows repeat after
/// this many. The number is prime, so an id that has lost its high bits still meets another row.
constexpr std::int64_t kDistinctRows = 4099;

/// Rows of values within 1 of `middle`, enough to be `repeated` for an array of `rows`.
HostArray random_rows(std::int64_t rows, int width, DType dtype, float middle, Random& random) {
  HostArray array(dtype, {std::min(rows, kDistinctRows), width});
  for (std::int64_t i = 0; i < array.size(); ++i)
    array.set_number(i, middle + random.signed_unit());
  return array;
}

HostArray repeated(HostArray some, std::int64_t rows) {
  HostArray all(some.dtype(), {rows, some.shape().back()});
  const View<std::byte> from = some.bytes();
  const View<std::byte> to = all.bytes();
  for (std::int64_t at = 0; at < to.size(); at += from.size())
    std::memcpy(to.data() + at, from.data(), std::min(from.size(), to.size() - at));
  return all;
}

/// Gives the operator in a workload's name, and the word after it, which may be a variant.
std::pair<std::string_view, std::string_view> op_and_variant(std::string_view name) {
  const std::string_view op = name.substr(0, name.find('/'));
  const std::string_view rest = name.substr(std::min(op.size() + 1, name.size()));
  return {op, rest.substr(0, rest.find('/'))};
}

/// The variant of a quantised lookup is "int8", "int4" or "int2".
int bits_of(std::string_view variant) { return variant.back() - '0'; }

bool supports(const Value& supported, const Field& setting) {
  return !supported.has(setting.name) ||
         std::ranges::count(supported.items_of(setting.name), setting.value.spelling(),
                            &Value::spelling) > 0;
}

/// What a workload's problems are made from.
struct Recipe {
  /// Gives each setting that the kernel does not support the first value that it does.
  void adapt(const Fields& settings) const {
    for (const Field& setting : settings) {
      if (!supports(supported, setting))
        setting.read(supported[setting.name].items().front(), setting.bounds);
    }
  }

  TypedBatch typed(const JaggedBatch& batch) const {
    DType index_type = DType::int64;
    DType offset_type = DType::int64;
    adapt({{"index_dtype", index_type, ""}, {"offset_dtype", offset_type, ""}});
    return {batch, index_type, offset_type};
  }

  const WorkloadData& data;
  std::string variant;
  Value supported;
};

/// The keys of a lookup that differ from batch to batch.
struct Bags {
  TypedBatch batch;

  void describe(CaseIo& io) { describe_bags(io, batch, batch.shape.features()); }
};

/// The lookup of the first batch. Its tables have the data's types, or else the format.
ForwardInputs first_lookup(const Recipe& recipe, std::optional<RowFormat> format, Random& random) {
  const WorkloadData& data = recipe.data;
  ForwardInputs lookup{.feature_table_map = data.feature_table_map,
                       .batch = recipe.typed(data.batches.front()),
                       .pooling = data.tables.front().pooling};
  recipe.adapt({{"output_dtype", lookup.output_dtype, ""}});
  for (const TableSpec& table : data.tables) {
    HostArray rows = random_rows(table.rows, table.dim, table.dtype, 0, random);
    if (format) {
      HostArray bytes(DType::uint8, {rows.shape().front(), format->row_bytes(table.dim)});
      quantize_rows(oracle(), {rows.view(), table.dim}, *format,
                    view_as<std::uint8_t>(writable(bytes)));
      rows = std::move(bytes);
    }
    lookup.tables->add(std::to_string(lookup.tables->size()), repeated(std::move(rows), table.rows),
                       {{}, table.dim, format.value_or(RowFormat())});
  }
  return lookup;
}

ForwardInputs with_batch(ForwardInputs lookup, TypedBatch batch) {
  lookup.batch = std::move(batch);
  return lookup;
}

TimedProblems lookups(const Recipe& recipe, const ForwardInputs& first) {
  return {[=](const JaggedBatch& batch) {
            return forward_problem(with_batch(first, recipe.typed(batch)));
          },
          [=] { return CaseIo::write(first); },
          [=](const JaggedBatch& batch) { return CaseIo::write(Bags{recipe.typed(batch)}); }};
}

TimedProblems forward(const Recipe& recipe, Random& random) {
  return lookups(recipe, first_lookup(recipe, std::nullopt, random));
}

TimedProblems quantized_forward(const Recipe& recipe, Random& random) {
  RowFormat format{bits_of(recipe.variant)};
  recipe.adapt(fields_of(format));
  return lookups(recipe, first_lookup(recipe, format, random));
}

HostArray random_gradient(const ForwardInputs& lookup) {
  const std::int64_t size = lookup.output_size();
  Random random(size);
  HostArray gradient = repeated(random_rows(size, 1, lookup.output_dtype, 0, random), size);
  gradient.reshape({size});
  return gradient;
}

/// The step is a later one, since the first would hide a gradient that is wrong by a constant
/// factor.
TimedProblems backward(const Recipe& recipe, Random& random) {
  Optimizer optimizer{parse_name<OptimizerType>(recipe.variant, "optimizer")};
  // Whether these three are used at all is a part of the workload.
  recipe.adapt(without(fields_of(optimizer), {"weight_decay", "max_norm", "max_gradient"}));
  const auto first = std::make_shared<BackwardInputs>(BackwardInputs{
      .lookup = first_lookup(recipe, std::nullopt, random), .optimizer = optimizer, .step = 10});
  first->grad_output = random_gradient(first->lookup);
  for (const TableSpec& table : recipe.data.tables) {
    const auto state = [&](int width) {
      return repeated(random_rows(table.rows, width, DType::fp32, 2, random), table.rows);
    };
    const StateWidths widths = state_widths(optimizer.type, table.dim);
    first->state->push_back({state(widths.momentum1), state(widths.momentum2)});
  }
  const auto problem = [=](const JaggedBatch& batch) {
    BackwardInputs step = *first;
    step.lookup.batch = recipe.typed(batch);
    step.grad_output = random_gradient(step.lookup);
    return std::make_unique<BackwardProblem>(std::move(step));
  };
  const auto own_inputs = [=](const JaggedBatch& batch) {
    const ForwardInputs lookup = with_batch(first->lookup, recipe.typed(batch));
    CaseInputs inputs = CaseIo::write(Bags{lookup.batch});
    if (lookup.output_size() != first->grad_output.size())
      inputs.push_back({"grad_output", random_gradient(lookup)});
    return inputs;
  };
  return {problem, [=] { return CaseIo::write(*first); }, own_inputs};
}

/// The problems of an operator that reads no table, so that its batches share nothing.
TimedProblems without_tables(const WorkloadData& data, decltype(TimedProblems::problem) problem) {
  const auto inputs = [=](const JaggedBatch& batch) { return problem(batch)->case_inputs(); };
  return {std::move(problem), [=, &data] { return inputs(data.batches.front()); }, inputs};
}

TimedProblems bounds(const Recipe& recipe, Random& /*random*/) {
  auto mode = BoundsCheckMode::warning;
  recipe.adapt({{"bounds_check_mode", mode, ""}});
  return without_tables(recipe.data, [=](const JaggedBatch& batch) {
    return bounds_problem(recipe.data.rows_by_feature(), recipe.typed(batch), mode);
  });
}

TimedProblems linearize(const Recipe& recipe, Random& /*random*/) {
  const CacheSpace space(recipe.data.tables, recipe.data.feature_table_map);
  return without_tables(recipe.data, [=](const JaggedBatch& batch) {
    return linearize_problem(space, recipe.typed(batch));
  });
}

TimedProblems unique(const Recipe& recipe, Random& /*random*/) {
  const CacheSpace space(recipe.data.tables, recipe.data.feature_table_map);
  return without_tables(recipe.data, [=](const JaggedBatch& batch) {
    return unique_problem(linear_ids(space, {batch, DType::int64, DType::int64}), space.sentinel());
  });
}

struct Maker {
  std::string_view op;
  TimedProblems (*make)(const Recipe&, Random&);
};

constexpr std::array kMakers{Maker{"tbe_forward", forward},
                             Maker{"tbe_backward", backward},
                             Maker{"tbe_forward_quantized", quantized_forward},
                             Maker{"bounds_check_indices", bounds},
                             Maker{"linearize_cache_indices", linearize},
                             Maker{"get_unique_indices", unique}};

const Maker& maker_of(std::string_view op) {
  std::vector<std::string_view> ops;
  for (const Maker& maker : kMakers) ops.push_back(maker.op);
  return kMakers[choose(op, ops, "op")];
}

/// A workload's traits, under the keys by which a kernel says what it supports.
Fields traits_of(std::string_view name, const WorkloadData& data) {
  const auto [op, variant] = op_and_variant(name);
  const TableSpec& first = data.tables.front();
  Fields traits{{"pooling", first.pooling, ""}, {"weight_decay", false, ""}};
  if (op == "tbe_backward") traits.emplace_back("optimizer", std::string(variant), "");
  if (op == "tbe_forward_quantized") traits.emplace_back("bits", bits_of(variant), "");
  // A kernel that allows one of these traits also takes a workload without it.
  const auto add_if = [&](bool has, const char* key) {
    if (has) traits.emplace_back(key, true, "");
  };
  const std::vector<int>& map = data.feature_table_map;
  add_if(std::set(map.begin(), map.end()).size() < map.size(), "shared_tables");
  for (const TableSpec& table : data.tables) {
    traits.insert(traits.end(), {{"dim", table.dim, ""}, {"dtype", table.dtype, ""}});
    add_if(table.dim != first.dim || table.dtype != first.dtype, "mixed_tables");
  }
  for (const JaggedBatch& batch : data.batches) {
    if (batch.indices.empty()) continue;
    traits.emplace_back("per_sample_weights", !batch.per_sample_weights.empty(), "");
    add_if(batch.shape.is_variable(), "variable_batch");
    add_if(std::ranges::count(batch.indices, kPruned) > 0, "pruned_ids");
  }
  return traits;
}

/// A workload's sizes, under the keys by which a kernel limits them.
std::map<std::string, std::int64_t> sizes_of(const WorkloadData& data) {
  std::map<std::string, std::int64_t> sizes{{"max_tables", std::ssize(data.feature_table_map)}};
  const auto raise = [](std::int64_t& most, std::int64_t size) { most = std::max(most, size); };
  for (const TableSpec& table : data.tables) {
    raise(sizes["max_rows"], table.rows);
    sizes["max_elements"] += table.rows * table.dim;
  }
  std::int64_t& longest = sizes["max_bag_length"];
  for (const auto& batch : data.batches) {
    for (int f = 0; f < batch.shape.features(); ++f)
      raise(sizes["max_batch_size"], batch.shape.first_bag(f + 1) - batch.shape.first_bag(f));
    for (std::size_t bag = 1; bag < batch.offsets.size(); ++bag)
      raise(longest, batch.offsets[bag] - batch.offsets[bag - 1]);
  }
  return sizes;
}

}  // namespace

void require_timed_problems(std::string_view op) { maker_of(op); }

std::string why_unsupported(std::string_view name, const WorkloadData& data,
                            const Value& supported) {
  for (const Field& trait : traits_of(name, data)) {
    if (!supports(supported, trait))
      return fmt::format("it does not support {}={}", trait.name, trait.value.spelling());
  }
  for (const auto& [key, size] : sizes_of(data)) {
    if (const auto limit = supported.find(key); limit && size > limit->as<std::int64_t>())
      return fmt::format("its {} is below {}", key, with_commas(size));
  }
  return {};
}

TimedProblems timed_problems(std::string_view name, const WorkloadData& data,
                             const Value& supported, std::uint64_t seed) {
  const auto [op, variant] = op_and_variant(name);
  Random random(seed);
  return maker_of(op).make({data, std::string(variant), supported}, random);
}

}  // namespace embsim
