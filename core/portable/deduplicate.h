#pragma once

#include <cstring>

#include "core/portable/edit_bags.h"

// A stable sort by a hash of their contents brings equal bags together, the first one in front.
// Bags with one hash are still compared, so the result is exact.

namespace embsim::portable {

inline constexpr int kBagHashBits = 33;

/// Hashes and compares bags by their feature, ids and weights.
struct BagContents {
  EMBSIM_HOST_DEVICE std::uint32_t weight_bits(std::int64_t i) const {
    std::uint32_t bits = 0;
    if (bags.weights != nullptr) std::memcpy(&bits, bags.weights + i, sizeof(bits));
    return bits;
  }

  EMBSIM_HOST_DEVICE std::int64_t hash(std::int64_t bag) const {
    const Bags::Range range = bags[bag];
    std::uint64_t hash = fmix64(bag / samples + 1);
    for (std::int64_t i = range.first; i < range.first + range.length; ++i)
      hash = fmix64(hash + bags.indices[i]) + weight_bits(i);
    return static_cast<std::int64_t>(fmix64(hash) >> (64 - kBagHashBits));
  }

  EMBSIM_HOST_DEVICE bool equal(std::int64_t one, std::int64_t other) const {
    const Bags::Range a = bags[one];
    const Bags::Range b = bags[other];
    if (one / samples != other / samples || a.length != b.length) return false;
    for (std::int64_t i = 0; i < a.length; ++i) {
      if (bags.indices[a.first + i] != bags.indices[b.first + i] ||
          weight_bits(a.first + i) != weight_bits(b.first + i))
        return false;
    }
    return true;
  }

  Bags bags;
  std::int64_t samples;
};

struct DeduplicationWorkspace {
  const Backend& backend;
  Buffer<std::int32_t> originals{backend};    ///< By bag: the first bag that equals it.
  Buffer<std::int32_t> kept_so_far{backend};  ///< By bag: the originals up to and including it.
  Buffer<std::int64_t> sizes{backend};        ///< By feature: how many of its bags are originals.
};

template <class Launcher>
void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& scratch = launcher.template workspace<DeduplicationWorkspace>();
  auto& sort = launcher.template workspace<PairSort<>>();
  const std::int64_t n = batch.shape.bags();
  const std::int64_t samples = batch.shape.batch_size(0, 0);
  const BagContents contents{Bags(batch), samples};
  require_rising(launcher, batch);

  const Keyed<> hashes = sort.unsorted(n);
  const auto hash = [=] EMBSIM_DEVICE(std::int64_t bag) { hashes.set(bag, contents.hash(bag)); };
  launcher.for_each(n, hash, kBagWeight);
  const Keyed<> sorted = sort.sorted(launcher, kBagHashBits);

  const View<std::int32_t> run_starts = sort.positions.view();  // The sort is done with these.
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t at) {
    const bool starts_run = at > 0 && sorted.keys[at] != sorted.keys[at - 1];
    run_starts[at] = starts_run ? static_cast<std::int32_t>(at) : 0;
  });
  launcher.inclusive_max(run_starts);

  const View<std::int32_t> originals = scratch.originals.resize(n);
  const View<std::int32_t> kept_so_far = scratch.kept_so_far.resize(n);
  const auto find_original = [=] EMBSIM_DEVICE(std::int64_t at) {
    const std::int32_t bag = sorted.positions[at];
    std::int64_t first = run_starts[at];
    while (first < at && !contents.equal(sorted.positions[first], bag)) ++first;
    originals[bag] = sorted.positions[first];
    kept_so_far[bag] = first == at ? 1 : 0;
  };
  launcher.for_each(n, find_original, kBagWeight);
  launcher.inclusive_sum(kept_so_far);

  std::int32_t* sources = run_starts.data();  // By bag of the result: the bag that it copies.
  const View<std::int64_t> inverse = out.inverse_indices.resize(n);
  const View<std::int64_t> kept = scratch.sizes.resize(batch.shape.features());
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t bag) {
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
  stream.fill(out.offsets.resize(out.shape.bags() + 1).subview(0, 1), 0);
  const BagEdit unchanged{0, 0};
  build_bags(launcher, {batch, {&unchanged, 1}, !batch.per_sample_weights.empty(), std::nullopt},
             sources, out);
}

}  // namespace embsim::portable
