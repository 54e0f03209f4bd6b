#include "embsim/bucketize.h"

#include <algorithm>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"

namespace embsim {
namespace {

HostArray lengths_of(const HostArray& offsets) {
  std::vector<std::int64_t> lengths;
  for (std::int64_t end = 1; end < offsets.size(); ++end)
    lengths.push_back(offsets.integer(end) - offsets.integer(end - 1));
  return converted(lengths, offsets.dtype());
}

/// Describes a batch that has "lengths" in place of "offsets".
void describe_lengths(CaseIo& io, TypedBatch& batch, std::int64_t features) {
  HostArray lengths = lengths_of(batch.offsets);
  io.required("indices", batch.indices);
  const auto given = io.required("lengths", lengths);
  describe_b_offsets(io, batch.shape);
  if (!given) return;
  std::vector<std::int64_t> offsets{0};
  for (const std::int64_t length : lengths.integers()) {
    if (!in_range(length, batch.indices.size() + 1))
      throw given->error(fmt::format("has a length of {}", length));
    offsets.push_back(offsets.back() + length);
  }
  if (offsets.back() != batch.indices.size())
    throw given->error(fmt::format("add up to {}, but there are {} indices", offsets.back(),
                                   batch.indices.size()));
  batch.offsets = converted(offsets, lengths.dtype());
  if (!batch.shape.is_variable()) batch.shape = fixed_shape(*given, lengths.size(), 0, features);
  require_size(lengths.size(), batch.shape.bags(), given->place());
}

/// The outputs are "lengths", "indices", "unbucketize_permute" and, if the batch has any,
/// "weights". The parts are the batch's indices.
struct BucketizeInputs {
  std::vector<Blocks> blocks;
  int world_size;
  TypedBatch batch;

  static std::string_view op() { return "block_bucketize"; }
  Parts parts() const { return all_parts(batch.indices.size()); }
  BucketizeInputs only(const Parts& kept) const { return {blocks, world_size, batch.only(kept)}; }

  void describe(CaseIo& io) {
    std::vector<std::int64_t> sizes;
    for (const Blocks& one : blocks) sizes.push_back(one.size);
    if (io.required("block_sizes", sizes, CaseIo::nonempty)) {
      for (const std::int64_t size : sizes) blocks.push_back({size});
    }
    describe_each(io, "total_num_blocks", &Blocks::total_num_blocks);
    describe_each(io, "keep_orig_idx", &Blocks::keep_orig_idx);
    describe_each(io, "keep_pruned", &Blocks::keep_pruned);
    describe_lengths(io, batch, std::ssize(blocks));
    describe_weights(io, "weights", batch);
    if (io.required("world_size", world_size))
      require_count(world_size, Buckets::kMost, "world_size");
  }

  /// An optional array with a setting for each feature, from 0 to the most that its type holds.
  template <class T>
  void describe_each(CaseIo& io, const char* key, T Blocks::*setting) {
    std::vector<std::int64_t> values;
    for (const Blocks& one : blocks) values.push_back(one.*setting);
    const bool is_default = std::ranges::count(values, 0) == std::ssize(values);
    io.put(key, values, is_default);
    const auto given = io.optional(key, values, /*is_written=*/false);
    if (!given) return;
    require_size(std::ssize(values), std::ssize(blocks), given->place());
    constexpr std::int64_t kMost = std::numeric_limits<T>::max();
    for (std::size_t f = 0; f < values.size(); ++f) {
      if (!in_range(values[f], kMost + 1))
        throw given->error(fmt::format("has {}, which is not from 0 to {}", values[f], kMost));
      blocks[f].*setting = static_cast<T>(values[f]);
    }
  }

  Outputs run(Stream& stream) const {
    const std::int64_t n = batch.indices.size();
    CallArrays arrays(stream);
    const View offsets =
        arrays.output<std::int64_t>("lengths", world_size * batch.shape.bags() + 1);
    block_bucketize(stream, blocks, world_size, arrays.input(batch),
                    {offsets, arrays.output<RawId>("indices", n),
                     arrays.output<std::int64_t>("unbucketize_permute", n),
                     arrays.output<float>("weights", std::ssize(batch.per_sample_weights))});
    Outputs outputs = arrays.take_outputs();
    outputs["lengths"] = lengths_of(outputs["lengths"]);  // The operator wrote offsets.
    if (batch.per_sample_weights.empty()) outputs.erase("weights");
    return outputs;
  }
};

std::unique_ptr<Problem> awkward_bucketize(Draw& draw) {
  Random random(draw.seed, draw.round);
  const int ranks = draw.choose("world_size", std::array{1, 2, 3, 8, 33}[draw.round % 5]);
  require_count(ranks, Buckets::kMost, "world_size");
  const DType type = draw.index_type(any_int_type(random));
  const int features = draw.features(random.pick({1, 2, 9, 40}));
  std::vector<Blocks> blocks(features);
  for (int f = 0; f < features; ++f) {
    Blocks& one = blocks[f];
    one = {random.pick<std::int64_t>({0, 1, 7, 1000, kPast32Bits, std::int64_t{1} << 61}),
           random.pick({0, 0, ranks, 4 * ranks, 5}), random.chance(0.3), random.chance(0.5)};
    one.size = draw.given ? ceil_div<Row>(draw.given->rows_of(f), ranks) : draw.rows(f, one.size);
    if (!draw.allows("total_num_blocks")) one.total_num_blocks = 0;
    one.keep_orig_idx &= draw.allows("keep_orig_idx");
    one.keep_pruned &= draw.allows("keep_pruned");
  }
  JaggedBatch batch = any_batch(
      random, draw, {features, 1500 / ranks, 600, draw.round % 3 == 1},
      [&](int f) { return 1 + std::min<std::int64_t>(blocks[f].size, 1000) * 2 * ranks; });
  const bool weighted = draw.choose("weights", draw.round % 2 == 1);
  for (RawId& id : batch.indices) {
    if (type == DType::int64 && draw.has_any_ids() && random.chance(0.2))
      id = spread(random.below(50));
    if (weighted) batch.per_sample_weights.push_back(random.signed_unit());
  }
  return exact_problem(
      BucketizeInputs{blocks, ranks, {batch, type, draw.offset_type(any_int_type(random))}});
}

Workload time_bucketize(Arena& arena, const WorkloadData& data) {
  constexpr int kRanks = 8;
  std::vector<Blocks> blocks;
  for (const Row rows : data.rows_by_feature()) blocks.push_back({ceil_div<Row>(rows, kRanks)});
  std::int64_t most_bags = 0;
  for (const JaggedBatch& batch : data.batches) most_bags = std::max(most_bags, batch.shape.bags());
  const Bucketized room{arena.array<std::int64_t>(kRanks * most_bags + 1), arena.per_index<RawId>(),
                        arena.per_index<std::int64_t>(), arena.per_index<float>()};
  const double bytes = 2 * data.batch_bytes() + 8 * data.lookups();
  return arena.workload(bytes, [=](Stream& stream, const TimedBatch& batch) {
    const JaggedView& ids = batch.jagged;
    block_bucketize(stream, blocks, kRanks, ids,
                    {room.offsets.subview(0, kRanks * ids.shape.bags() + 1),
                     batch.per_index(room.indices), batch.per_index(room.unbucketize_permute),
                     room.per_sample_weights.subview(0, ids.per_sample_weights.size())});
  });
}

}  // namespace

CheckedOperator bucketize_check() {
  return exact_operator(BucketizeInputs{}, awkward_bucketize, time_bucketize, "indices");
}

}  // namespace embsim
