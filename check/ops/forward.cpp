#include <algorithm>
#include <cmath>
#include <set>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/error_bound.h"
#include "check/registry.h"
#include "core/portable/half.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

constexpr const char* kOutput = "output";

/// Whether `got` would be right, had it been stored in this 16-bit type and then widened.
bool right_if_widened(float got, const ExactSum& exact, DType narrow) {
  return rounded_to(narrow, got) == got && error_over_bound(got, exact, narrow) <= 1;
}

/// The one output is "output", and the parts are the bags.
class ForwardProblem final : public Problem {
 public:
  explicit ForwardProblem(ForwardInputs inputs) : inputs_(std::move(inputs)) {
    std::vector<float> values(inputs_.output_size());
    tbe_forward(oracle(), inputs_.on_host(), values);
    bags_ = plain::list_bags(inputs_.on_host());
    const auto nan = std::ranges::find_if(values, [](float x) { return std::isnan(x); });
    if (nan == values.end()) return;
    throw Error(place_of(nan - values.begin()),
                "has no right value, since NaN or infinity is among its rows or weights",
                "check with finite ones");
  }

  std::string_view op() const override {
    if (inputs_.tables->any_quantized()) return "tbe_forward_quantized";
    return inputs_.cache_lines ? "cached_tbe_forward" : "tbe_forward";
  }

  CaseInputs case_inputs() const override { return CaseIo::write(inputs_); }

  Outputs run(Stream& stream) const override {
    CallArrays arrays(stream);
    const ForwardArgs args{inputs_.tables->on(stream), inputs_.feature_table_map,
                           arrays.input(inputs_.batch), inputs_.pooling};
    const SmallCache cache(stream, inputs_, args);
    tbe_forward(stream, args, cache.rows(),
                arrays.output(kOutput, inputs_.output_dtype, forward_output_size(args)));
    return arrays.take_outputs();
  }

  Verdict judge(const Outputs& outputs) const override {
    if (outputs.empty()) return {};
    const HostArray& output = outputs.at(kOutput);
    if (Verdict size = judge_size(kOutput, output, inputs_.output_size()); !size.passed())
      return size;

    // An fp32 array may have been widened.
    const DType dtype = output.dtype() == DType::fp32 ? inputs_.output_dtype : output.dtype();
    Tally tally(kOutput, dtype == DType::fp32);
    std::vector excuses{DType::fp16, DType::bf16};
    const ForwardArgs args = inputs_.on_host();
    for (const plain::Bag& bag : bags_) {
      const auto [values, magnitudes] = plain::pool(args, bag);
      // A quantised element is two terms: its scaled code, and its row's bias.
      const bool coded = args.table_of(bag.feature).is_quantized();
      for (std::int64_t c = 0; c < std::ssize(values); ++c) {
        const ExactSum exact{values[c], magnitudes[c], coded ? 2 * bag.length : bag.length,
                             inputs_.pooling == Pooling::none && !coded};
        const float got = output.number(bag.output_start + c);
        const double ratio = error_over_bound(got, exact, dtype);
        tally.add({bag.output_start + c, got, exact.value, error_bound(exact, dtype), ratio});
        if (ratio <= 1) continue;
        std::erase_if(excuses, [&](DType narrow) { return !right_if_widened(got, exact, narrow); });
      }
    }
    Verdict verdict = tally.verdict([&](std::int64_t position) { return place_of(position); });
    if (!verdict.passed() && dtype == DType::fp32 && !excuses.empty()) {
      verdict.failure +=
          fmt::format("; all would be right if output_dtype were {}", name_of(excuses.front()));
    }
    return verdict;
  }

  HostArray adopt(const std::string& name, HostArray output) const override {
    require_output(name, {kOutput});
    inputs_.require_output_shape(name, output);
    return output;
  }

  std::vector<std::string> blind_spots(const Outputs& outputs) const override {
    std::vector<std::string> spots;
    note_unrounded(kOutput, outputs.at(kOutput), inputs_.output_dtype, spots);
    return spots;
  }

  std::vector<std::string> departures(const Outputs& outputs) const override {
    if (inputs_.pooling != Pooling::mean || inputs_.batch.per_sample_weights.empty()) return {};
    ForwardInputs summed = inputs_;
    summed.pooling = Pooling::sum;
    if (!ForwardProblem(std::move(summed)).judge(outputs).passed()) return {};
    return {"on the CPU, a weighted mean is not divided by L unless the output is fp32"};
  }

  Parts parts() const override { return all_parts(std::ssize(bags_)); }

  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    return bag_at(value.position);
  }

  Slice slice(const Parts& parts, const Outputs& outputs) const override {
    std::vector<plain::Bag> bags;
    for (const std::int64_t bag : parts) bags.push_back(bags_[bag]);
    const LookupSlice lookup(inputs_, bags,
                             [](int /*table*/, std::int64_t /*at*/) { return true; });
    Slice slice{forward_problem(lookup.inputs)};
    for (const auto& [name, output] : outputs) slice.outputs[name] = lookup.cut_output(output);
    return slice;
  }

  Parts fine_parts() const override { return LookupSlice::fine_parts(inputs_); }

  std::unique_ptr<Problem> thinned(const Parts& parts) const override {
    return forward_problem(LookupSlice::thinned(inputs_, parts).inputs);
  }

 private:
  std::int64_t bag_at(std::int64_t position) const {
    const auto started = [&](const plain::Bag& bag) { return bag.output_start <= position; };
    return std::partition_point(bags_.begin(), bags_.end(), started) - bags_.begin() - 1;
  }

  std::string place_of(std::int64_t position) const {
    const plain::Bag& bag = bags_[bag_at(position)];
    return fmt::format("table {} (feature {}), bag {}, column {}",
                       inputs_.tables->name(inputs_.on_host().table_index(bag.feature)),
                       bag.feature, bag.number, position - bag.output_start);
  }

  ForwardInputs inputs_;
  std::vector<plain::Bag> bags_;
};

static_assert(kAwkwardRounds == kWidths.size() * kFloatTypes.size());

/// Unless the case gives `output_dtype`, that is the type of its kernels' outputs.
std::unique_ptr<Problem> read_forward(const CaseSource& source) {
  auto forward = CaseIo::read<ForwardInputs>(source.inputs);
  std::set<DType> written;
  for (const KernelOutputs& kernel : source.kernels) {
    for (const auto& [name, output] : kernel.outputs) written.insert(output.dtype());
  }
  if (const auto dtype = source.inputs.find("output_dtype")) {
    for (const DType other : written) {
      if (other == DType::fp32 || other == forward.output_dtype) continue;
      throw Error(dtype->place(),
                  fmt::format("is {}, but an output is {}", dtype->text(), name_of(other)),
                  "make them agree, or leave it out");
    }
  } else if (written.size() == 1) {
    forward.output_dtype = *written.begin();
  }
  return forward_problem(std::move(forward));
}

std::unique_ptr<Problem> awkward_forward(Draw& draw) {
  Random random(draw.seed, draw.round);
  return forward_problem(any_lookup(random, draw));
}

HostArray quantized(const HostArray& rows, const RowFormat& format) {
  const auto dim = static_cast<int>(rows.shape()[1]);
  HostArray bytes(DType::uint8, {rows.shape()[0], format.row_bytes(dim)});
  quantize_rows(oracle(), {rows.view(), dim}, format, view_as<std::uint8_t>(writable(bytes)));
  return bytes;
}

std::unique_ptr<Problem> awkward_quantized_forward(Draw& draw) {
  Random random(~draw.seed, ~draw.round);
  ForwardInputs inputs = any_lookup(random, draw);
  const auto floats = std::exchange(inputs.tables, std::make_shared<CheckTables>());
  RowFormat format = any_format(random, draw, bits_in_turn(draw));
  const bool mixes = draw.allows("mixed_tables") && inputs.pooling != Pooling::none;
  for (int t = 0; t < floats->size(); ++t) {
    const bool differs = t > 0 && mixes && random.chance(0.5);
    if (differs) format = any_format(random, draw, random.pick({2, 4, 8, 16}));
    const HostArray& rows = floats->at(t);
    const bool stays_float = differs && random.chance(0.2) && !draw.supported.has("bits");
    inputs.tables->add(floats->name(t), stays_float ? rows : quantized(rows, format),
                       {{}, floats->on_host()[t].dim, format});
    if (const TallTable* tall = floats->tall(t)) inputs.tables->make_tall(*tall);
  }
  return forward_problem(std::move(inputs));
}

/// The tables have the data's types or, with `bits`, are quantised to so many.
Workload time_forward(std::optional<int> bits, Arena& arena, const WorkloadData& data) {
  const RowFormat format{bits.value_or(8)};
  const auto bytes_of = [&](const TableSpec& table) {
    return bits ? format.row_bytes(table.dim) : table.dim * size_of(table.dtype);
  };
  std::vector<TableView> tables;
  for (const TableSpec& table : data.tables) {
    const AnyView rows =
        bits ? arena.array<std::uint8_t>(table.rows * bytes_of(table)) : arena.weights_of(table);
    tables.push_back({rows, table.dim, format});
  }
  const auto args_for = [tables, map = data.feature_table_map,
                         pooling = data.tables.front().pooling](const JaggedView& batch) {
    return ForwardArgs{tables, map, batch, pooling};
  };
  const View output = arena.make_output(
      [&](const JaggedView& batch) { return forward_output_size(args_for(batch)); });
  const double bytes = data.batch_bytes() + arena.output_bytes + data.row_bytes(bytes_of);
  return arena.workload(bytes, [=](Stream& stream, const TimedBatch& batch) {
    tbe_forward(stream, args_for(batch.jagged), batch.output(output));
  });
}

}  // namespace

void ForwardInputs::describe(CaseIo& io) {
  describe_lookup(io, *this);
  io.optional("output_dtype", output_dtype, output_dtype != DType::fp32, read_float_dtype);
}

std::unique_ptr<Problem> forward_problem(ForwardInputs inputs) {
  return std::make_unique<ForwardProblem>(std::move(inputs));
}

CheckedOperator forward_check() {
  constexpr TimedShapes kAll{
      .has_rows = true, .wide_rows = true, .fp16 = true, .uniform_ids = true, .single_ids = true};
  const auto workload = timed("tbe_forward", std::bind_front(time_forward, std::nullopt), kAll);
  return {{"tbe_forward"}, read_forward, awkward_forward,
          {workload},      kOutput,      /*only_floats=*/true};
}

CheckedOperator quantized_forward_check() {
  constexpr const char* kOp = "tbe_forward_quantized";
  std::vector<TimedOperator> workloads;
  for (const int bits : {8, 4, 2}) {
    workloads.push_back(timed(fmt::format("{}/int{}", kOp, bits),
                              std::bind_front(time_forward, bits),
                              {.has_rows = true, .wide_rows = true}));
  }
  return {{kOp}, read_forward, awkward_quantized_forward, workloads, kOutput, /*only_floats=*/true};
}

}  // namespace embsim
