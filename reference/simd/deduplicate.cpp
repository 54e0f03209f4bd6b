#include "core/portable/bag_contents.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

// A stable sort by a hash of their contents brings equal bags together, the first one in front.
// Bags with one hash are still compared, so the result is exact.

namespace embsim::simd {
namespace {

using portable::BagContents;
using portable::Bags;

constexpr int kBagHashBits = 33;

std::int64_t hash_of(const BagContents& contents, std::int64_t bag) {
  const Bags::Range range = contents.bags[bag];
  std::uint64_t hash = fmix64(bag / contents.samples + 1);
  for (std::int64_t i = range.first; i < range.first + range.length; ++i)
    hash = fmix64(hash + contents.bags.indices[i]) + contents.weight_bits(i);
  return static_cast<std::int64_t>(fmix64(hash) >> (64 - kBagHashBits));
}

/// Fills `out`, which has its shape, with the input's bags that `sources` names.
void copy_bags(SimdStream& cpu, const Bags input, const std::int32_t* sources, BackendBatch& out) {
  const std::int64_t count = out.shape.bags();
  const auto ends = cpu.workspace<Buffer<std::int32_t>>().resize(count);
  cpu.for_each(count, [=](std::int64_t bag) {
    ends[bag] = static_cast<std::int32_t>(input[sources[bag]].length);
  });
  SimdStream::inclusive_sum(ends);
  const View<std::int64_t> offsets = out.offsets.resize(count + 1);
  const View<RawId> ids = out.indices.resize(ends[count - 1]);
  const View<float> weights =
      out.per_sample_weights.resize(input.weights != nullptr ? ids.size() : 0);
  offsets[0] = 0;
  const auto copy_bag = [=](std::int64_t bag) {
    const Bags::Range from = input[sources[bag]];
    const std::int64_t first = sum_before(ends.data(), bag);
    offsets[bag + 1] = ends[bag];
    for (std::int64_t i = 0; i < from.length; ++i) ids[first + i] = input.indices[from.first + i];
    if (input.weights != nullptr)
      std::copy_n(input.weights + from.first, from.length, weights.data() + first);
  };
  cpu.for_each(count, copy_bag, kBagWeight);
}

struct DeduplicationWorkspace {
  const Backend& backend;
  Buffer<std::int32_t> originals{backend};    ///< By bag: the first bag that equals it.
  Buffer<std::int32_t> kept_so_far{backend};  ///< By bag: the originals up to and including it.
  Buffer<std::int64_t> sizes{backend};        ///< By feature: how many of its bags are originals.
};

}  // namespace

void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  auto& cpu = static_cast<SimdStream&>(stream);
  auto& scratch = cpu.workspace<DeduplicationWorkspace>();
  auto& sort = cpu.workspace<PairSort<>>();
  const std::int64_t n = batch.shape.bags();
  const std::int64_t samples = batch.shape.batch_size(0, 0);
  const BagContents contents{Bags(batch), samples};

  const Keyed<> hashes = sort.unsorted(n);
  const auto hash = [=](std::int64_t bag) { hashes.set(bag, hash_of(contents, bag)); };
  cpu.for_each(n, hash, kBagWeight);
  const Keyed<> sorted = sort.sorted(cpu, kBagHashBits);

  const View<std::int32_t> run_starts = sort.positions.view();  // The sort is done with these.
  cpu.for_each(n, [=](std::int64_t at) {
    const bool starts_run = at > 0 && sorted.keys[at] != sorted.keys[at - 1];
    run_starts[at] = starts_run ? static_cast<std::int32_t>(at) : 0;
  });
  SimdStream::inclusive_max(run_starts);

  const View<std::int32_t> originals = scratch.originals.resize(n);
  const View<std::int32_t> kept_so_far = scratch.kept_so_far.resize(n);
  const auto find_original = [=](std::int64_t at) {
    const std::int32_t bag = sorted.positions[at];
    std::int64_t first = run_starts[at];
    while (first < at && !contents.equal(sorted.positions[first], bag)) ++first;
    originals[bag] = sorted.positions[first];
    kept_so_far[bag] = first == at ? 1 : 0;
  };
  cpu.for_each(n, find_original, kBagWeight);
  SimdStream::inclusive_sum(kept_so_far);

  std::int32_t* sources = run_starts.data();  // By bag of the result: the bag that it copies.
  const View<std::int64_t> inverse = out.inverse_indices.resize(n);
  const View<std::int64_t> kept = scratch.sizes.resize(batch.shape.features());
  cpu.for_each(n, [=](std::int64_t bag) {
    const std::int64_t feature = bag / samples;
    const std::int32_t before = sum_before(kept_so_far.data(), feature * samples);
    const std::int32_t number = kept_so_far[originals[bag]] - 1;
    inverse[bag] = number - before;
    if (originals[bag] == bag) sources[number] = static_cast<std::int32_t>(bag);
    if (bag % samples == samples - 1) kept[feature] = kept_so_far[bag] - before;
  });

  std::vector<std::vector<std::int64_t>> sizes;
  for (const std::int64_t size : scratch.sizes.to_host(stream)) sizes.push_back({size});
  out.shape = BatchShape::variable(sizes);
  copy_bags(cpu, contents.bags, sources, out);
}

}  // namespace embsim::simd
