#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <vector>

#include "reference/plain/hashes.h"
#include "reference/plain/map_slots.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

/// MurmurHash3_x64_128 of one block, with seed 0, and its halves xored.
std::uint64_t murmur3(const std::array<std::uint64_t, 2>& block) {
  constexpr std::array<std::uint64_t, 2> kFactors{0x87c37b91114253d5, 0x4cf5ad432745937f};
  constexpr std::array<std::uint64_t, 2> kSummands{0x52dce729, 0x38495ab5};
  std::array<std::uint64_t, 2> state{};
  for (const int k : {0, 1}) {
    state[k] ^= std::rotl(block[k] * kFactors[k], 31 + 2 * k) * kFactors[1 - k];
    state[k] = 5 * (std::rotl(state[k], 27 + 4 * k) + state[1 - k]) + kSummands[k];
  }
  for (const int k : {0, 1}) state[k] ^= sizeof(block);
  for (const int k : {0, 1}) state[k] += state[1 - k];
  for (const int k : {0, 1}) state[k] = murmur_finaliser(state[k]);
  for (const int k : {0, 1}) state[k] += state[1 - k];
  return state[0] ^ state[1];
}

std::vector<Row> probed_rows(const HashTable& map, RawId id) {
  const auto [bucket, first, size] = BucketSlots::of(map.layout, id);
  const auto home = static_cast<std::int64_t>(murmur3({static_cast<std::uint64_t>(id), 0}) % size);
  std::vector<Row> rows(std::min<std::int64_t>(map.options.max_probe, size));
  for (std::int64_t turn = 0; Row & row : rows) row = first + (home + turn++) % size;
  return rows;
}

}  // namespace

void hash_find(Stream& /*stream*/, std::span<const HashTable> maps, const MapLookup& lookup) {
  for (const auto [table, first, count] : lookup.runs) {
    const HashTable& map = maps[table];
    for (std::int64_t i = first; i < first + count; ++i) {
      const RawId id = lookup.ids[i];
      const std::vector<Row> rows = probed_rows(map, id);
      const auto own = std::ranges::find(rows, id, [&](Row row) { return map.held[row]; });
      lookup.owned[i] = own != rows.end() && id != kHashEmpty ? 1 : 0;
      lookup.rows[i] = lookup.owned[i] != 0           ? *own
                       : map.options.disable_fallback ? kPruned
                                                      : rows[0];
    }
  }
}

std::int64_t hash_insert(Stream& /*stream*/, std::span<const HashTable> maps,
                         const HashInsertion& insertion) {
  std::set<std::pair<int, RawId>> new_ids;
  for (const auto [table, first, count] : insertion.runs) {
    const HashTable& map = maps[table];
    for (const RawId id : insertion.ids.subview(first, count)) {
      if (id == kHashEmpty) continue;
      const std::vector<Row> rows = probed_rows(map, id);
      const auto own = std::ranges::find(rows, id, [&](Row row) { return map.held[row]; });
      if (own != rows.end()) {
        map.expiries[*own] = std::max(map.expiries[*own], insertion.now + map.options.ttl);
      } else {
        new_ids.emplace(table, id);
      }
    }
  }

  std::int64_t count = 0;
  for (const auto& [table, id] : new_ids) {
    const HashTable& map = maps[table];
    const HashEviction eviction = map.options.eviction;
    std::vector<Row> rows = probed_rows(map, id);
    std::erase_if(rows, [&](Row row) {
      return map.held[row] != kHashEmpty &&
             (eviction == HashEviction::none || map.expiries[row] >= insertion.now);
    });
    if (rows.empty()) continue;
    const auto preference = [&](Row row) {
      return map.held[row] == kHashEmpty ? -1 : map.expiries[row];
    };
    const Row row =
        eviction == HashEviction::lru ? std::ranges::min(rows, {}, preference) : rows[0];
    insertion.reassigned.set(count++, table, row, id, map.held[row]);
    map.held[row] = id;
    map.expiries[row] = insertion.now + map.options.ttl;
  }
  return count;
}

}  // namespace embsim::plain
