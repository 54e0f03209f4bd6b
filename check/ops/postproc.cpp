#include "check/ops/postproc.h"

#include <algorithm>
#include <limits>

#include "core/staging.h"

namespace embsim {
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

}  // namespace embsim
