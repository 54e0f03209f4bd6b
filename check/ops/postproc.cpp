#include "embsim/postproc.h"
#include <array>
#include "check/problem.h"
#include "core/names.h"

#include <algorithm>
#include <limits>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/ops/preconditions.h"
#include "core/staging.h"

namespace embsim {

enum class PostprocOp : std::uint8_t {
  permute_features,
  truncate_bags,
  hash_ids,
  clamp_ids,
  append_negatives,
  weigh_positions,
  deduplicate_bags,
};

template <>
inline constexpr auto kNames<PostprocOp> =
    std::to_array<std::string_view>({"permute_features", "truncate_bags", "hash_ids", "clamp_ids",
                                     "append_negatives", "weigh_positions", "deduplicate_bags"});

/// Each operator reads only its own settings.
struct PostprocInputs {
  /// What case files call `numbers`. Null if the operator has none.
  const char* name_of_numbers() const;

  PostprocOp op;
  TypedBatch batch;
  std::vector<std::int64_t> numbers{};  ///< The order, the most lengths, or the rows.
  Keep keep = Keep::first;
  Negatives negatives{};
  std::vector<float> position_weights{};
};

/// Its outputs are "offsets", "indices" and, if it has any, "weights" and "inverse_indices", none
/// of which can be sliced. Its parts are its indices.
class PostprocProblem final : public ExactProblem {
 public:
  explicit PostprocProblem(PostprocInputs inputs);

  std::string_view op() const override { return name_of(inputs_.op); }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  Parts parts() const override { return all_parts(inputs_.batch.indices.size()); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  PostprocInputs inputs_;
};

struct ExpansionInputs {
  std::vector<std::int64_t> batch_sizes;  ///< By feature, after deduplication.
  std::vector<std::int64_t> inverse_indices;
  std::vector<std::int64_t> dims;
  std::vector<float> pooled;
  std::vector<float> grad_output;
};

/// Its outputs are "output" and "grad_pooled".
class ExpansionProblem final : public ExactProblem {
 public:
  explicit ExpansionProblem(ExpansionInputs inputs);

  std::string_view op() const override { return "expand_pooled"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

 private:
  ExpansionInputs inputs_;
};

namespace {

/// Numbers that are too large stay so.
std::vector<int> narrowed(const std::vector<std::int64_t>& numbers) {
  using Limits = std::numeric_limits<int>;
  std::vector<int> narrow;
  for (const std::int64_t number : numbers)
    narrow.push_back(
        static_cast<int>(std::clamp<std::int64_t>(number, Limits::min(), Limits::max())));
  return narrow;
}

void apply(Stream& stream, const PostprocInputs& inputs, const JaggedView& batch,
           View<const float> position_weights, BackendBatch& out) {
  switch (inputs.op) {
    case PostprocOp::permute_features:
      return permute_features(stream, batch, narrowed(inputs.numbers), out);
    case PostprocOp::truncate_bags:
      return truncate_bags(stream, batch, inputs.numbers, inputs.keep, out);
    case PostprocOp::hash_ids:
      return hash_ids(stream, batch, inputs.numbers, out);
    case PostprocOp::clamp_ids:
      return clamp_ids(stream, batch, inputs.numbers, out);
    case PostprocOp::append_negatives:
      return append_negatives(stream, batch, inputs.numbers, inputs.negatives, out);
    case PostprocOp::weigh_positions:
      return weigh_positions(stream, batch, position_weights, out);
    case PostprocOp::deduplicate_bags:
      return deduplicate_bags(stream, batch, out);
  }
}

}  // namespace

const char* PostprocInputs::name_of_numbers() const {
  if (op == PostprocOp::permute_features) return "order";
  if (op == PostprocOp::truncate_bags) return "max_lengths";
  return op < PostprocOp::weigh_positions ? "rows" : nullptr;
}

PostprocProblem::PostprocProblem(PostprocInputs inputs) : inputs_(std::move(inputs)) {
  expect(run(oracle()));
}

CaseInputs PostprocProblem::case_inputs() const {
  const TypedBatch& batch = inputs_.batch;
  CaseInputs fields{{"features", std::int64_t{batch.shape.features()}},
                    {"indices", batch.indices},
                    {"offsets", batch.offsets}};
  if (!batch.per_sample_weights.empty())
    fields.emplace_back("per_sample_weights", HostArray(batch.per_sample_weights));
  batch.add_b_offsets(fields);
  if (const char* name = inputs_.name_of_numbers())
    fields.emplace_back(name, HostArray(inputs_.numbers));
  if (inputs_.op == PostprocOp::truncate_bags)
    fields.emplace_back("keep", std::string(name_of(inputs_.keep)));
  if (inputs_.op == PostprocOp::weigh_positions)
    fields.emplace_back("position_weights", HostArray(inputs_.position_weights));
  if (inputs_.op == PostprocOp::append_negatives) {
    const auto& [count, seed, samples] = inputs_.negatives;
    fields.insert(fields.end(), {{"count", std::int64_t{count}},
                                 {"seed", static_cast<std::int64_t>(seed)},
                                 {"first_sample", samples.first},
                                 {"sample_stride", samples.stride}});
  }
  return fields;
}

Outputs PostprocProblem::run(Stream& stream) const {
  StagedBatch batch(stream.backend());
  StagedArray weights(stream.backend());
  BackendBatch out(stream.backend());
  apply(stream, inputs_, batch.stage(stream, inputs_.batch.view()),
        weights.stage(stream, View<const float>(inputs_.position_weights)), out);

  const JaggedBatch result = out.to_host(stream);
  Outputs outputs{{"offsets", HostArray(result.offsets)}, {"indices", HostArray(result.indices)}};
  if (!inputs_.batch.per_sample_weights.empty() || inputs_.op == PostprocOp::weigh_positions)
    outputs["weights"] = HostArray(result.per_sample_weights);
  if (inputs_.op == PostprocOp::deduplicate_bags)
    outputs["inverse_indices"] = HostArray(out.inverse_indices.to_host(stream));
  return outputs;
}

Slice PostprocProblem::slice(const Parts& parts, const Outputs& /*outputs*/) const {
  PostprocInputs fewer = inputs_;
  fewer.batch = inputs_.batch.only(parts);
  return {std::make_unique<PostprocProblem>(std::move(fewer))};
}

ExpansionProblem::ExpansionProblem(ExpansionInputs inputs) : inputs_(std::move(inputs)) {
  expect(run(oracle()));
}

CaseInputs ExpansionProblem::case_inputs() const {
  return {{"batch_sizes", HostArray(inputs_.batch_sizes)},
          {"inverse_indices", HostArray(inputs_.inverse_indices)},
          {"dims", HostArray(inputs_.dims)},
          {"pooled", HostArray(inputs_.pooled)},
          {"grad_output", HostArray(inputs_.grad_output)}};
}

Outputs ExpansionProblem::run(Stream& stream) const {
  std::vector<std::vector<std::int64_t>> sizes;
  for (const std::int64_t size : inputs_.batch_sizes) sizes.push_back({size});
  const std::vector<int> dims = narrowed(inputs_.dims);
  const OutputArray inverse(stream, inputs_.inverse_indices);
  const OutputArray pooled(stream, inputs_.pooled);
  const OutputArray grad_output(stream, inputs_.grad_output);
  const OutputArray output(stream, DType::fp32, std::ssize(inputs_.grad_output));
  const OutputArray grad_pooled(stream, DType::fp32, std::ssize(inputs_.pooled));

  const Expansion expansion{BatchShape::variable(sizes), inverse.as<std::int64_t>(), dims};
  expand_pooled_backward(stream, expansion, grad_output.as<float>(), grad_pooled.as<float>());
  expand_pooled(stream, expansion, pooled.as<float>(), output.as<float>());
  return {{"output", output.to_host(stream)}, {"grad_pooled", grad_pooled.to_host(stream)}};
}

namespace {

std::vector<float> read_flat(const Value& value) {
  const HostArray array = read_fp32(value, std::nullopt);
  std::vector<float> values(array.size());
  for (std::int64_t i = 0; i < array.size(); ++i) values[i] = array.number(i);
  return values;
}

/// Those that are no setting of this operator are refused with the misspelt ones.
void require_own_keys(const Value& inputs, const PostprocInputs& postproc) {
  std::vector<std::string_view> keys{"features", "indices", "offsets", "per_sample_weights",
                                     "B_offsets"};
  if (const char* name = postproc.name_of_numbers()) keys.emplace_back(name);
  if (postproc.op == PostprocOp::truncate_bags) keys.emplace_back("keep");
  if (postproc.op == PostprocOp::weigh_positions) keys.emplace_back("position_weights");
  if (postproc.op == PostprocOp::append_negatives)
    keys.insert(keys.end(), {"count", "seed", "first_sample", "sample_stride"});
  inputs.allow_keys(keys);
}

std::unique_ptr<Problem> read_postproc(const CaseSource& source) {
  const Value& inputs = source.inputs;
  const auto op = parse_name<PostprocOp>(source.op, "op");
  PostprocInputs postproc{op, {}};
  require_own_keys(inputs, postproc);
  const auto features = inputs["features"].as<std::int64_t>();
  require_count(features, 1 << 20, inputs["features"].place());
  postproc.batch = read_batch_with_b_offsets(inputs, features);
  require_features(postproc.batch.shape, features);
  read_weights(inputs, "per_sample_weights", postproc.batch);
  if (const char* name = postproc.name_of_numbers())
    postproc.numbers = read_integers(inputs[name], 1).integers();
  if (op == PostprocOp::weigh_positions)
    postproc.position_weights = read_flat(inputs["position_weights"]);
  inputs.read_key("keep", postproc.keep);
  inputs.read_key("count", postproc.negatives.count);
  inputs.read_key("seed", postproc.negatives.seed);
  inputs.read_key("first_sample", postproc.negatives.samples.first);
  inputs.read_key("sample_stride", postproc.negatives.samples.stride);
  return std::make_unique<PostprocProblem>(std::move(postproc));
}

std::unique_ptr<Problem> read_expansion(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"batch_sizes", "inverse_indices", "dims", "pooled", "grad_output"});
  return std::make_unique<ExpansionProblem>(
      ExpansionInputs{read_integers(inputs["batch_sizes"], 1).integers(),
                      read_all_integers(inputs["inverse_indices"]).integers(),
                      read_integers(inputs["dims"], 1).integers(), read_flat(inputs["pooled"]),
                      read_flat(inputs["grad_output"])});
}

std::vector<float> any_floats(Random& random, std::int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = random.signed_unit();
  return values;
}

std::int64_t any_number(Random& random, PostprocOp op, int features) {
  if (op == PostprocOp::permute_features) return random.below(features);
  return random.pick<std::int64_t>({0, 1, 2, 7, 1000, kPast32Bits});
}

std::unique_ptr<Problem> awkward_postproc(std::uint64_t seed, int round) {
  Random random(seed, round);
  const auto op = static_cast<PostprocOp>(round % kNames<PostprocOp>.size());
  const bool deduplicates = op == PostprocOp::deduplicate_bags;
  const int features = random.pick({1, 2, 9, 40});
  const DType type = any_int_type(random);
  // Few ids and weights, so that bags repeat, or differ in little.
  const std::int64_t ids = deduplicates ? random.pick({1, 2, 5}) : 2000;
  JaggedBatch batch =
      any_batch(random, any_shape(random, features, 600, !deduplicates && round % 3 == 1), 900,
                [&](int /*feature*/) { return ids; });
  for (RawId& id : batch.indices) {
    if (type == DType::int64 && random.chance(0.1)) id = spread(random.below(ids));
    if (round % 2 == 1) batch.per_sample_weights.push_back(random.pick({0.3F, 0.3F, 0.0F, -0.0F}));
  }

  PostprocInputs inputs{op, TypedBatch(batch, type, any_int_type(random))};
  inputs.numbers.resize(op == PostprocOp::permute_features ? random.between(1, 12) : features);
  for (std::int64_t& number : inputs.numbers) number = any_number(random, op, features);
  inputs.keep = any_of<Keep>(random);
  inputs.negatives = {random.pick({1, 3}),
                      seed >> 1,
                      {random.pick<std::int64_t>({0, kPast32Bits}), random.pick({1, 4})}};
  inputs.position_weights = any_floats(random, features * random.pick<std::int64_t>({1, 3, 50}));
  return std::make_unique<PostprocProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_expansion(std::uint64_t seed, int round) {
  Random random(seed, round);
  const int width = kWidths[round % kWidths.size()];
  const std::int64_t samples = width > 100 ? 2 : random.pick({0, 1, 5, 33});
  ExpansionInputs inputs;
  std::int64_t pooled = 0;
  std::int64_t whole = 0;
  for (int left = width > 500 ? 1 : random.pick({1, 2, 4}); left > 0; --left) {
    const std::int64_t bags = random.between(samples > 0 ? 1 : 0, samples + 1);
    inputs.batch_sizes.push_back(bags);
    inputs.dims.push_back(left == 1 ? width : random.pick({1, 4, 33}));
    for (std::int64_t s = 0; s < samples; ++s) inputs.inverse_indices.push_back(random.below(bags));
    pooled += bags * inputs.dims.back();
    whole += samples * inputs.dims.back();
  }
  inputs.pooled = any_floats(random, pooled);
  inputs.grad_output = any_floats(random, whole);
  return std::make_unique<ExpansionProblem>(std::move(inputs));
}

}  // namespace

CheckedOperator postproc_check() {
  return {{kNames<PostprocOp>.begin(), kNames<PostprocOp>.end()}, read_postproc, awkward_postproc};
}

CheckedOperator expansion_check() { return {{"expand_pooled"}, read_expansion, awkward_expansion}; }

}  // namespace embsim
