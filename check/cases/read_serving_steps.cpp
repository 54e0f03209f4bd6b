#include <limits>

#include "check/cases/case_readers.h"
#include "check/ops/bucketize.h"
#include "check/ops/quantize.h"
#include "check/ops/remap.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"

// The steps around a lookup in inference: routing, remapping, pruning and quantising.

namespace embsim {
namespace {

/// An optional array of settings from 0 to `most`, one for each feature.
template <class T>
void read_each(const CaseValue& inputs, const char* key, std::int64_t most, T Blocks::*setting,
               std::vector<Blocks>& blocks) {
  const auto given = inputs.find(key);
  if (!given) return;
  const HostArray values = given->integers(1);
  require_size(values.size(), std::ssize(blocks), given->place());
  for (std::int64_t f = 0; f < values.size(); ++f) {
    if (!in_range(values.integer(f), most + 1))
      throw given->error(fmt::format("has {}, which is not from 0 to {}", values.integer(f), most));
    blocks[f].*setting = static_cast<T>(values.integer(f));
  }
}

RemapInputs read_remap(const CaseValue& inputs, Module module) {
  RemapInputs remap{{module, inputs["zch_size"].integer()}, inputs["batches"].integer_rows()};
  require_count(remap.map.slots, std::int64_t{1} << 26, inputs["zch_size"].place());
  inputs.optional("total_num_buckets", remap.map.options.buckets);
  if (const auto size = inputs.find("input_hash_size"))
    remap.map.options.input_hash_size = size->integer();
  return remap;
}

}  // namespace

std::unique_ptr<Problem> read_quantize(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"rows", "bits", "layout", "row_alignment"});
  return std::make_unique<QuantizeProblem>(inputs["rows"].floats(2),
                                           read_format(inputs, RowLayout::fused));
}

std::unique_ptr<Problem> read_pruned(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"maps", "indices", "offsets", "B_offsets"});
  std::vector<TypedPruningMap> maps;
  for (const CaseValue& map : inputs["maps"].items()) {
    map.allow_keys({"entries", "hashed"});
    maps.push_back({map["entries"].all_integers(), false});
    map.optional("hashed", maps.back().hashed);
  }
  if (maps.empty()) throw inputs["maps"].error("is empty");
  TypedBatch batch = read_batch_with_b_offsets(inputs, std::ssize(maps));
  return std::make_unique<PrunedProblem>(std::move(maps), std::move(batch));
}

std::unique_ptr<Problem> read_bucketize(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"lengths", "indices", "block_sizes", "world_size", "total_num_blocks",
                     "keep_orig_idx", "keep_pruned", "weights", "B_offsets"});
  std::vector<Blocks> blocks;
  for (const std::int64_t size : inputs["block_sizes"].integers(1).integers())
    blocks.push_back({size});
  if (blocks.empty()) throw inputs["block_sizes"].error("is empty");
  read_each(inputs, "total_num_blocks", std::numeric_limits<int>::max(), &Blocks::total_num_blocks,
            blocks);
  read_each(inputs, "keep_orig_idx", 1, &Blocks::keep_orig_idx, blocks);
  read_each(inputs, "keep_pruned", 1, &Blocks::keep_pruned, blocks);
  TypedBatch batch = read_batch_of_lengths(inputs, std::ssize(blocks));
  read_weights(inputs, "weights", batch);
  return std::make_unique<BucketizeProblem>(std::move(blocks), inputs["world_size"].as<int>(),
                                            std::move(batch));
}

std::unique_ptr<Problem> read_mch(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"zch_size", "batches", "total_num_buckets", "input_hash_size", "policy",
                     "eviction_interval", "decay_exponent", "filter", "threshold_skew_multiplier",
                     "per_id_probability", "history_size"});
  RemapInputs remap = read_remap(inputs, Module::mch);
  MchOptions& options = remap.map.options.mch;
  options = {inputs["policy"].as<MchPolicy>(), inputs["eviction_interval"].as<int>()};
  inputs.optional("decay_exponent", options.decay_exponent);
  inputs.optional("filter", options.filter);
  inputs.optional("threshold_skew_multiplier", options.threshold_skew_multiplier);
  inputs.optional("per_id_probability", options.per_id_probability);
  inputs.optional("history_size", options.history_size);
  return std::make_unique<RemapProblem>(std::move(remap));
}

std::unique_ptr<Problem> read_hash(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"zch_size", "batches", "total_num_buckets", "input_hash_size", "max_probe",
                     "eviction", "ttl", "disable_fallback", "identities", "readonly"});
  RemapInputs remap = read_remap(inputs, Module::hash);
  HashOptions& options = remap.map.options.hash;
  inputs.optional("max_probe", options.max_probe);
  inputs.optional("eviction", options.eviction);
  inputs.optional("ttl", options.ttl);
  inputs.optional("disable_fallback", options.disable_fallback);
  inputs.optional("readonly", remap.readonly);
  if (const auto ids = inputs.find("identities")) remap.identities = ids->all_integers().integers();
  return std::make_unique<RemapProblem>(std::move(remap));
}

}  // namespace embsim
