#include "reference/check/forward.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "core/half.h"
#include "core/names.h"
#include "core/text.h"
#include "embsim/error.h"
#include "reference/check/error_bound.h"
#include "reference/plain/forward.h"

namespace embsim {
namespace {

/// Whether `got` would be right, had it been stored in this 16-bit type and then widened.
bool right_if_widened(float got, const ExactSum& exact, DType narrow) {
  const float stored = narrow == DType::fp16 ? to_float(to_half(got)) : to_float(to_bfloat16(got));
  return stored == got && error_over_bound(got, exact, narrow) <= 1;
}

}  // namespace

void CheckTables::add(std::string name, HostArray rows) {
  names_.push_back(std::move(name));
  tables_.push_back(std::move(rows));
}

void CheckTables::add_random(std::string name, std::int64_t rows, int dim, DType dtype,
                             Random& random) {
  HostArray table(dtype, {rows, dim});
  for (std::int64_t i = 0; i < rows * dim; ++i) table.set_number(i, random.signed_unit());
  add(std::move(name), std::move(table));
}

std::span<const TableView> CheckTables::on(Stream& stream) {
  Staged& staged = staged_[&stream.backend()];
  for (std::size_t t = staged.views.size(); t < tables_.size(); ++t) {
    StagedArray& array = staged.arrays.emplace_back(stream.backend());
    const auto dim =
        std::min<std::int64_t>(tables_[t].shape().back(), std::numeric_limits<int>::max());
    staged.views.push_back({array.stage(stream, tables_[t].view()), static_cast<int>(dim)});
  }
  return staged.views;
}

std::int64_t ForwardInputs::output_size() const {
  std::vector<TableView> views;
  for (int t = 0; t < tables->size(); ++t) {
    views.push_back({tables->at(t).view(), static_cast<int>(tables->at(t).shape().back())});
  }
  return forward_output_size({views, feature_table_map, batch.view(), pooling});
}

ForwardProblem::ForwardProblem(ForwardInputs inputs) : inputs_(std::move(inputs)) {
  expect(run(oracle()));
  const HostArray& output = expected("output");
  for (std::int64_t i = 0; i < output.size(); ++i) {
    if (!std::isnan(output.number(i))) continue;
    throw Error(ForwardProblem::place_of("output", i),
                "has no right value, since NaN or infinity is among its rows or weights",
                "check with finite ones");
  }
}

HostArray ForwardProblem::adopt(const std::string& name, HostArray output) const {
  const DType wanted = inputs_.output_dtype;
  if (output.dtype() != DType::fp32 && output.dtype() != wanted) {
    throw Error(
        "outputs." + name,
        formatted("is {}, but output_dtype is {}", name_of(output.dtype()), name_of(wanted)),
        "make them agree");
  }
  const std::vector<std::int64_t>& shape = output.shape();
  const BatchShape& bags = inputs_.batch.shape;
  if (shape.size() < 2 || output.size() != expected(name).size() || output.size() == 0) {
    return output;
  }
  const std::int64_t rows = bags.is_variable()                 ? 1
                            : inputs_.pooling == Pooling::none ? inputs_.batch.indices.size()
                                                               : bags.batch_size(0, 0);
  if (shape.front() == rows) return output;
  throw Error("outputs." + name, formatted("has {}, not {}", counted(shape.front(), "row"), rows),
              "it is flat for VBE, has a row an index without pooling, and else a row a sample");
}

Outputs ForwardProblem::run(Stream& stream) const {
  StagedBatch staged(stream.backend());
  const ForwardArgs args = args_on(stream, staged.stage(stream, inputs_.batch.view()));
  const OutputArray output(stream, inputs_.output_dtype, forward_output_size(args));
  tbe_forward(stream, args, output.view());
  Outputs outputs;
  outputs["output"] = output.to_host(stream);
  return outputs;
}

ForwardArgs ForwardProblem::args_on(Stream& stream, const JaggedView& batch) const {
  return {inputs_.tables->on(stream), inputs_.feature_table_map, batch, inputs_.pooling};
}

Verdict ForwardProblem::judge_output(const std::string& name, const HostArray& output) const {
  Verdict verdict{.compared = output.size()};
  std::tuple first_wrong(std::numeric_limits<int>::max(), std::int64_t{0}, std::int64_t{0});
  std::string how_wrong;
  std::int64_t wrong = 0;
  const DType dtype = inputs_.output_dtype;  // `output` may have been widened to fp32.
  std::vector excuses{DType::fp16, DType::bf16};

  plain::for_each_exact_bag(args_on(oracle(), inputs_.batch.view()), 1, [&](const auto& bag) {
    for (std::int64_t column = 0; column < std::ssize(bag.values); ++column) {
      const ExactSum exact{bag.values[column], bag.magnitudes[column], bag.length,
                           inputs_.pooling == Pooling::none};
      const float got = output.number(bag.output_start + column);
      const double ratio = error_over_bound(got, exact, dtype);
      // Any tie in a 16-bit output's rounding reaches the bound, which says nothing of the kernel.
      if (dtype == DType::fp32 || ratio > 1) verdict.worst = std::max(verdict.worst, ratio);
      if (ratio <= 1) continue;
      ++wrong;
      std::erase_if(excuses, [&](DType narrow) { return !right_if_widened(got, exact, narrow); });
      const std::tuple place(bag.feature, bag.bag, bag.output_start + column);
      if (place > first_wrong) continue;
      first_wrong = place;
      how_wrong = formatted("got {}, expected {:.9g} within {:.2g}", got, exact.value,
                            error_bound(exact, dtype));
    }
  });
  if (wrong > 0) {
    verdict.failure = formatted("{}: {} ({} of {} wrong)", place_of(name, std::get<2>(first_wrong)),
                                how_wrong, with_commas(wrong), counted(output.size(), "value"));
    if (dtype == DType::fp32 && !excuses.empty()) {
      verdict.failure +=
          formatted("; they would be right if output_dtype were {}", name_of(excuses.front()));
    }
  }
  return verdict;
}

std::string ForwardProblem::place_of(const std::string& /*name*/, std::int64_t position) const {
  const ForwardArgs args = args_on(oracle(), inputs_.batch.view());
  std::string place;
  plain::for_each_exact_bag(args, 1, [&](const auto& bag) {
    const std::int64_t column = position - bag.output_start;
    if (column < 0 || column >= std::ssize(bag.values)) return;
    place = formatted("table {} (feature {}), bag {}, column {}",
                      inputs_.tables->name(args.table_index(bag.feature)), bag.feature, bag.bag,
                      column);
  });
  return place;
}

}  // namespace embsim
