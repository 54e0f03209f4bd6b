#include "runtime/tables/kv/key_directory.h"

#include <algorithm>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "core/staging.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {
namespace {

/// A replayed batch's keys, each once: by table, and then in the order that they first appear.
struct DistinctKeys {
  DistinctKeys(std::size_t tables, const std::vector<RawId>& keys, std::span<const IdRun> runs)
      : ordinals(keys.size()) {
    std::vector<IdNumbering> numberings(tables);
    for (const auto [table, first, count] : runs)
      numberings[table].number({keys.data() + first, count}, ordinals.data() + first);
    std::vector<IdOrdinal> firsts;
    for (int table = 0; table < std::ssize(numberings); ++table) {
      firsts.push_back(static_cast<IdOrdinal>(distinct.size()));
      for (const RawId key : numberings[table].ids()) distinct.push_back({key, table, 1});
    }
    for (const auto [table, first, count] : runs) {
      for (IdOrdinal& ordinal : std::span(ordinals).subspan(first, count)) ordinal += firsts[table];
    }
  }

  std::vector<TableKey> distinct;
  std::vector<IdOrdinal> ordinals;  ///< Where each of the batch's keys is in `distinct`.
};

}  // namespace

KeyDirectory::KeyDirectory(Stream& stream, const CacheConfig& config, std::vector<KeyRange> ranges)
    : CacheDirectory(stream.backend(), config),
      ranges_(std::move(ranges)),
      tags_(stream.backend()),
      stamps_(stream.backend()),
      keys_(stream.backend()),
      places_(stream.backend()) {
  // A module's slots are these lines, and as many again for the rows that find none.
  require_count(config.sets, std::numeric_limits<Slot>::max() / 2 / kCacheWays, "cache_sets");
  if (!config.sparse) grow(stream, config.sets);
}

View<const KeyPlace> KeyDirectory::admit(Stream& stream, View<const TableKey> keys,
                                         int table_bits) {
  return place(stream, keys, ++steps_, table_bits);
}

View<const KeyPlace> KeyDirectory::find(Stream& stream, View<const TableKey> keys) {
  return place(stream, keys, 0, 0);
}

std::vector<bool> KeyDirectory::contains(Stream& stream, View<const TableKey> keys) {
  constexpr std::int64_t kWordBits = 32;
  hit_bits_.resize(ceil_div(keys.size(), kWordBits));
  place(stream, keys_.assign(stream, keys), 0, 0, hit_bits_.data());
  const std::vector<std::uint32_t> words = hit_bits_.to_host(stream);
  std::vector<bool> hits(keys.size());
  for (std::int64_t i = 0; i < keys.size(); ++i)
    hits[i] = (words[i / kWordBits] >> i % kWordBits & 1) != 0;
  return hits;
}

std::int64_t KeyDirectory::drop(Stream& stream, View<const std::uint8_t> goes,
                                TableKey* slot_tags) {
  stream.fill(dropped_.view(), 0);
  implementation(stream, &OperatorTable::drop_cached_rows, "drop_cached_rows")(
      stream, {goes, slot_tags, tags_.view(), stamps_.data(), dropped_.view()});
  std::int64_t dropped = 0;
  stream.copy(dropped_.view(), View(&dropped, 1));
  return dropped;
}

void KeyDirectory::count(const std::vector<KeyPlace>& places,
                         const std::vector<IdOrdinal>& ordinals) {
  UvmCacheStats& uvm = counts_.uvm;
  uvm.num_calls += places.empty() ? 0 : 1;
  uvm.num_requested_indices += std::ssize(ordinals);
  uvm.num_unique_indices += std::ssize(places);
  uvm.num_unique_misses += std::ranges::count(places, false, &KeyPlace::hit);
  uvm.num_conflict_unique_misses += std::ranges::count(places, kNotCached, &KeyPlace::line);
  counts_.lookups = uvm.num_requested_indices;
  counts_.distinct_lookups = uvm.num_unique_indices;
  counts_.distinct_misses = uvm.num_unique_misses;
  for (const IdOrdinal ordinal : ordinals) {
    counts_.misses += places[ordinal].hit ? 0 : 1;
    uvm.num_conflict_misses += places[ordinal].line == kNotCached ? 1 : 0;
  }
}

void KeyDirectory::follow(Stream& stream, View<const TableKey> tags) {
  std::vector<std::int64_t> stamps = stamps_.to_host(stream);
  for (auto stamp = stamps.begin(); const TableKey& tag : to_host(stream, tags))
    *stamp++ *= tag.valid;
  stamps_.assign(stream, stamps);
  tags_.assign(stream, tags);
}

void KeyDirectory::do_prefetch(Stream& stream, const Pass& pass) {
  if (!pass.insertions.empty())
    throw Error("insertions", "a key-value cache does not list them", "leave them out");
  place_ids(stream, pass.ids, pass.locations, /*admits=*/true);
}

void KeyDirectory::do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) {
  place_ids(stream, ids, locations, /*admits=*/false);
}

void KeyDirectory::place_ids(Stream& stream, ConstLinearIdView given, View<CacheLine> locations,
                             bool admits) {
  const std::vector<LinearId> ids = to_host(stream, given);
  const LinearId sentinel = config().sentinel;
  std::vector<RawId> keys;
  std::vector<IdRun> runs;
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
    if (ids[i] == sentinel) continue;
    if (!in_range(ids[i], sentinel)) throw id_outside_space(i, ids[i], sentinel);
    const auto range = std::ranges::upper_bound(ranges_, ids[i], {}, &KeyRange::first_id) - 1;
    const auto table = static_cast<int>(range - ranges_.begin());
    if (runs.empty() || runs.back().table != table) runs.push_back({table, std::ssize(keys), 0});
    ++runs.back().count;
    keys.push_back(range->first_key + (ids[i] - range->first_id));
  }
  const DistinctKeys batch(ranges_.size(), keys, runs);
  const View<const TableKey> distinct = keys_.assign(stream, batch.distinct);
  const std::vector<KeyPlace> places =
      to_host(stream, admits ? admit(stream, distinct, /*table_bits=*/0) : find(stream, distinct));
  if (admits) count(places, batch.ordinals);
  if (locations.empty()) return;
  std::vector<CacheLine> lines;
  lines.reserve(ids.size());
  for (auto ordinal = batch.ordinals.begin(); const LinearId id : ids)
    lines.push_back(id == sentinel ? kNotCached : places[*ordinal++].line);
  stream.copy(lines, locations);
}

View<const KeyPlace> KeyDirectory::place(Stream& stream, View<const TableKey> keys,
                                         std::int64_t now, int table_bits,
                                         std::uint32_t* hit_bits) {
  if (keys.empty()) return {};
  std::vector<IdOrdinal> sets;
  if (config().sparse) sets = make_sets(stream, keys);
  implementation(stream, &OperatorTable::kv_cache_populate, "kv_cache_populate")(
      stream, {keys, tags_.view(), stamps_.view(), now, places_.resize(keys.size()), table_bits,
               sets.empty() ? nullptr : sets.data(), hit_bits});
  return places_.view();
}

std::vector<IdOrdinal> KeyDirectory::make_sets(Stream& stream, View<const TableKey> keys) {
  const SetHash set_of(config().sets);
  std::vector<std::int64_t> hashed;
  hashed.reserve(keys.size());
  for (const TableKey& key : keys) hashed.push_back(set_of(key.mixed()));
  std::vector<IdOrdinal> sets(keys.size());
  used_sets_.number(hashed, sets.data());
  const std::int64_t used = used_sets_.size();
  if (used * kCacheWays > tags_.size()) grow(stream, std::min(config().sets, used + used / 2));
  return sets;
}

void KeyDirectory::grow(Stream& stream, std::int64_t sets) {
  const std::int64_t before = tags_.size();
  const std::int64_t added = sets * kCacheWays - before;
  stream.fill(extend(stream, tags_, before + added).subview(before, added), 0);
  stream.fill(extend(stream, stamps_, before + added).subview(before, added), 0);
}

}  // namespace embsim
