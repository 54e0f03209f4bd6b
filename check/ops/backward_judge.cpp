#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <set>

#include "check/error_bound.h"
#include "check/ops/backward.h"
#include "core/base/text.h"
#include "core/portable/half.h"

// What is wrong with a step's outputs, why it may be, and what they cannot show.

namespace embsim {
namespace {

double bound_of(plain::Bounded exact, DType stored, bool stochastic) {
  return exact.error + storage_error(exact.value, exact.error, stored, stochastic);
}

Comparison compare(std::int64_t position, float got, double exact, double bound) {
  const double error = std::abs(got - exact);
  return {position, got, exact, bound,
          error == 0           ? 0
          : std::isfinite(got) ? error / bound
                               : plain::kUnbounded};
}

/// A way in which FBGEMM is known to differ, as a change to the inputs that has the same effect.
struct Departure {
  const char* text;
  void (*apply)(BackwardInputs&);
};

void sum_in_place_of_mean(BackwardInputs& inputs) { inputs.lookup.pooling = Pooling::sum; }

constexpr Departure kWeightGradientOfMean{
    "a per-sample weight's gradient under a mean leaves out 1/L", sum_in_place_of_mean};

/// The departures that FBGEMM would show in this table.
std::vector<Departure> departures_in(const BackwardInputs& inputs, int table) {
  using enum OptimizerType;
  const ForwardArgs lookup = inputs.lookup.on_host();
  const Optimizer& optimizer = inputs.optimizer;
  const DType dtype = lookup.tables[table].weights.dtype();
  int readers = 0;
  for (int f = 0; f < lookup.batch.shape.features(); ++f)
    readers += lookup.table_index(f) == table ? 1 : 0;

  std::vector<Departure> found;
  if (lookup.pooling == Pooling::mean && !lookup.batch.per_sample_weights.empty())
    found.push_back(
        {"on the CPU, a weighted mean's backward leaves out 1/L", sum_in_place_of_mean});
  if (optimizer.type == exact_row_wise_adagrad && optimizer.weight_decay > 0 &&
      lookup.pooling != Pooling::none && dtype == DType::fp32 && readers == 1) {
    found.push_back(
        {"on the CPU, row-wise Adagrad's fast path drops the weight decay of a table that one "
         "feature reads",
         [](BackwardInputs& step) { step.optimizer.weight_decay = 0; }});
  }
  if (optimizer.max_norm > 0) {
    found.push_back({"on the CPU, max_norm is ignored",
                     [](BackwardInputs& step) { step.optimizer.max_norm = 0; }});
  }
  if (optimizer.stochastic_rounding && dtype != DType::fp32) {
    found.push_back({"on the CPU, stochastic rounding is ignored, and rows round to nearest",
                     [](BackwardInputs& step) { step.optimizer.stochastic_rounding = false; }});
  }
  if (dtype == DType::fp16 && (optimizer.type == exact_sgd || optimizer.type == exact_adagrad)) {
    found.push_back(
        {"on the CPU, SGD and Adagrad round a change to fp16 before they add it to an fp16 row",
         [](BackwardInputs& step) {
           step.rounds_changes = true;
           step.optimizer.stochastic_rounding = false;
         }});
  }
  return found;
}

/// The fewest of the candidates under which the inputs are `accepted`, or none if no choice does.
std::vector<Departure> fewest_that_explain(const std::vector<Departure>& candidates,
                                           const BackwardInputs& inputs,
                                           const std::function<bool(BackwardInputs)>& accepted) {
  for (int count = 1; count <= std::ssize(candidates); ++count) {
    for (unsigned choice = 1; choice < 1U << candidates.size(); ++choice) {
      if (std::popcount(choice) != count) continue;
      std::vector<Departure> chosen;
      BackwardInputs changed = inputs;
      for (std::size_t c = 0; c < candidates.size(); ++c) {
        if ((choice >> c & 1) != 0) chosen.emplace_back(candidates[c]).apply(changed);
      }
      if (accepted(std::move(changed))) return chosen;
    }
  }
  return {};
}

}  // namespace

/// Judges one array, as the updates come in the order of their rows.
class BackwardProblem::RowJudge {
 public:
  RowJudge(const RowArray& array, const HostArray& output, bool stochastic)
      : array_(array),
        output_(output),
        stochastic_(stochastic && array.stored != DType::fp32),
        tally_(array.name(), array.stored == DType::fp32),
        bias_(array.stored) {}

  void add(const plain::ExactUpdate& update) {
    const plain::Vector& exact = array_.in(update.gradient, update.after);
    require_unchanged_until(update.row * array_.width);
    for (const plain::Bounded value : exact) {
      const float got = output_.number(next_);
      tally_.add(compare(next_++, got, value.value, bound_of(value, array_.stored, stochastic_)));
      // A row that enters a narrower line after its update is rounded to nearest.
      if (stochastic_ && array_.stored == array_.before->dtype()) bias_.add(got, value);
    }
  }

  Verdict finish(const CheckTables& tables, const Parts& touched) {
    require_unchanged_until(output_.size());
    constexpr std::array kOf{"", "momentum1 of ", "momentum2 of ", "the gradient of "};
    const std::string where =
        fmt::format("{}table {}", kOf[array_.kind], tables.name(array_.table));
    Verdict verdict = tally_.verdict([&](std::int64_t position) {
      const Row row = position / array_.width;
      return fmt::format("{}, row {}{}, column {}", where, tables.row_number(array_.table, row),
                         std::binary_search(touched.begin(), touched.end(), row)
                             ? ""
                             : " (which no lookup touches)",
                         position % array_.width);
    });
    verdict.values_compared = output_.size();
    if (const std::string lean = bias_.failure(); !lean.empty())
      verdict.add({.failure = where + ": " + lean});
    return verdict;
  }

 private:
  void require_unchanged_until(std::int64_t end) {
    const HostArray* before = array_.before;
    const int bytes = size_of(output_.dtype());
    const auto at = [&](const HostArray& array) {
      return static_cast<const std::byte*>(array.view().data()) + next_ * bytes;
    };
    if (next_ < end && before != nullptr && before->dtype() == output_.dtype() &&
        std::memcmp(at(*before), at(output_), (end - next_) * bytes) == 0) {
      next_ = end;
    }
    for (; next_ < end; ++next_) {
      const float kept = before == nullptr ? 0 : before->number(next_);
      const float got = output_.number(next_);
      if (got != kept && !std::isnan(kept)) tally_.add({next_, got, kept, 0, plain::kUnbounded});
    }
  }

  const RowArray& array_;
  const HostArray& output_;
  bool stochastic_;
  Tally tally_;
  RoundingBias bias_;
  std::int64_t next_ = 0;
};

std::map<std::string, Verdict> BackwardProblem::judge_each(const Outputs& outputs) const {
  const CheckTables& tables = *inputs_.lookup.tables;
  std::map<std::string, Verdict> verdicts;
  std::vector<std::map<std::string, RowJudge>> judges(tables.size());
  for (const auto& [name, output] : outputs) {
    if (name == kWeightGradients) {
      verdicts[name] = judge_weight_gradients(output);
      continue;
    }
    if (name == kStrayValues) {
      if (output.size() > 0) verdicts[name].failure = "a row that no lookup touches has changed";
      continue;
    }
    const RowArray& array = arrays_.at(name);
    verdicts[name] = judge_size(name, output, tables.on_host()[array.table].rows() * array.width);
    if (!verdicts[name].passed()) continue;
    judges[array.table].try_emplace(name, array, output, inputs_.optimizer.stochastic_rounding);
  }
  for_each_update([&](const plain::ExactUpdate& update) {
    for (auto& [name, judge] : judges[update.table]) judge.add(update);
  });
  for (int t = 0; t < tables.size(); ++t) {
    for (auto& [name, judge] : judges[t]) verdicts[name] = judge.finish(tables, touched_[t]);
  }
  return verdicts;
}

Verdict BackwardProblem::judge_weight_gradients(const HostArray& output) const {
  const std::vector<plain::Bounded> exact =
      plain::exact_weight_gradients(args_, inputs_.lookup.on_host(), {});
  if (Verdict size = judge_size(kWeightGradients, output, std::ssize(exact)); !size.passed())
    return size;
  Tally tally(kWeightGradients, /*fp32=*/true);
  for (std::int64_t i = 0; i < output.size(); ++i) {
    tally.add(compare(i, output.number(i), exact[i].value, exact[i].error));
  }
  return tally.verdict([](std::int64_t i) { return fmt::format("{}[{}]", kWeightGradients, i); });
}

Verdict BackwardProblem::judge(const Outputs& outputs) const {
  Verdict total;
  for (const auto& [name, verdict] : judge_each(outputs)) total.add(verdict);
  return total;
}

// FBGEMM chooses its path for each table, so each is explained apart, with all of its outputs.
std::vector<std::string> BackwardProblem::departures(const Outputs& outputs) const {
  if (outputs.contains(kStrayValues)) return {};
  constexpr int kNoTable = -1;
  const auto table_of = [&](const std::string& name) {
    return name == kWeightGradients ? kNoTable : arrays_.at(name).table;
  };
  const auto wrong_tables = [&](const BackwardProblem& problem) {
    std::set<int> wrong;
    for (const auto& [name, verdict] : problem.judge_each(outputs)) {
      if (!verdict.passed()) wrong.insert(table_of(name));
    }
    return wrong;
  };

  std::set<std::string> texts;
  for (const int table : wrong_tables(*this)) {
    std::vector<Departure> candidates;
    if (table != kNoTable) {
      candidates = departures_in(inputs_, table);
    } else if (inputs_.lookup.pooling == Pooling::mean) {
      candidates = {kWeightGradientOfMean};
    }
    const auto chosen = fewest_that_explain(candidates, inputs_, [&](BackwardInputs changed) {
      return !wrong_tables(BackwardProblem(std::move(changed))).contains(table);
    });
    if (chosen.empty()) return {};
    for (const Departure& departure : chosen) texts.insert(departure.text);
  }
  return {texts.begin(), texts.end()};
}

std::vector<std::string> BackwardProblem::blind_spots(const Outputs& outputs) const {
  struct Probe {
    const RowArray& array;
    RoundingBias bias;
    std::int64_t values = 0;
    std::int64_t moved = 0;  ///< Out of their bounds, by a doubled gradient.
  };
  std::vector<Probe> probes;
  for (const auto& [name, array] : arrays_) {
    if (outputs.contains(name)) probes.push_back({array, RoundingBias(array.stored)});
  }
  const bool stochastic = inputs_.optimizer.stochastic_rounding;
  for_each_update([&](const plain::ExactUpdate& update) {
    const plain::Vector gradient = plain::Bounded(2) * update.gradient;
    plain::ExactRow row = update.before;
    plain::update_row(inputs_.optimizer, inputs_.step, gradient, row);
    for (auto& [array, bias, values, moved] : probes) {
      if (array.table != update.table) continue;
      const plain::Vector& right = array.in(update.gradient, update.after);
      for (std::size_t c = 0; c < right.size(); ++c) {
        const double change = std::abs(array.in(gradient, row)[c].value - right[c].value);
        moved += change > bound_of(right[c], array.stored, stochastic) ? 1 : 0;
        ++values;
        if (!stochastic || array.stored == DType::fp32) continue;
        bias.add(rounded_to(array.stored, static_cast<float>(right[c].value)), right[c]);
      }
    }
  });

  std::vector<std::string> spots;
  // An element whose gradient is as small as eps shows the scale by luck, so a few do not count.
  const auto sees_scale = [](const Probe& probe) { return probe.moved * 10 > probe.values; };
  std::map<int, bool> table_sees_scale;
  for (const Probe& probe : probes) {
    if (probe.values > 0) table_sees_scale[probe.array.table] |= sees_scale(probe);
    const std::string name = probe.array.name();
    note_unrounded(name, outputs.at(name), probe.array.stored, spots);
  }
  std::vector<std::string> blind;
  for (const auto& [table, sees] : table_sees_scale) {
    if (!sees) blind.push_back(inputs_.lookup.tables->name(table));
  }
  if (!blind.empty()) {
    spots.push_back(
        fmt::format("the outputs for table {} cannot show a gradient that is wrong by a constant "
                    "factor, since doubling it would hardly move them; add state or gradients, or "
                    "check a later step",
                    joined(blind)));
  }
  for (const Probe& probe : probes) {
    if (!probe.bias.too_few()) continue;
    spots.push_back(probe.array.name() +
                    " has too few rounded values to show a bias; update a few hundred more");
  }
  return spots;
}

}  // namespace embsim
