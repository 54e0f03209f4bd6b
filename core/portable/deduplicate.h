#pragma once

#include <cstring>

#include "core/portable/edit_bags.h"

// A stable sort by a hash of their contents brings equal bags together, the first one in front.
// Bags with one hash are still compared, so the result is exact.

namespace embsim::portable {

inline constexpr int kBagHashBits = 33;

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
      hash = fmix64(hash + bags.ids[i]) + weight_bits(i);
    return static_cast<std::int64_t>(fmix64(hash) >> (64 - kBagHashBits));
  }

  EMBSIM_HOST_DEVICE bool equal(std::int64_t one, std::int64_t other) const {
    const Bags::Range a = bags[one];
    const Bags::Range b = bags[other];
    if (one / samples != other / samples || a.length != b.length) return false;
    for (std::int64_t i = 0; i < a.length; ++i) {
      if (bags.ids[a.first + i] != bags.ids[b.first + i] ||
          weight_bits(a.first + i) != weight_bits(b.first + i))
        return false;
    }
    return true;
  }

  Bags bags;
  std::int64_t samples;
};

struct HashBags {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t bag) const {
    hashes[bag] = contents.hash(bag);
    numbers[bag] = static_cast<std::int32_t>(bag);
  }

  BagContents contents;
  std::int64_t* hashes;
  std::int32_t* numbers;
};

struct MarkNewHashes {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t at) const {
    run_starts[at] = at > 0 && hashes[at] != hashes[at - 1] ? static_cast<std::int32_t>(at) : 0;
  }

  const std::int64_t* hashes;
  std::int32_t* run_starts;
};

struct FindOriginals {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t at) const {
    std::int64_t first = run_starts[at];
    while (first < at && !contents.equal(sorted[first], sorted[at])) ++first;
    originals[sorted[at]] = sorted[first];
    is_original[sorted[at]] = first == at ? 1 : 0;
  }

  BagContents contents;
  const std::int32_t* sorted;
  const std::int32_t* run_starts;
  std::int32_t* originals;
  std::int32_t* is_original;
};

struct NumberOriginals {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t bag) const {
    const std::int64_t feature = bag / samples;
    const std::int32_t before = feature == 0 ? 0 : kept_so_far[feature * samples - 1];
    const std::int32_t number = kept_so_far[originals[bag]] - 1;
    inverse[bag] = number - before;
    if (originals[bag] == bag) sources[number] = static_cast<std::int32_t>(bag);
    if (bag % samples == samples - 1) sizes[feature] = kept_so_far[bag] - before;
  }

  std::int64_t samples;
  const std::int32_t* originals;
  const std::int32_t* kept_so_far;
  std::int64_t* inverse;
  std::int32_t* sources;
  std::int64_t* sizes;
};

struct DeduplicationWorkspace {
  explicit DeduplicationWorkspace(const Backend& backend)
      : sort(backend), originals(backend), kept_so_far(backend), sizes(backend) {}

  PairSort<DeduplicationWorkspace> sort;
  Buffer<std::int32_t> originals, kept_so_far;
  Buffer<std::int64_t> sizes;
};

template <class Launcher>
void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& s = launcher.template workspace<DeduplicationWorkspace>();
  const std::int64_t n = batch.shape.bags();
  const BagContents contents{Bags(batch), batch.shape.batch_size(0, 0)};
  require_rising(launcher, batch);

  s.sort.resize(n);
  launcher.for_each(n, HashBags{contents, s.sort.keys.data(), s.sort.values.data()}, kBagWeight);
  s.sort.run(launcher, kBagHashBits);
  const View<std::int32_t> spare = s.sort.values.view();
  launcher.for_each(n, MarkNewHashes{s.sort.sorted_keys.data(), spare.data()});
  launcher.inclusive_max(spare);
  launcher.for_each(n,
                    FindOriginals{contents, s.sort.sorted_values.data(), spare.data(),
                                  s.originals.resize(n).data(), s.kept_so_far.resize(n).data()},
                    kBagWeight);
  launcher.inclusive_sum(s.kept_so_far.view());
  launcher.for_each(n, NumberOriginals{contents.samples, s.originals.data(), s.kept_so_far.data(),
                                       out.inverse_indices.resize(n).data(), spare.data(),
                                       s.sizes.resize(batch.shape.features()).data()});

  std::vector<std::vector<std::int64_t>> sizes;
  for (const std::int64_t size : s.sizes.to_host(stream)) sizes.push_back({size});
  out.shape = BatchShape::variable(sizes);
  stream.fill(out.offsets.resize(out.shape.bags() + 1).subview(0, 1), 0);
  const BagEdit unchanged{0, 0};
  build_bags(launcher, {batch, {&unchanged, 1}, !batch.per_sample_weights.empty(), std::nullopt},
             spare.data(), out);
}

}  // namespace embsim::portable
