#include "core/portable/hash_zch.h"

#include <vector>

#include "reference/simd/distinct_ids.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

using portable::Probe;

struct HashWorkspace {
  const Backend& backend;
  std::vector<std::vector<RawId>> ids_by_table{};
};

/// Inserts one map's ids, and returns how many entries of `reassigned` it wrote from `at` on. New
/// ids are sorted by bucket. One step then inserts all of a bucket's ids in ascending order, so the
/// result does not depend on the order of threads.
std::int64_t insert(SimdStream& stream, const HashTable& map, int table, ConstRawIdView all,
                    const HashInsertion& insertion, std::int64_t at) {
  auto& distinct = stream.workspace<DistinctIds>();
  auto& sort = stream.workspace<PairSort<>>();
  const std::int64_t n = distinct.find(stream, all);
  const RawId* ids = distinct.ids.data();
  const std::int64_t expiry = insertion.now + map.options.ttl;
  const int no_bucket = map.layout.buckets.count;  // The ids that need no slot sort last.

  const Keyed<> buckets = sort.unsorted(n);
  const auto stamp_if_known = [=](std::int64_t d) {
    const Probe probe(map.layout, map.options.max_probe, ids[d]);
    const Row row = probe.find(map.held, ids[d]);
    if (row >= 0 && map.expiries[row] < expiry) map.expiries[row] = expiry;
    buckets.set(d, row >= 0 || ids[d] == kHashEmpty ? no_bucket : probe.bucket());
  };
  stream.for_each(n, stamp_if_known, /*weight=*/8);
  const Keyed<> by_bucket = sort.sorted(stream, bits_for(no_bucket));

  const std::int64_t new_ids =
      std::lower_bound(by_bucket.keys, by_bucket.keys + n, no_bucket) - by_bucket.keys;
  stream.for_each(new_ids, [&](std::int64_t first) {
    const std::int64_t bucket = by_bucket.keys[first];
    if (first > 0 && by_bucket.keys[first - 1] == bucket) return;
    for (std::int64_t i = first; i < new_ids && by_bucket.keys[i] == bucket; ++i) {
      const RawId id = ids[by_bucket.positions[i]];
      const Probe probe(map.layout, map.options.max_probe, id);
      const Row row = probe.choose(map.held, map.expiries, map.options.eviction, insertion.now);
      if (row < 0) {
        insertion.reassigned.set_unused(at + i);
        continue;
      }
      insertion.reassigned.set(at + i, table, row, id, map.held[row]);
      map.held[row] = id;
      map.expiries[row] = expiry;
    }
  });
  return new_ids;
}

}  // namespace

void hash_find(Stream& stream, std::span<const HashTable> maps, const MapLookup& lookup) {
  for (const IdRun& run : lookup.runs) {
    const auto find_row = [=, map = maps[run.table]](std::int64_t in_run) {
      const std::int64_t i = run.first + in_run;
      const Probe probe(map.layout, map.options.max_probe, lookup.ids[i]);
      const Row row = probe.find(map.held, lookup.ids[i]);
      lookup.rows[i] = row >= 0 ? row : map.options.disable_fallback ? kPruned : probe[0];
      lookup.owned[i] = row >= 0 ? 1 : 0;
    };
    static_cast<SimdStream&>(stream).for_each(run.count, find_row, /*weight=*/8);
  }
}

std::int64_t hash_insert(Stream& stream, std::span<const HashTable> maps,
                         const HashInsertion& insertion) {
  auto& simd = static_cast<SimdStream&>(stream);
  auto& by_table = simd.workspace<HashWorkspace>().ids_by_table;
  by_table.resize(maps.size());
  for (std::vector<RawId>& ids : by_table) ids.clear();
  for (const auto [table, first, count] : insertion.runs) {
    const View run = insertion.ids.subview(first, count);
    by_table[table].insert(by_table[table].end(), run.begin(), run.end());
  }
  std::int64_t written = 0;
  for (int t = 0; t < std::ssize(maps); ++t) {
    if (!by_table[t].empty()) written += insert(simd, maps[t], t, by_table[t], insertion, written);
  }
  return written;
}

}  // namespace embsim::simd
