#include "embsim/postproc.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "core/ops/preconditions.h"

// The operators that rework a batch, and `expand_pooled`, which undoes `deduplicate_bags`.

namespace embsim {
namespace {

constexpr auto kPostprocs =
    std::to_array<std::string_view>({"permute_features", "truncate_bags", "hash_ids", "clamp_ids",
                                     "append_negatives", "weigh_positions", "deduplicate_bags"});

/// Integers as `int`s. A number that is too large for an operator is still so afterwards.
std::vector<int> narrowed(const std::vector<std::int64_t>& numbers) {
  using Limits = std::numeric_limits<int>;
  std::vector<int> narrow;
  for (const std::int64_t number : numbers)
    narrow.push_back(
        static_cast<int>(std::clamp<std::int64_t>(number, Limits::min(), Limits::max())));
  return narrow;
}

std::vector<float> read_flat(const Value& value) {
  const HostArray array = read_fp32(value, std::nullopt);
  return {array.as<float>().begin(), array.as<float>().end()};
}

/// Each operator reads only its own settings. The outputs are "offsets", "indices" and, if there
/// are any, "weights" and "inverse_indices". The parts are the batch's indices.
struct PostprocInputs {
  std::string name;  ///< One of `kPostprocs`.
  TypedBatch batch{};
  std::vector<std::int64_t> numbers{};  ///< The order, the most lengths, or the rows.
  Keep keep = Keep::first;
  Negatives negatives{};
  std::vector<float> position_weights{};

  std::string_view op() const { return name; }
  Parts parts() const { return all_parts(batch.indices.size()); }
  PostprocInputs only(const Parts& kept) const {
    return {name, batch.only(kept), numbers, keep, negatives, position_weights};
  }

  void describe(CaseIo& io) {
    std::int64_t features = batch.shape.features();
    const auto given = io.required("features", features);
    if (given) require_count(features, 1 << 20, given->place());
    describe_batch(io, batch, features);
    if (given) require_features(batch.shape, features);
    describe_weights(io, "per_sample_weights", batch);
    if (name == "permute_features") {
      io.required("order", numbers);
    } else if (name == "truncate_bags") {
      io.required("max_lengths", numbers);
      io.optional("keep", keep);
    } else if (name == "weigh_positions") {
      io.required("position_weights", position_weights, read_flat);
    } else if (name != "deduplicate_bags") {
      io.required("rows", numbers);
    }
    if (name != "append_negatives") return;
    io.optional("count", negatives.count);
    io.optional("seed", negatives.seed);
    io.optional("first_sample", negatives.samples.first);
    io.optional("sample_stride", negatives.samples.stride);
  }

  /// Calls the operator with these settings. `in` and `weights` are in the backend's memory.
  void apply(Stream& stream, const JaggedView& in, View<const float> weights,
             BackendBatch& out) const {
    if (name == "permute_features") permute_features(stream, in, narrowed(numbers), out);
    if (name == "truncate_bags") truncate_bags(stream, in, numbers, keep, out);
    if (name == "hash_ids") hash_ids(stream, in, numbers, out);
    if (name == "clamp_ids") clamp_ids(stream, in, numbers, out);
    if (name == "append_negatives") append_negatives(stream, in, numbers, negatives, out);
    if (name == "weigh_positions") weigh_positions(stream, in, weights, out);
    if (name == "deduplicate_bags") deduplicate_bags(stream, in, out);
  }

  Outputs run(Stream& stream) const {
    CallArrays arrays(stream);
    BackendBatch out(stream.backend());
    apply(stream, arrays.input(batch), arrays.input(position_weights), out);

    const JaggedBatch result = out.to_host(stream);
    Outputs outputs{{"offsets", HostArray(result.offsets)}, {"indices", HostArray(result.indices)}};
    if (!batch.per_sample_weights.empty() || name == "weigh_positions")
      outputs["weights"] = HostArray(result.per_sample_weights);
    if (name == "deduplicate_bags")
      outputs["inverse_indices"] = HostArray(out.inverse_indices.to_host(stream));
    return outputs;
  }
};

std::unique_ptr<Problem> read_postproc(const CaseSource& source) {
  return exact_problem(CaseIo::read(source.inputs, PostprocInputs{source.op}));
}

std::int64_t longest_bag(const JaggedBatch& batch) {
  std::int64_t longest = 0;
  for (std::size_t end = 1; end < batch.offsets.size(); ++end)
    longest = std::max(longest, batch.offsets[end] - batch.offsets[end - 1]);
  return longest;
}

std::unique_ptr<Problem> awkward_postproc(Draw& draw) {
  Random random(draw.seed, draw.round);
  const std::string op(draw.op.empty() ? kPostprocs[draw.round % kPostprocs.size()] : draw.op);
  const bool deduplicates = op == "deduplicate_bags";
  const int features = draw.features(random.pick({1, 2, 9, 40}));
  const DType type = draw.index_type(any_int_type(random));
  // Few ids and weights, so that bags repeat, or differ in little.
  const std::int64_t ids = deduplicates ? random.pick({1, 2, 5}) : 2000;
  JaggedBatch batch =
      any_batch(random, draw, {features, 600, 900, !deduplicates && draw.round % 3 == 1},
                [&](int /*feature*/) { return ids; });
  const bool weighted = draw.choose("per_sample_weights", draw.round % 2 == 1);
  for (RawId& id : batch.indices) {
    if (type == DType::int64 && draw.has_any_ids() && random.chance(0.1))
      id = spread(random.below(ids));
    if (weighted) batch.per_sample_weights.push_back(random.pick({0.3F, 0.3F, 0.0F, -0.0F}));
  }

  PostprocInputs inputs{op, TypedBatch(batch, type, draw.offset_type(any_int_type(random)))};
  const bool permutes = op == "permute_features";
  inputs.numbers.resize(permutes && !draw.given ? random.between(1, 12) : features);
  for (int f = 0; std::int64_t & number : inputs.numbers) {
    number = permutes ? random.below(features)
                      : draw.at_most("max_rows", random.pick<Row>({0, 1, 2, 7, 1000, kPast32Bits}));
    // The limit cuts only the last given rows, or the longest given bags.
    if (draw.given && !permutes)
      number =
          1 + (op == "truncate_bags" ? longest_bag(batch) : draw.given->rows_of(f++)) / 100 * 99;
  }
  inputs.keep = draw.choose("keep", any_of<Keep>(random));
  inputs.negatives = {random.pick({1, 3}),
                      draw.seed >> 1,
                      {random.pick<std::int64_t>({0, kPast32Bits}), random.pick({1, 4})}};
  const std::int64_t positions = draw.given ? 1 + longest_bag(batch) : random.pick({1, 3, 50});
  inputs.position_weights = any_floats(random, features * positions);
  return exact_problem(std::move(inputs));
}

/// `deduplicate_bags` needs a fixed shape, so under VBE all bags count as one feature's.
JaggedView with_fixed_shape(JaggedView batch) {
  if (batch.shape.is_variable()) batch.shape = BatchShape::fixed(1, batch.shape.bags());
  return batch;
}

/// Reverses the features, keeps the last ten ids of a bag, or has weights for ten positions.
Workload time_postproc(const std::string& op, Arena& arena, const WorkloadData& data) {
  constexpr std::int64_t kLength = 10;
  const auto features = std::ssize(data.feature_table_map);
  PostprocInputs settings{.name = op, .numbers = data.rows_by_feature(), .keep = Keep::last};
  if (op == "permute_features") std::iota(settings.numbers.rbegin(), settings.numbers.rend(), 0);
  if (op == "truncate_bags") settings.numbers.assign(features, kLength);
  if (op == "deduplicate_bags") {
    for (TimedBatch& batch : arena.batches) batch.jagged = with_fixed_shape(batch.jagged);
  }
  const View weights = arena.array<float>(features * kLength);
  const auto out = std::make_shared<BackendBatch>(arena.stream.backend());
  return arena.workload(data.batch_bytes(), [=](Stream& stream, const TimedBatch& batch) {
    settings.apply(stream, batch.jagged, weights, *out);
  });
}

/// The outputs are "output" and "grad_pooled".
struct ExpansionInputs {
  std::vector<std::int64_t> batch_sizes;  ///< Each feature's bags, after deduplication.
  std::vector<std::int64_t> inverse_indices;
  std::vector<std::int64_t> dims;
  std::vector<float> pooled;
  std::vector<float> grad_output;

  static std::string_view op() { return "expand_pooled"; }

  void describe(CaseIo& io) {
    io.required("batch_sizes", batch_sizes);
    io.required("inverse_indices", inverse_indices, read_integer_list);
    io.required("dims", dims);
    io.required("pooled", pooled, read_flat);
    io.required("grad_output", grad_output, read_flat);
  }

  Outputs run(Stream& stream) const {
    std::vector<std::vector<std::int64_t>> sizes;
    for (const std::int64_t size : batch_sizes) sizes.push_back({size});
    const std::vector<int> widths = narrowed(dims);
    CallArrays arrays(stream);
    const Expansion expansion{BatchShape::variable(sizes), arrays.input(inverse_indices), widths};
    expand_pooled_backward(stream, expansion, arrays.input(grad_output),
                           arrays.output<float>("grad_pooled", std::ssize(pooled)));
    expand_pooled(stream, expansion, arrays.input(pooled),
                  arrays.output<float>("output", std::ssize(grad_output)));
    return arrays.take_outputs();
  }
};

std::unique_ptr<Problem> awkward_expansion(Draw& draw) {
  Random random(draw.seed, draw.round);
  const int width = draw.dim(kWidths[draw.round % kWidths.size()]);
  const std::int64_t samples =
      draw.given ? draw.given->batch.shape.first_bag(1)
                 : draw.at_most("max_batch_size", width > 100 ? 2 : random.pick({0, 1, 5, 33}));
  ExpansionInputs inputs;
  std::int64_t pooled = 0;
  std::int64_t whole = 0;
  for (int left = draw.features(width > 500 ? 1 : random.pick({1, 2, 4})); left > 0; --left) {
    const std::int64_t bags = draw.given ? random.pick<std::int64_t>({1, samples + 1})
                                         : random.between(samples > 0 ? 1 : 0, samples + 1);
    inputs.batch_sizes.push_back(bags);
    inputs.dims.push_back(left == 1 ? width : draw.dim(random.pick({1, 4, 33})));
    for (std::int64_t s = 0; s < samples; ++s) inputs.inverse_indices.push_back(random.below(bags));
    pooled += bags * inputs.dims.back();
    whole += samples * inputs.dims.back();
  }
  inputs.pooled = any_floats(random, pooled);
  inputs.grad_output = any_floats(random, whole);
  if (draw.given) {  // Sums of small integers are exact in any order.
    for (float& value : inputs.grad_output) value = static_cast<float>(random.between(1, 8));
  }
  return exact_problem(std::move(inputs));
}

/// Each call expands the first batch, forward and backward.
Workload time_expansion(Arena& arena, const WorkloadData& data) {
  const auto distinct = std::make_shared<BackendBatch>(arena.stream.backend());
  deduplicate_bags(arena.stream, with_fixed_shape(arena.batches.front().jagged), *distinct);
  const int dim = data.tables.front().dim;
  const std::vector dims(distinct->shape.features(), dim);
  const View pooled = arena.array<float>(distinct->shape.bags() * dim);
  const View whole = arena.array<float>(distinct->inverse_indices.size() * dim);
  const double bytes = 8 * static_cast<double>(pooled.size() + whole.size());
  return arena.workload(bytes, [=](Stream& stream, const TimedBatch& /*batch*/) {
    const Expansion expansion{distinct->shape, distinct->inverse_indices.view(), dims};
    expand_pooled(stream, expansion, pooled, whole);
    expand_pooled_backward(stream, expansion, whole, pooled);
  });
}

}  // namespace

CheckedOperator postproc_check() {
  std::vector<TimedOperator> workloads;
  for (const std::string_view op : kPostprocs)
    workloads.push_back(timed(op, std::bind_front(time_postproc, std::string(op))));
  return {{kPostprocs.begin(), kPostprocs.end()},
          read_postproc,
          awkward_postproc,
          workloads,
          "indices"};
}

CheckedOperator expansion_check() {
  CheckedOperator entry = exact_operator(ExpansionInputs{}, awkward_expansion, time_expansion);
  entry.only_floats = true;
  return entry;
}

}  // namespace embsim
