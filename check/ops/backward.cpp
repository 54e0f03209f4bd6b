#include "check/ops/backward.h"

#include <algorithm>
#include <cmath>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/ops/preconditions.h"
#include "core/portable/half.h"
#include "embsim/embedding.h"

// A step as a problem: its inputs, running it, slicing it and timing it. backward_judge.cpp has the
// verdicts.

namespace embsim {
namespace {

std::shared_ptr<std::vector<TableState>> zero_state(const CheckTables& tables, OptimizerType type) {
  auto state = std::make_shared<std::vector<TableState>>();
  for (int t = 0; t < tables.size(); ++t) {
    const std::vector<std::int64_t>& shape = tables.at(t).shape();
    const StateWidths widths =
        state_widths(type, static_cast<int>(std::min<std::int64_t>(shape[1], kMaxDim)));
    state->push_back({HostArray(DType::fp32, {shape[0], widths.momentum1}),
                      HostArray(DType::fp32, {shape[0], widths.momentum2})});
  }
  return state;
}

void require_row_width(const std::string& name, const HostArray& array, int width) {
  if (array.shape().size() < 2 || array.shape().back() == width) return;
  throw Error(name, fmt::format("has rows of width {}, not {}", array.shape().back(), width),
              "save it flat, or with a row for each of the table's");
}

plain::ExactUpdate with_rounded_changes(plain::ExactUpdate update) {
  for (std::size_t c = 0; c < update.after.weights.size(); ++c) {
    const plain::Bounded before = update.before.weights[c];
    const plain::Bounded change = update.after.weights[c] - before;
    const double low = rounded_to(DType::fp16, static_cast<float>(change.value - change.error));
    const double high = rounded_to(DType::fp16, static_cast<float>(change.value + change.error));
    update.after.weights[c] = before + plain::Bounded((low + high) / 2, (high - low) / 2);
  }
  return update;
}

}  // namespace

void TableState::describe(CaseIo& io) {
  for (const auto& [key, array] : {std::pair("momentum1", &momentum1), {"momentum2", &momentum2}}) {
    const bool has_width = array->shape().empty() || array->shape().back() > 0;
    io.optional(key, *array, has_width, [](const Value& rows) { return read_fp32(rows, {}); });
  }
}

void BackwardInputs::describe(CaseIo& io) {
  describe_lookup(io, lookup);
  describe_step(io, grad_output, optimizer);
  if (lookup.tables->any_quantized())
    throw io.object()["tables"].error("holds a quantised table, which cannot be trained");
  io.optional("step", step);
  io.optional("state", *state);
}

BackwardInputs random_step(ForwardInputs lookup, const Optimizer& optimizer, Random& random) {
  const auto fill = [&](HostArray& array, float middle) {
    for (std::int64_t i = 0; i < array.size(); ++i)
      array.set_number(i, random.signed_unit() + middle);
  };
  BackwardInputs inputs{.lookup = std::move(lookup), .optimizer = optimizer};
  inputs.grad_output = HostArray(inputs.lookup.output_dtype, {inputs.lookup.output_size()});
  fill(inputs.grad_output, 0);
  inputs.step = random.pick({1, 2, 10, 100'000});
  inputs.state = zero_state(*inputs.lookup.tables, optimizer.type);
  if (inputs.step == 1) return inputs;
  const bool first_is_squares = optimizer.type == OptimizerType::exact_adagrad ||
                                optimizer.type == OptimizerType::exact_row_wise_adagrad;
  for (TableState& state : *inputs.state) {
    fill(state.momentum1, first_is_squares ? 1 : 0);
    fill(state.momentum2, 1);
  }
  return inputs;
}

std::string BackwardProblem::RowArray::name() const {
  if (kind == weights) return fmt::format("tables[{}]", table);
  if (kind == gradients) return fmt::format("gradients[{}]", table);
  return fmt::format("state[{}].momentum{}", table, kind == momentum1 ? 1 : 2);
}

const plain::Vector& BackwardProblem::RowArray::in(const plain::Vector& gradient,
                                                   const plain::ExactRow& row) const {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it chooses among its arguments.
  if (kind == gradients) return gradient;
  return kind == weights ? row.weights : kind == momentum1 ? row.momentum1 : row.momentum2;
}

BackwardProblem::BackwardProblem(BackwardInputs inputs) : inputs_(std::move(inputs)) {
  const CheckTables& tables = *inputs_.lookup.tables;
  if (inputs_.state->empty()) inputs_.state = zero_state(tables, inputs_.optimizer.type);
  require_size(std::ssize(*inputs_.state), tables.size(), "state");
  for (int t = 0; t < tables.size(); ++t) {
    const auto& [first, second] = (*inputs_.state)[t];
    tables_.push_back({writable(tables.at(t)), tables.on_host()[t].dim,
                       view_as<float>(writable(first)), view_as<float>(writable(second))});
  }
  const ForwardArgs lookup = inputs_.lookup.on_host();
  args_ = {tables_,        lookup.feature_table_map,   lookup.batch,
           lookup.pooling, inputs_.grad_output.view(), inputs_.optimizer,
           inputs_.step};
  require_step(oracle(), args_);
  list_arrays();
  inputs_.lookup.require_output_shape("grad_output", inputs_.grad_output);
  for (const auto& [name, array] : arrays_) {
    if (array.before != nullptr) require_row_width(name, *array.before, array.width);
  }

  touched_.resize(tables.size());
  for_each_update([&](const plain::ExactUpdate& update) {
    touched_[update.table].push_back(update.row);
    const plain::Vector& weights = update.after.weights;
    const auto is_finite = [](plain::Bounded weight) { return std::isfinite(weight.value); };
    if (std::all_of(std::begin(weights), std::end(weights), is_finite)) return;
    throw Error(fmt::format("table {}, row {}", tables.name(update.table),
                            tables.row_number(update.table, update.row)),
                "has no right value, since its update is NaN or infinite",
                "check with finite inputs, and with an eps above 0");
  });
}

void BackwardProblem::list_arrays() {
  const CheckTables& tables = *inputs_.lookup.tables;
  for (int t = 0; t < tables.size(); ++t) {
    const TableView& table = tables.on_host()[t];
    const auto [width1, width2] = state_widths(inputs_.optimizer.type, table.dim);
    const TableState& state = (*inputs_.state)[t];
    const DType own = table.weights.dtype();
    const DType stored =
        own == DType::fp32 && inputs_.lookup.cache_lines == DType::fp16 ? DType::fp16 : own;
    for (const RowArray& array : {RowArray{t, RowArray::weights, table.dim, stored, &tables.at(t)},
                                  {t, RowArray::momentum1, width1, DType::fp32, &state.momentum1},
                                  {t, RowArray::momentum2, width2, DType::fp32, &state.momentum2},
                                  {t, RowArray::gradients, table.dim, DType::fp32, nullptr}}) {
      if (array.width > 0) arrays_.emplace(array.name(), array);
    }
    first_parts_.push_back(first_parts_.back() + table.rows());
  }
}

void BackwardProblem::for_each_update(
    const std::function<void(const plain::ExactUpdate&)>& visit) const {
  plain::for_each_exact_update(args_, inputs_.lookup.on_host(), {}, [&](const auto& update) {
    if (inputs_.rounds_changes) {
      visit(with_rounded_changes(update));
    } else {
      visit(update);
    }
  });
}

CaseInputs BackwardProblem::case_inputs() const { return CaseIo::write(inputs_); }

Outputs BackwardProblem::run(Stream& stream) const {
  std::vector<TrainedTable> tables = tables_;
  BackwardArgs args = args_;
  args.tables = tables;
  CallArrays staged(stream);
  for (const auto& [name, array] : arrays_) {
    if (array.before == nullptr) continue;
    const AnyView copy = staged.in_place(name, *array.before);
    TrainedTable& table = tables[array.table];
    if (array.kind == RowArray::weights) table.weights = copy;
    if (array.kind == RowArray::momentum1) table.momentum1 = view_as<float>(copy);
    if (array.kind == RowArray::momentum2) table.momentum2 = view_as<float>(copy);
  }
  if (const std::int64_t n = args.batch.per_sample_weights.size(); n > 0)
    args.grad_per_sample_weights = staged.output<float>(kWeightGradients, n);
  args.batch = staged.input(inputs_.lookup.batch);
  args.grad_output = staged.input(args.grad_output);

  SmallCache cache(stream, inputs_.lookup, require_step(stream, args), args.optimizer);
  tbe_backward(stream, args, cache.rows());
  cache.write_back(stream);
  return staged.take_outputs();
}

HostArray BackwardProblem::adopt(const std::string& name, HostArray output) const {
  if (name == kStrayValues) return output;
  const auto array = arrays_.find(name);
  if (array == arrays_.end()) {
    std::vector<std::string> names;
    for (const auto& entry : arrays_) names.push_back(entry.first);
    if (!inputs_.lookup.batch.per_sample_weights.empty()) names.emplace_back(kWeightGradients);
    require_output(name, names);
  }

  const DType stored = array == arrays_.end() ? DType::fp32 : array->second.stored;
  if (output.dtype() != DType::fp32 && output.dtype() != stored) {
    throw Error(name,
                fmt::format("is {}, but is stored as {}", name_of(output.dtype()), name_of(stored)),
                "save it in that type, or in fp32");
  }
  if (array == arrays_.end()) return output;
  const auto [table, kind, width, dtype, before] = array->second;
  require_row_width(name, output, width);
  const Parts& touched = touched_[table];
  if (kind != RowArray::gradients || output.size() != std::ssize(touched) * width) return output;

  HostArray of_all_rows(DType::fp32, inputs_.lookup.tables->at(table).shape());
  for (std::int64_t i = 0; i < output.size(); ++i) {
    of_all_rows.set_number(touched[i / width] * width + i % width, output.number(i));
  }
  return of_all_rows;
}

Parts BackwardProblem::parts() const {
  Parts parts;
  for (std::size_t t = 0; t < touched_.size(); ++t) {
    for (const Row row : touched_[t]) parts.push_back(first_parts_[t] + row);
  }
  return parts;
}

std::optional<std::int64_t> BackwardProblem::part_of(const WrongValue& value) const {
  if (value.output != kWeightGradients) {
    const RowArray& array = arrays_.at(value.output);
    return first_parts_[array.table] + value.position / array.width;
  }
  const TypedBatch& batch = inputs_.lookup.batch;
  const Row row = batch.indices.integer(value.position);
  if (row == kPruned) return std::nullopt;
  return first_parts_[inputs_.lookup.on_host().table_index(batch.feature_at(value.position))] + row;
}

Slice BackwardProblem::slice(const Parts& parts, const Outputs& outputs) const {
  std::map<int, Parts> rows;
  for (const std::int64_t part : parts) {
    const auto next = std::upper_bound(first_parts_.begin(), first_parts_.end(), part);
    rows[static_cast<int>(next - first_parts_.begin() - 1)].push_back(part - next[-1]);
  }
  const std::vector<Row> indices = inputs_.lookup.batch.indices.integers();
  const auto keeps = [&](int table, std::int64_t position) {
    return indices[position] != kPruned &&
           std::ranges::binary_search(parts, first_parts_[table] + indices[position]);
  };
  const ForwardArgs whole = inputs_.lookup.on_host();
  std::vector<plain::Bag> bags = plain::list_bags(whole);
  std::erase_if(bags, [&](const plain::Bag& bag) {
    for (std::int64_t i = bag.first_index; i < bag.first_index + bag.length; ++i) {
      if (keeps(whole.table_index(bag.feature), i)) return false;
    }
    return true;
  });
  // Outputs stay right only if a mean divides as before. A kernel that runs again needs no pruned
  // ids, and may not support them.
  const bool keeps_lengths = whole.pooling == Pooling::mean && !outputs.empty();
  return step_on({inputs_.lookup, bags, keeps, keeps_lengths, std::move(rows)}, outputs);
}

std::unique_ptr<Problem> BackwardProblem::thinned(const Parts& parts) const {
  return step_on(LookupSlice::thinned(inputs_.lookup, parts), {}).problem;
}

Slice BackwardProblem::step_on(const LookupSlice& lookup, const Outputs& outputs) const {
  BackwardInputs inputs{lookup.inputs, lookup.cut_output(inputs_.grad_output), inputs_.optimizer,
                        std::make_shared<std::vector<TableState>>(lookup.rows_of_table.size()),
                        inputs_.step};
  Outputs cut;
  for (const auto& [name, array] : arrays_) {
    const auto kept = lookup.rows_of_table.find(array.table);
    if (kept == lookup.rows_of_table.end()) continue;
    RowArray renumbered = array;
    renumbered.table = static_cast<int>(std::distance(lookup.rows_of_table.begin(), kept));
    TableState& state = (*inputs.state)[renumbered.table];
    if (array.kind == RowArray::momentum1)
      state.momentum1 = pick(*array.before, kept->second, array.width);
    if (array.kind == RowArray::momentum2)
      state.momentum2 = pick(*array.before, kept->second, array.width);

    const auto output = outputs.find(name);
    if (output == outputs.end()) continue;
    cut[renumbered.name()] = pick(output->second, kept->second, array.width);
  }
  if (const auto given = outputs.find(kWeightGradients);
      given != outputs.end() && !lookup.positions.empty()) {
    HostArray& gradients = cut[kWeightGradients] = pick(given->second, lookup.positions);
    for (std::int64_t i = 0; i < gradients.size(); ++i) {
      if (lookup.inputs.batch.indices.integer(i) == kPruned) gradients.set_number(i, 0);
    }
  }
  return {std::make_unique<BackwardProblem>(std::move(inputs)), std::move(cut)};
}

namespace {

HostArray one_sided_gradient(Random& random, const ForwardInputs& lookup) {
  const ForwardArgs args = lookup.on_host();
  const float scale = one_sided_scale(args.batch.indices.size());
  HostArray gradient(lookup.output_dtype, {lookup.output_size()});
  for (const plain::Bag& bag : plain::list_bags(args)) {
    for (int c = 0; c < args.table_of(bag.feature).dim; ++c)
      gradient.set_number(bag.output_start + c, scale * one_sided(random, c));
  }
  return gradient;
}

std::unique_ptr<Problem> any_step(Random& random, Draw& draw, ForwardInputs lookup) {
  const Optimizer optimizer = any_optimizer(random, draw);
  BackwardInputs inputs = random_step(std::move(lookup), optimizer, random);
  if (draw.given) inputs.grad_output = one_sided_gradient(random, inputs.lookup);
  return std::make_unique<BackwardProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_backward(Draw& draw) {
  Random random(~draw.seed, draw.round);
  return any_step(random, draw, any_lookup(random, draw));
}

/// Forward or backward, through a cache with rows.
std::unique_ptr<Problem> awkward_cached(Draw& draw) {
  Random random(draw.seed, ~draw.round);
  ForwardInputs lookup = any_lookup(random, draw, /*cached=*/true);
  if (random.chance(0.5)) return any_step(random, draw, std::move(lookup));
  return forward_problem(std::move(lookup));
}

/// The bytes of a batch's distinct rows with their optimizer's state, on average.
double trained_bytes(const WorkloadData& data, OptimizerType optimizer) {
  return data.row_bytes([&](const TableSpec& table) {
    const auto [first, second] = state_widths(optimizer, table.dim);
    return table.dim * size_of(table.dtype) + 4 * (first + second);
  });
}

Workload time_backward(OptimizerType optimizer, Arena& arena, const WorkloadData& data) {
  std::vector<TrainedTable> tables;
  std::vector<TableView> views;
  for (const TableSpec& table : data.tables) {
    const auto [first, second] = state_widths(optimizer, table.dim);
    tables.push_back({arena.weights_of(table), table.dim, arena.array<float>(table.rows * first),
                      arena.array<float>(table.rows * second)});
    views.push_back({tables.back().weights, table.dim});
  }
  const std::vector<int> map = data.feature_table_map;
  const Pooling pooling = data.tables.front().pooling;
  const View grad = arena.make_output([&](const JaggedView& batch) {
    return forward_output_size({views, map, batch, pooling});
  });
  const double bytes = data.batch_bytes() + arena.output_bytes + 2 * trained_bytes(data, optimizer);
  return arena.workload(bytes, [=](Stream& stream, const TimedBatch& batch) {
    tbe_backward(stream, {tables, map, batch.jagged, pooling, batch.output(grad), {optimizer}});
  });
}

/// A module's prefetch, forward and backward through an LRU cache. The bytes leave out the rows
/// that the cache moves.
Workload time_cached_step(Arena& arena, const WorkloadData& data) {
  const EmbeddingOptions options{data.tables,
                                 data.feature_table_map,
                                 {.type = kUsualOptimizer},
                                 {.load_factor = kUsualLoadFactor}};
  const auto module = std::make_shared<TableBatchedEmbedding>(arena.stream, options);
  const auto size_for = [&](const JaggedView& batch) { return module->output_size(batch); };
  const View output = arena.make_output(size_for);
  const View grad = arena.make_output(size_for);
  const double bytes =
      2 * (data.batch_bytes() + arena.output_bytes + trained_bytes(data, kUsualOptimizer)) +
      trained_bytes(data, OptimizerType::exact_sgd);
  return arena.workload(bytes, [=](Stream& stream, const TimedBatch& batch) {
    module->forward(stream, batch.jagged, batch.output(output));
    module->backward(stream, batch.output(grad));
  });
}

}  // namespace

CheckedOperator backward_check() {
  std::vector<TimedOperator> workloads;
  for (const std::string_view name : kNames<OptimizerType>) {
    const auto optimizer = parse_name<OptimizerType>(name, "optimizer");
    const bool usual = optimizer == kUsualOptimizer;
    workloads.push_back(
        timed(fmt::format("tbe_backward/{}", name), std::bind_front(time_backward, optimizer),
              {.has_rows = true, .wide_rows = usual, .fp16 = usual, .uniform_ids = usual}));
  }
  const auto read = read_problem<BackwardProblem, BackwardInputs>;
  return {{"tbe_backward"}, read, awkward_backward, workloads, "tables", /*only_floats=*/true};
}

// A case has no cache: a failure is shrunk to a lookup without one.
CheckedOperator cached_check() {
  const TimedOperator step =
      timed("tbe_cached_step", time_cached_step, {.has_rows = true, .remembers_ids = true});
  return {{}, nullptr, awkward_cached, {step}};
}

}  // namespace embsim
