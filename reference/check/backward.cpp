#include "reference/check/backward.h"

#include <algorithm>
#include <cmath>

#include "core/preconditions.h"
#include "core/text.h"
#include "reference/check/error_bound.h"

namespace embsim {
namespace {

constexpr const char* kWeightGradients = "grad_per_sample_weights";

std::string table_name(int table) { return formatted("tables[{}]", table); }
std::string state_name(int table, int which) {
  return formatted("state[{}].momentum{}", table, which);
}

std::vector<TableState> zero_state(const CheckTables& tables, OptimizerType type) {
  std::vector<TableState> state;
  for (int t = 0; t < tables.size(); ++t) {
    const std::vector<std::int64_t>& shape = tables.at(t).shape();
    const StateWidths widths =
        state_widths(type, static_cast<int>(std::min<std::int64_t>(shape[1], kMaxDim)));
    state.push_back({std::vector<float>(shape[0] * widths.momentum1),
                     std::vector<float>(shape[0] * widths.momentum2)});
  }
  return state;
}

}  // namespace

BackwardInputs random_step(ForwardInputs lookup, const Optimizer& optimizer, Random& random) {
  const std::int64_t size = lookup.output_size();
  BackwardInputs inputs{.lookup = std::move(lookup), .optimizer = optimizer};
  inputs.grad_output = HostArray(inputs.lookup.output_dtype, {size});
  for (std::int64_t i = 0; i < size; ++i) inputs.grad_output.set_number(i, random.signed_unit());
  inputs.step = random.pick({1, 2, 10, 100'000});
  inputs.state = zero_state(*inputs.lookup.tables, optimizer.type);
  if (inputs.step == 1) return inputs;
  const bool first_is_squares = optimizer.type == OptimizerType::exact_adagrad ||
                                optimizer.type == OptimizerType::exact_row_wise_adagrad;
  for (TableState& state : inputs.state) {
    for (float& m : state.momentum1) m = random.signed_unit() + (first_is_squares ? 1 : 0);
    for (float& v : state.momentum2) v = random.signed_unit() + 1;
  }
  return inputs;
}

BackwardProblem::BackwardProblem(BackwardInputs inputs) : inputs_(std::move(inputs)) {
  const CheckTables& tables = *inputs_.lookup.tables;
  if (inputs_.state.empty()) inputs_.state = zero_state(tables, inputs_.optimizer.type);
  require_size(std::ssize(inputs_.state), tables.size(), "state");
  expect(run(oracle()));
  list_parts();
  work_out_step();
}

void BackwardProblem::list_parts() {
  const CheckTables& tables = *inputs_.lookup.tables;
  for (int t = 0; t < tables.size(); ++t) {
    const auto dim = static_cast<int>(tables.at(t).shape()[1]);
    const StateWidths widths = state_widths(inputs_.optimizer.type, dim);
    parts_[table_name(t)] = {t, &plain::ExactRow::weights, dim};
    parts_[state_name(t, 1)] = {t, &plain::ExactRow::momentum1, widths.momentum1};
    parts_[state_name(t, 2)] = {t, &plain::ExactRow::momentum2, widths.momentum2};
  }
}

void BackwardProblem::work_out_step() {
  const ForwardInputs& lookup = inputs_.lookup;
  const ForwardArgs forward{lookup.tables->on(oracle()), lookup.feature_table_map,
                            lookup.batch.view(), lookup.pooling};
  std::vector<TrainedTable> tables;
  for (std::size_t t = 0; t < forward.tables.size(); ++t) {
    const auto& [weights, dim] = forward.tables[t];
    tables.push_back({{const_cast<void*>(weights.data()), weights.size(), weights.dtype()},
                      dim,
                      inputs_.state[t].momentum1,
                      inputs_.state[t].momentum2});
  }
  exact_ = plain::exact_backward({tables, lookup.feature_table_map, forward.batch, lookup.pooling,
                                  inputs_.grad_output.view(), inputs_.optimizer, inputs_.step},
                                 forward);
  for (const auto& [place, row] : exact_.rows) {
    const auto is_finite = [](plain::Bounded weight) { return std::isfinite(weight.value); };
    if (std::all_of(std::begin(row.weights), std::end(row.weights), is_finite)) continue;
    throw Error(formatted("table {}, row {}", lookup.tables->name(place.first), place.second),
                "has no right value, since its update is NaN or infinite",
                "check with finite inputs, and with an eps above 0");
  }
}

Outputs BackwardProblem::run(Stream& stream) const {
  const ForwardInputs& lookup = inputs_.lookup;
  std::map<std::string, OutputArray> arrays;
  const auto copy = [&](const std::string& name, ConstAnyView values) -> const OutputArray& {
    return arrays.try_emplace(name, stream, values).first->second;
  };
  std::vector<TrainedTable> tables;
  for (int t = 0; t < lookup.tables->size(); ++t) {
    const TableView table = lookup.tables->on(oracle())[t];
    const auto& [first, second] = inputs_.state[t];
    tables.push_back({copy(table_name(t), table.weights).view(), table.dim});
    if (!first.empty()) tables[t].momentum1 = copy(state_name(t, 1), first).as<float>();
    if (!second.empty()) tables[t].momentum2 = copy(state_name(t, 2), second).as<float>();
  }
  StagedBatch batch(stream.backend());
  StagedArray grad_output(stream.backend());
  const OutputArray weight_gradients(stream, DType::fp32,
                                     std::ssize(lookup.batch.per_sample_weights));
  tbe_backward(stream, {tables, lookup.feature_table_map, batch.stage(stream, lookup.batch.view()),
                        lookup.pooling, grad_output.stage(stream, inputs_.grad_output.view()),
                        inputs_.optimizer, inputs_.step, weight_gradients.as<float>()});

  Outputs outputs;
  for (const auto& [name, array] : arrays) outputs[name] = array.to_host(stream);
  if (!lookup.batch.per_sample_weights.empty())
    outputs[kWeightGradients] = weight_gradients.to_host(stream);
  return outputs;
}

Verdict BackwardProblem::judge_output(const std::string& name, const HostArray& output) const {
  const HostArray& before_or_after = expected(name);
  const DType dtype = before_or_after.dtype();
  const bool stochastic = inputs_.optimizer.stochastic_rounding;
  Verdict verdict;
  const auto judge = [&](std::int64_t i, plain::Bounded exact) {
    const double bound = exact.error + storage_error(exact.value, exact.error, dtype, stochastic);
    const float got = output.number(i);
    const double error = std::abs(got - exact.value);
    const double ratio = error == 0 ? 0 : std::isfinite(got) ? error / bound : plain::kUnbounded;
    ++verdict.compared;
    if (dtype == DType::fp32 || ratio > 1) verdict.worst = std::max(verdict.worst, ratio);
    if (ratio <= 1 || !verdict.passed()) return;
    verdict.failure = formatted("{}: got {}, expected {:.9g} within {:.2g}", place_of(name, i), got,
                                exact.value, bound);
  };
  if (name == kWeightGradients) {
    for (std::int64_t i = 0; i < output.size(); ++i) judge(i, exact_.grad_per_sample_weights[i]);
    return verdict;
  }

  const Part& part = parts_.at(name);
  for (std::int64_t start = 0; start < output.size(); start += part.width) {
    const auto row = exact_.rows.find({part.table, start / part.width});
    for (std::int64_t i = start; i < start + part.width; ++i) {
      if (row != exact_.rows.end()) {
        judge(i, (row->second.*part.values)[i - start]);
      } else if (const float kept = before_or_after.number(i);
                 output.number(i) != kept && !std::isnan(kept) && verdict.passed()) {
        verdict.failure = formatted("{}: got {}, but no lookup touches it, so it should stay {}",
                                    place_of(name, i), output.number(i), kept);
      }
    }
  }
  return verdict;
}

std::string BackwardProblem::place_of(const std::string& name, std::int64_t position) const {
  if (name == kWeightGradients) return formatted("{}[{}]", name, position);
  const Part& part = parts_.at(name);
  const bool is_state = part.values != &plain::ExactRow::weights;
  return formatted(
      "{}table {}, row {}, column {}", is_state ? name.substr(name.find('.') + 1) + " of " : "",
      inputs_.lookup.tables->name(part.table), position / part.width, position % part.width);
}

}  // namespace embsim
