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

std::vector<Row> probed_rows(const MapLayout& layout, const HashOptions& options, RawId id) {
  const auto [bucket, first, size] = BucketSlots(layout, id);
  const auto home = static_cast<std::int64_t>(murmur3({static_cast<std::uint64_t>(id), 0}) % size);
  std::vector<Row> rows(std::min<std::int64_t>(options.max_probe, size));
  for (std::int64_t turn = 0; Row & row : rows) row = first + (home + turn++) % size;
  return rows;
}

}  // namespace

void hash_find(Stream& /*stream*/, const MapLookup& lookup) {
  for (std::int64_t i = 0; i < lookup.ids.size(); ++i) {
    const RawId id = lookup.ids[i];
    const std::vector<Row> rows = probed_rows(lookup.layout, lookup.hash, id);
    const auto own = std::ranges::find(rows, id, [&](Row row) { return lookup.held[row]; });
    lookup.owned[i] = own != rows.end() && id != kHashEmpty ? 1 : 0;
    lookup.rows[i] = lookup.owned[i] != 0 ? *own : lookup.hash.disable_fallback ? kPruned : rows[0];
  }
}

std::int64_t hash_insert(Stream& /*stream*/, const HashInsertion& insertion) {
  const HashOptions& options = insertion.options;
  const auto id_in = [&](Row row) { return insertion.held[row]; };
  const auto expiry_of = [&](Row row) { return insertion.expiries[row]; };
  const std::int64_t expiry = insertion.now + options.ttl;

  std::set<std::pair<int, RawId>> new_ids;
  for (const RawId id : insertion.ids) {
    if (id == kHashEmpty) continue;
    const std::vector<Row> rows = probed_rows(insertion.layout, options, id);
    if (const auto own = std::ranges::find(rows, id, id_in); own != rows.end()) {
      insertion.expiries[*own] = std::max(expiry_of(*own), expiry);
    } else {
      new_ids.emplace(BucketSlots(insertion.layout, id).bucket, id);
    }
  }

  std::int64_t count = 0;
  for (const auto& [bucket, id] : new_ids) {
    std::vector<Row> rows = probed_rows(insertion.layout, options, id);
    std::erase_if(rows, [&](Row row) {
      return id_in(row) != kHashEmpty &&
             (options.eviction == HashEviction::none || expiry_of(row) >= insertion.now);
    });
    if (rows.empty()) continue;
    const auto preference = [&](Row row) { return id_in(row) == kHashEmpty ? -1 : expiry_of(row); };
    const Row row =
        options.eviction == HashEviction::lru ? std::ranges::min(rows, {}, preference) : rows[0];
    insertion.reassigned[count++] = {row, id, id_in(row)};
    insertion.held[row] = id;
    insertion.expiries[row] = expiry;
  }
  return count;
}

}  // namespace embsim::plain
