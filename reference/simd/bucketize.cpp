#include "core/portable/bucketize.h"

#include "core/portable/features.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

// A stable sort by rank leaves each rank's ids in the order of their bags.

namespace embsim::simd {

void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  auto& cpu = static_cast<SimdStream&>(stream);
  auto& sort = cpu.workspace<PairSort<>>();
  const portable::ByFeature<portable::Route> routes(
      cpu, batch, [&](int f) { return portable::Route::of(blocks[f], world_size); });
  const portable::Bags input(batch);
  const std::int64_t n = input.indices.size();
  const std::int64_t bags = batch.shape.bags();

  const Keyed<> ranks = sort.unsorted(n);
  cpu.for_each(n, [=](std::int64_t i) { ranks.set(i, routes.at(i).rank_of(input.indices[i])); });
  const Keyed<> by_rank = sort.sorted(cpu, bits_for(world_size - 1));

  cpu.for_each(n, [=](std::int64_t to) {
    const std::int64_t from = by_rank.positions[to];
    out.indices[to] = routes.at(from).local_id(input.indices[from], by_rank.keys[to]);
    out.unbucketize_permute[from] = to;
    if (input.weights != nullptr) out.per_sample_weights[to] = input.weights[from];
  });

  // A rank's bag starts after the ids of earlier ranks, and that rank's own from earlier bags.
  cpu.for_each(out.offsets.size(), [=](std::int64_t at) {
    const std::int64_t rank = at / bags;
    const std::int64_t start = input.offsets[at % bags];
    out.offsets[at] = last_started<std::int64_t>(0, n, [&](std::int64_t count) {
      const std::int64_t its_rank = by_rank.keys[count - 1];
      return its_rank < rank || (its_rank == rank && by_rank.positions[count - 1] < start);
    });
  });
}

}  // namespace embsim::simd
