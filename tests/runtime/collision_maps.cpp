#include <algorithm>
#include <numeric>

#include "core/base/zipf.h"
#include "embsim/managed_collision.h"
#include "runtime/tables/zch/collision_map.h"
#include "tests/runtime/sharded.h"

namespace embsim::test {
namespace {

using Ids = std::vector<RawId>;

/// All that a map gives for some batches, with the time going up by one for each.
Ids results_of(const std::string& backend, const MapConfig& config,
               const std::vector<Ids>& batches) {
  const auto stream = stream_on(backend);
  const auto map = make_collision_map(*stream, config);
  Ids results;
  const auto append = [&](const auto& values) {
    results.insert(results.end(), values.begin(), values.end());
  };
  for (std::int64_t now = 1; const Ids& ids : batches) {
    std::vector<Reassignment> reassigned = map->learn(*stream, ids, now++).to_host(*stream);
    std::ranges::sort(reassigned, {}, &Reassignment::row);
    for (const Reassignment& entry : reassigned) append(Ids{entry.row, entry.id, entry.former_id});
    const RowIdBuffer rows(stream->backend(), std::ssize(ids));
    const Buffer<std::uint8_t> owned(stream->backend(), std::ssize(ids));
    map->find(*stream, ids, rows.view(), owned.view());
    append(rows.to_host(*stream));
    append(owned.to_host(*stream));
  }
  const MapState state = map->state(*stream);
  append(state.ids);
  for (const Usage& usage : state.usage) append(Ids{usage.last_seen, usage.count});
  for (const auto& [capacity, ids, steps] : state.histories) {
    results.push_back(capacity);
    append(ids);
    append(steps);
  }
  results.push_back(map->uncounted(*stream));
  return results;
}

/// Popular ids of both signs that drift, and the ids at the edges of the range.
std::vector<Ids> drifting_batches(int count, int size, std::int64_t distinct) {
  Random random(7);
  const ZipfRows popular(distinct, 0.6);
  std::vector<Ids> batches(count,
                           {kHashEmpty, kMchEmpty, std::numeric_limits<RawId>::min(), -2, 0});
  for (int b = 0; b < count; ++b) {
    while (std::ssize(batches[b]) < size)
      batches[b].push_back(static_cast<RawId>(fmix64(popular(random) + b * distinct / 8)));
  }
  return batches;
}

TEST_CASE("crowds of new ids take the slots that ascending insertion gives", "[collision]") {
  const std::string backend = EACH_BACKEND();
  const HashEviction eviction = GENERATE(HashEviction::none, HashEviction::ttl, HashEviction::lru);
  const int max_probe = GENERATE(5, 170);
  const MapConfig config{Module::hash, 401, {.buckets = 2, .hash = {max_probe, eviction, 1}}};
  const std::vector<Ids> batches = drifting_batches(5, 260, 3000);
  CHECK(results_of(backend, config, batches) == results_of("plain", config, batches));
}

TEST_CASE("MCH updates buckets and histories of many tiles", "[collision]") {
  const std::string backend = EACH_BACKEND();
  const MchPolicy policy = GENERATE(MchPolicy::lfu, MchPolicy::lru, MchPolicy::distance_lfu);
  const int buckets = policy == MchPolicy::lru ? 1 : 2;
  const MapConfig config{
      Module::mch, 4501, {.buckets = buckets, .input_hash_size = 0, .mch = {policy, 2}}};
  const std::vector<Ids> batches = drifting_batches(7, 2300, 20'000);
  CHECK(results_of(backend, config, batches) == results_of("plain", config, batches));
}

TEST_CASE("tables that share their launches remap as each does alone", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto alone = stream_on("plain");
  const std::vector<CollisionOptions> collision{
      {.buckets = 3, .input_hash_size = 0, .mch = {.policy = MchPolicy::lru, .history_size = 9}},
      {.hash = {4, HashEviction::lru}},
      {.mch = {.eviction_interval = 3, .filter = MchFilter::average}},
      {.buckets = 5, .hash = {.eviction = HashEviction::ttl, .ttl = 1, .disable_fallback = true}},
      {.buckets = 7, .input_hash_size = 0, .mch = {MchPolicy::distance_lfu, 2, 0.5}},
      {}};
  const std::vector<int> table_of{2, 0, 1, 4, 3, 2, 1};  // No feature reads the last table.
  std::vector<TableSpec> tables;
  std::vector<std::unique_ptr<CollisionMap>> maps;
  for (int t = 0; t < std::ssize(collision); ++t) {
    const Module kind = t == 1 || t == 3 ? Module::hash : Module::mch;
    tables.push_back({.name = std::to_string(t),
                      .rows = 20 + 7 * t,
                      .dim = 1 + t,
                      .placement = t % 4 == 0 ? Placement::device : Placement::cached,
                      .module = kind});
    maps.push_back(make_collision_map(*alone, {kind, tables[t].rows, collision[t]}));
  }
  ManagedCollisionEmbedding module(*stream, {{tables, table_of}, collision});

  Random random(3);
  for (std::int64_t now = 1; now <= 7; ++now) {
    std::vector<Ids> bags, by_table(tables.size());
    for (const int t : table_of) {
      Ids& bag = bags.emplace_back(now == 4 ? 0 : random.pick({0, 30, 45}));
      for (RawId& id : bag) id = random.between(-20, 20) + 5 * now;
      by_table[t].insert(by_table[t].end(), bag.begin(), bag.end());
    }
    JaggedBatch batch = bags_of(bags);
    batch.shape = BatchShape::fixed(static_cast<int>(bags.size()), 1);
    step_on(*stream, module, batch);

    for (int t = 0; t < std::ssize(tables); ++t) {
      maps[t]->learn(*alone, by_table[t], now);
      REQUIRE(module.ids(*stream, t) == maps[t]->state(*alone).ids);
      REQUIRE(module.uncounted(t) == maps[t]->uncounted(*alone));
    }
    Ids expected;
    for (std::size_t f = 0; f < bags.size(); ++f) {
      Ids rows(bags[f].size());
      std::vector<std::uint8_t> owned(rows.size());
      maps[table_of[f]]->find(*alone, bags[f], rows, owned);
      expected.insert(expected.end(), rows.begin(), rows.end());
    }
    REQUIRE(to_host(*stream, module.remapped()) == expected);
  }
  CHECK(module.uncounted(0) > 0);
}

TEST_CASE("a slot's new owner prunes earlier lookups of its own table only", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  const TableSpec table{.name = "",
                        .rows = 1,
                        .dim = 3,
                        .dtype = DType::fp16,
                        .placement = GENERATE(Placement::device, Placement::cached),
                        .module = Module::hash};
  const ManagedCollisionOptions options{{{table, table}},
                                        {{.hash = {.eviction = HashEviction::ttl}}}};
  const auto batch_of = [](RawId first, RawId second) {
    return JaggedBatch{BatchShape::fixed(2, 1), {first, second}, {0, 1, 2}};
  };
  ManagedCollisionEmbedding module(*stream, options), fresh(*stream, options);
  const std::vector<float> first_rows = look_up(*stream, fresh, batch_of(1, 3));

  const Buffer<float> output(stream->backend(), 6);
  const BatchContext earlier = module.prefetch(*stream, batch_of(1, 2).view());
  module.forward(*stream, earlier, output.view());
  const BatchContext later = module.prefetch(*stream, batch_of(1, 3).view());
  module.forward(*stream, later, output.view());
  CHECK(output.to_host(*stream) == first_rows);
  module.backward(*stream, earlier, upload(*stream, std::vector<float>(6, 100)).view());
  module.release(*stream, later);
  const std::vector<float> rows = look_up(*stream, module, batch_of(1, 3));
  for (int c = 0; c < 6; ++c) CHECK((rows[c] == first_rows[c]) == (c >= 3));
}

TEST_CASE("a history grows past its first room, and loads into a smaller one", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  MapConfig config{
      Module::mch,
      8,
      {.buckets = 2, .input_hash_size = 0, .mch = {.eviction_interval = 3, .history_size = 50}}};
  const auto map = make_collision_map(*stream, config);
  Ids many(40);
  std::iota(many.begin(), many.end(), 0);
  const Ids one{99};
  map->learn(*stream, one, 0);
  map->learn(*stream, many, 0);
  MapState state = map->state(*stream);
  CHECK(state.histories[1].ids.size() == 21);

  config.options.mch.history_size = 3;
  const auto smaller = make_collision_map(*stream, config);
  smaller->load(*stream, state);
  CHECK(smaller->state(*stream).histories[1].ids == Ids{99, 1, 3});
  CHECK(smaller->uncounted(*stream) == 35);
  state.histories[1].ids[0] = 98;
  CHECK_ERROR(smaller->load(*stream, state),
              "history of bucket 1: has id 98, which lies in bucket 0");
}

}  // namespace
}  // namespace embsim::test
