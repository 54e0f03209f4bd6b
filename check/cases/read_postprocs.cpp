#include "check/cases/case_readers.h"
#include "check/ops/postproc.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

std::vector<float> read_flat(const CaseValue& value) {
  const HostArray array = read_fp32(value, std::nullopt);
  std::vector<float> values(array.size());
  for (std::int64_t i = 0; i < array.size(); ++i) values[i] = array.number(i);
  return values;
}

/// Those that are no setting of this operator are refused with the misspelt ones.
void require_own_keys(const CaseValue& inputs, const PostprocInputs& postproc) {
  std::vector<std::string_view> keys{"features", "indices", "offsets", "per_sample_weights",
                                     "B_offsets"};
  if (const char* name = postproc.name_of_numbers()) keys.emplace_back(name);
  if (postproc.op == PostprocOp::truncate_bags) keys.emplace_back("keep");
  if (postproc.op == PostprocOp::weigh_positions) keys.emplace_back("position_weights");
  if (postproc.op == PostprocOp::append_negatives)
    keys.insert(keys.end(), {"count", "seed", "first_sample", "sample_stride"});
  for (const std::string& key : inputs.keys()) choose(key, keys, inputs.place());
}

}  // namespace

std::unique_ptr<Problem> read_postproc(PostprocOp op, const CaseValue& inputs) {
  PostprocInputs postproc{op, {}};
  require_own_keys(inputs, postproc);
  const std::int64_t features = inputs["features"].integer();
  require_count(features, 1 << 20, inputs["features"].place());
  postproc.batch = read_batch_with_b_offsets(inputs, features);
  require_features(postproc.batch.shape, features);
  read_weights(inputs, "per_sample_weights", postproc.batch);
  if (const char* name = postproc.name_of_numbers())
    postproc.numbers = inputs[name].integers(1).integers();
  if (op == PostprocOp::weigh_positions)
    postproc.position_weights = read_flat(inputs["position_weights"]);
  inputs.optional("keep", postproc.keep);
  inputs.optional("count", postproc.negatives.count);
  inputs.optional("seed", postproc.negatives.seed);
  inputs.optional("first_sample", postproc.negatives.samples.first);
  inputs.optional("sample_stride", postproc.negatives.samples.stride);
  return std::make_unique<PostprocProblem>(std::move(postproc));
}

std::unique_ptr<Problem> read_expansion(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"batch_sizes", "inverse_indices", "dims", "pooled", "grad_output"});
  return std::make_unique<ExpansionProblem>(ExpansionInputs{
      inputs["batch_sizes"].integers(1).integers(),
      inputs["inverse_indices"].all_integers().integers(), inputs["dims"].integers(1).integers(),
      read_flat(inputs["pooled"]), read_flat(inputs["grad_output"])});
}

}  // namespace embsim
