#include "check/ops/bucketize.h"

#include <numeric>

#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"
#include "core/staging.h"

namespace embsim {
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

}  // namespace embsim
