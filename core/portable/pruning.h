#pragma once

#include "core/portable/features.h"
#include "embsim/quantize.h"

namespace embsim::portable {

/// A `PruningMap` as a step reads it.
struct PruningEntries {
  IntArray entries;
  bool hashed;

  bool operator==(const PruningEntries&) const = default;
};

/// Writes one index's new row, and returns false if the index lies beyond an array.
struct LookUpPruned {
  static constexpr Fault kFault = Fault::index_outside_table;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const PruningEntries map = maps.at(i);
    const Row row = indices[i];
    if (map.entries.size() == 0 || row == kPruned) {
      out[i] = row;
    } else if (map.hashed) {
      out[i] = probe(map.entries, row);
    } else if (in_range(row, map.entries.size())) {
      out[i] = map.entries[row];
    } else {
      return false;
    }
    return true;
  }

  Error error(std::int64_t i) const {
    return index_outside_table(i, indices[i], maps.feature_at(i), maps.at(i).entries.size());
  }

  EMBSIM_HOST_DEVICE static Row probe(IntArray pairs, Row row) {
    const std::uint64_t capacity = pairs.size() / 2;
    auto at = static_cast<std::int64_t>(
        2 * ((pairs.is_wide() ? fmix64(row) : fmix32(static_cast<std::uint32_t>(row))) % capacity));
    for (std::uint64_t tried = 0; tried < capacity && pairs[at] != -1; ++tried) {
      if (pairs[at] == row) return pairs[at + 1];
      at = at + 2 == pairs.size() ? 0 : at + 2;
    }
    return kPruned;
  }

  ByFeature<PruningEntries> maps;
  IntArray indices;
  Row* out;
};

template <class Launcher>
void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   RowIdView out) {
  auto& launcher = static_cast<Launcher&>(stream);
  require_rising(launcher, batch);
  const ByFeature<PruningEntries> by_feature(launcher, batch, [&](int f) {
    return PruningEntries{IntArray(maps[f].entries), maps[f].hashed};
  });
  launcher.require(out.size(), LookUpPruned{by_feature, IntArray(batch.indices), out.data()});
}

}  // namespace embsim::portable
