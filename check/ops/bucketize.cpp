#include "embsim/bucketize.h"
#include "check/problem.h"

#include <numeric>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"
#include "core/staging.h"

namespace embsim {

/// Its outputs are "lengths", "indices", "unbucketize_permute" and, if it has any, "weights", none
/// of which can be sliced. Its parts are its indices.
class BucketizeProblem final : public ExactProblem {
 public:
  BucketizeProblem(std::vector<Blocks> blocks, int world_size, TypedBatch batch);

  std::string_view op() const override { return "block_bucketize"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(batch_.indices.size()); }
  Slice slice(const Parts& parts, const Outputs& /*outputs*/) const override {
    return {std::make_unique<BucketizeProblem>(blocks_, world_size_, batch_.only(parts))};
  }

 private:
  std::vector<Blocks> blocks_;
  int world_size_;
  TypedBatch batch_;
};

namespace {

HostArray lengths_of(const HostArray& offsets) {
  std::vector<std::int64_t> lengths = offsets.integers();
  std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  lengths.erase(lengths.begin());
  return converted(lengths, offsets.dtype());
}

}  // namespace

BucketizeProblem::BucketizeProblem(std::vector<Blocks> blocks, int world_size, TypedBatch batch)
    : blocks_(std::move(blocks)), world_size_(world_size), batch_(std::move(batch)) {
  require_count(world_size_, Buckets::kMost, "world_size");
  expect(run(oracle()));
}

CaseInputs BucketizeProblem::case_inputs() const {
  CaseInputs fields{{"lengths", lengths_of(batch_.offsets)},
                    {"indices", batch_.indices},
                    {"world_size", std::int64_t{world_size_}}};
  const auto add = [&](const char* name, auto Blocks::*setting) {
    std::vector<std::int64_t> values;
    values.reserve(blocks_.size());
    for (const Blocks& blocks : blocks_) values.push_back(blocks.*setting);
    fields.emplace_back(name, HostArray(values));
  };
  add("block_sizes", &Blocks::size);
  add("total_num_blocks", &Blocks::total_num_blocks);
  add("keep_orig_idx", &Blocks::keep_orig_idx);
  add("keep_pruned", &Blocks::keep_pruned);
  if (!batch_.per_sample_weights.empty())
    fields.emplace_back("weights", HostArray(batch_.per_sample_weights));
  batch_.add_b_offsets(fields);
  return fields;
}

Outputs BucketizeProblem::run(Stream& stream) const {
  StagedBatch staged(stream.backend());
  const OutputArray offsets(stream, DType::int64, world_size_ * batch_.shape.bags() + 1);
  const OutputArray indices(stream, DType::int64, batch_.indices.size());
  const OutputArray permute(stream, DType::int64, batch_.indices.size());
  const OutputArray weights(stream, DType::fp32, std::ssize(batch_.per_sample_weights));
  block_bucketize(stream, blocks_, world_size_, staged.stage(stream, batch_.view()),
                  {offsets.as<std::int64_t>(), indices.as<RawId>(), permute.as<std::int64_t>(),
                   weights.as<float>()});
  Outputs outputs{{"lengths", lengths_of(offsets.to_host(stream))},
                  {"indices", indices.to_host(stream)},
                  {"unbucketize_permute", permute.to_host(stream)}};
  if (!batch_.per_sample_weights.empty()) outputs["weights"] = weights.to_host(stream);
  return outputs;
}

namespace {

/// An optional array of settings from 0 to `most`, one for each feature.
template <class T>
void read_each(const Value& inputs, const char* key, std::int64_t most, T Blocks::*setting,
               std::vector<Blocks>& blocks) {
  const auto given = inputs.find(key);
  if (!given) return;
  const HostArray values = read_integers(*given, 1);
  require_size(values.size(), std::ssize(blocks), given->place());
  for (std::int64_t f = 0; f < values.size(); ++f) {
    if (!in_range(values.integer(f), most + 1))
      throw given->error(fmt::format("has {}, which is not from 0 to {}", values.integer(f), most));
    blocks[f].*setting = static_cast<T>(values.integer(f));
  }
}

std::unique_ptr<Problem> read_bucketize(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"lengths", "indices", "block_sizes", "world_size", "total_num_blocks",
                     "keep_orig_idx", "keep_pruned", "weights", "B_offsets"});
  std::vector<Blocks> blocks;
  for (const std::int64_t size : read_integers(inputs["block_sizes"], 1).integers())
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

std::unique_ptr<Problem> awkward_bucketize(std::uint64_t seed, int round) {
  Random random(seed, round);
  const int ranks = std::array{1, 2, 3, 8, 33}[round % 5];
  const DType type = any_int_type(random);
  std::vector<Blocks> blocks(random.pick({1, 2, 9, 40}));
  for (Blocks& one : blocks) {
    one = {random.pick<std::int64_t>({0, 1, 7, 1000, kPast32Bits, std::int64_t{1} << 61}),
           random.pick({0, 0, ranks, 4 * ranks, 5}), random.chance(0.3), random.chance(0.5)};
  }
  JaggedBatch batch = any_batch(
      random, any_shape(random, static_cast<int>(blocks.size()), 1500 / ranks, round % 3 == 1), 600,
      [&](int f) { return 1 + std::min<std::int64_t>(blocks[f].size, 1000) * 2 * ranks; });
  for (RawId& id : batch.indices) {
    if (type == DType::int64 && random.chance(0.2)) id = spread(random.below(50));
    if (round % 2 == 1) batch.per_sample_weights.push_back(random.signed_unit());
  }
  return std::make_unique<BucketizeProblem>(std::move(blocks), ranks,
                                            TypedBatch(batch, type, any_int_type(random)));
}

}  // namespace

CheckedOperator bucketize_check() {
  return {{"block_bucketize"}, read_bucketize, awkward_bucketize};
}

}  // namespace embsim
