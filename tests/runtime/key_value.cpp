#include "embsim/key_value.h"

#include <cmath>
#include <numeric>

#include "check/any_input.h"
#include "core/host_array.h"
#include "runtime/tables/kv/keyed_rows.h"
#include "tests/runtime/sharded.h"
#include "tests/runtime/training.h"

namespace embsim::test {
namespace {

using Keys = std::vector<RawId>;

constexpr std::int64_t kRows = 400;

/// One that both kinds of module can take.
Course uniform_course(std::uint64_t seed) {
  Course course = any_course(seed);
  for (TableSpec& table : course.options.tables)
    std::tie(table.rows, table.dim) = std::pair(kRows, course.options.tables[0].dim);
  for (JaggedBatch& batch : course.batches) std::ranges::replace(batch.indices, kPruned, 0);
  return course;
}

KeyValueOptions options_for(const Course& course, Store store, std::int64_t sets,
                            const Scratch& folder) {
  KeyValueOptions options{course.options.tables,
                          course.options.feature_table_map,
                          course.options.optimizer,
                          static_cast<float>(1 / std::sqrt(kRows)),
                          store,
                          sets};
  for (TableSpec& table : options.tables) table.module = Module::kv;
  if (uses_ssd(store)) options.folder = folder.path();
  if (store == Store::dram_ssd) options.dram_rows = 40;
  return options;
}

std::vector<float> rows_of(Stream& stream, ConstAnyView array, const Keys& keys) {
  HostArray values(array.dtype(), {array.size()});
  stream.copy(array, AnyView(values.bytes().data(), array.size(), array.dtype()));
  const std::int64_t width = array.size() / kRows;
  std::vector<float> rows;
  for (const RawId key : keys) {
    for (int c = 0; c < width; ++c) rows.push_back(values.number(key * width + c));
  }
  return rows;
}

void check_against_dense(Store store, std::int64_t sets) {
  const auto stream = stream_on(EACH_BACKEND(), {.threads = 2});
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    INFO(stream->backend().name() << ", seed " << seed);
    Course course = uniform_course(seed);
    TableBatchedEmbedding dense(*stream, course.options);
    const std::vector<float> expected = run_steps(*stream, dense, course);
    dense.flush(*stream);

    const Scratch folder;
    KeyValueEmbedding module(*stream, options_for(course, store, sets, folder));
    course.ahead = static_cast<int>(seed % 3);
    REQUIRE(run_steps(*stream, module, course) == expected);
    for (int t = 0; t < 3; ++t) {
      const KeyValueTable table = module.table(*stream, t);
      REQUIRE(!table.keys.empty());
      REQUIRE(table.weights == rows_of(*stream, dense.table(t).weights, table.keys));
      REQUIRE(table.momentum1 == rows_of(*stream, dense.table(t).momentum1, table.keys));
      REQUIRE(table.momentum2 == rows_of(*stream, dense.table(t).momentum2, table.keys));
    }
    CHECK((module.counters().scratch_rows > 0) == (store != Store::resident && sets == 1));
  }
}

TEST_CASE("resident keys train to the same bits as a dense table", "[kv]") {
  check_against_dense(Store::resident, 1);
}

TEST_CASE("so do keys in DRAM, behind a cache of one set or many", "[kv][threads]") {
  check_against_dense(Store::dram, GENERATE(1, 50));
}

TEST_CASE("so do keys in RocksDB, alone or below DRAM", "[kv]") {
  if (has_rocksdb())
    check_against_dense(GENERATE(Store::rocksdb, Store::dram_ssd), GENERATE(1, 50));
}

std::vector<double> odd_keys_first(const RowUsage& rows) {
  std::vector<double> scores;
  for (std::size_t i = 0; i < rows.keys.size(); ++i)
    scores.push_back(static_cast<double>(rows.counts[i] - (rows.keys[i] & 1)));
  return scores;
}

TEST_CASE("eviction and admission do not depend on the store, the cache or a prefetch", "[kv]") {
  using enum EvictionRule;
  const auto stream = stream_on(EACH_BACKEND());
  const auto eviction = GENERATE(
      Eviction{.rule = age, .ttl = 1, .every_steps = 2},
      Eviction{.rule = count, .min_count = 2, .count_decay = 0.7, .max_rows = 90, .pause_steps = 0},
      Eviction{.rule = feature_score, .count_decay = 0.9, .max_rows = 90, .pause_steps = 1},
      Eviction{.rule = score, .max_rows = 90, .keep_share = 0.7, .score = odd_keys_first},
      Eviction{.rule = l2_norm, .min_norm = 0.13F, .every_steps = 1},
      Eviction{.rule = oldest, .max_bytes = 8000});
  const double admit_chance = GENERATE(1.0, 0.6);
  Course course = uniform_course(2);
  for (TableSpec& table : course.options.tables) table.dim = 20;
  for (JaggedBatch& batch : course.batches)
    std::ranges::transform(batch.indices, batch.indices.begin(), spread);
  const auto train_in = [&](Store store, std::int64_t sets, int ahead) {
    const Scratch folder;
    KeyValueOptions options = options_for(course, store, sets, folder);
    options.eviction = eviction;
    options.admit_chance = admit_chance;
    KeyValueEmbedding module(*stream, options);
    course.ahead = ahead;
    const std::vector<float> results = run_steps(*stream, module, course);
    CHECK(module.counters().evicted > 0);
    CHECK(module.counters().rows > 0);
    return std::tuple(results, module.table(*stream, 0), module.table(*stream, 2),
                      module.counters().rows);
  };
  const auto expected = train_in(Store::resident, 1, 0);
  CHECK((train_in(Store::dram, 1, 2) == expected));
  CHECK((train_in(Store::dram, 50, 1) == expected));
  if (!EMBSIM_HAS_ROCKSDB) return;
  CHECK((train_in(Store::rocksdb, 2, 1) == expected));
  CHECK((train_in(Store::dram_ssd, 1, 1) == expected));
}

TEST_CASE("a row depends on its key, and not on when that came", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueOptions options = small_key_value();
  options.init_range = 0.01F;
  KeyValueEmbedding first(*stream, options), second(*stream, options);
  const RawId far = (RawId{1} << 50) - 1;
  const std::vector<float> rows = look_up(*stream, first, bags_of({{far}, {-1}}));
  CHECK(look_up(*stream, second, bags_of({{-1}, {5}})).front() == rows[1]);
  CHECK(look_up(*stream, second, bags_of({{far}})).front() == rows[0]);
  CHECK((rows[0] != rows[1] && std::abs(rows[0]) <= 0.01F));
}

TEST_CASE("keys may be int32, and lie in the backend's memory", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueOptions options = small_key_value();
  options.store = GENERATE(Store::resident, Store::dram);
  KeyValueEmbedding module(*stream, options);
  const auto narrow = upload<std::int32_t>(*stream, {-1, 4});
  const auto wide = upload<RawId>(*stream, {-1, 4});
  const auto offsets = upload<std::int32_t>(*stream, {0, 2});
  const Buffer<float> output(stream->backend(), 1);
  for (const ConstAnyView keys : {ConstAnyView(narrow.view()), ConstAnyView(wide.view())})
    module.forward(*stream, {BatchShape::fixed(1, 1), keys, offsets.view()}, output.view());
  module.release(*stream);
  CHECK(module.table(*stream, 0).keys == Keys{-1, 4});
  CHECK(module.table(*stream, 0).counts == Keys{2, 2});
}

TEST_CASE("bad offsets in the backend's memory are reported, and add no row", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueOptions options = small_key_value();
  options.store = GENERATE(Store::resident, Store::dram);
  options.tables.push_back({.name = "u", .dim = 1, .module = Module::kv});
  KeyValueEmbedding module(*stream, options);
  step_on(*stream, module, {BatchShape::fixed(2, 1), {1, 2}, {0, 1, 2}});

  const auto keys = upload<RawId>(*stream, {1, 5, 6});
  const auto offsets = upload<std::int64_t>(*stream, {0, 1L << 40, 3});
  const Buffer<float> output(stream->backend(), 2);
  const auto look_up_badly = [&] {
    module.forward(*stream, {BatchShape::fixed(2, 1), keys.view(), offsets.view()}, output.view());
    stream->synchronize();
  };
  CHECK_ERROR(look_up_badly(), "offsets[");
  module.release(*stream);
  CHECK(module.counters().rows == 2);
  step_on(*stream, module, {BatchShape::fixed(2, 1), {5, 1, 6}, {0, 2, 3}});
  CHECK(module.table(*stream, 0).keys == Keys{1, 5});
  CHECK(module.table(*stream, 0).counts == Keys{2, 1});
  CHECK(module.table(*stream, 1).keys == Keys{2, 6});
}

TEST_CASE("a batch may wait while many others push its rows out of the cache", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto ahead = stream_on(std::string(stream->backend().name()));
  KeyValueOptions options = small_key_value();
  std::tie(options.store, options.cache_sets) = std::pair(Store::dram, 1);
  KeyValueEmbedding module(*stream, options);
  step_on(*stream, module, bags_of({{0}}));
  const BatchContext waiting = module.prefetch(*ahead, bags_of({{0}, {1}, {-5}}).view());

  // Key 0 leaves the cache once. Key 1 comes back at every other step, and so leaves it often.
  const int rounds = GENERATE(1, 7);
  for (int round = 0; round < rounds; ++round) {
    step_on(*stream, module, bags_of({{1}}));
    Keys others(40);
    std::iota(others.begin(), others.end(), 100 * (round + 1));
    step_on(*stream, module, bags_of({others}));
  }
  const Buffer<float> output(stream->backend(), 3);
  module.forward(*stream, waiting, output.view());
  CHECK(output.to_host(*stream) == std::vector{-1.0F, -static_cast<float>(rounds), 0.0F});
  CHECK(module.counters().rows == 3 + 40 * rounds);
}

TEST_CASE("misses take lines in the order of their tables, whatever the features' order", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueOptions options = small_key_value();
  std::tie(options.store, options.cache_sets) = std::pair(Store::dram, 1);
  options.tables.push_back({.name = "u", .dim = 1, .module = Module::kv});
  options.feature_table_map = {1, 0};
  KeyValueEmbedding module(*stream, options);
  Keys keys(50);
  std::iota(keys.begin(), keys.end(), 0);
  step_on(*stream, module, {BatchShape::fixed(2, 1), keys, {0, 20, 50}});
  CHECK(module.counters().scratch_rows == 18);

  // All 30 keys of the first table got lines, and so did the first 2 of the second.
  keys.erase(keys.begin() + 2, keys.begin() + 20);
  step_on(*stream, module, {BatchShape::fixed(2, 1), keys, {0, 2, 32}});
  CHECK(module.counters().distinct_lookups == 82);
  CHECK(module.counters().distinct_misses == 50);
}

TEST_CASE("a key-value module refuses by name what it does not offer, and loses nothing", "[kv]") {
  const auto stream = stream_on("simd");
  const auto with = [&](const std::function<void(KeyValueOptions&)>& change) {
    KeyValueOptions options = small_key_value();
    change(options);
    return KeyValueEmbedding(*stream, options);
  };
  CHECK_ERROR(with([](auto& o) { o.tables[0].module = Module::mch; }),
              "give it to a ManagedCollisionEmbedding");
  CHECK_ERROR(
      with([](auto& o) { o.tables.push_back({.name = "u", .dim = 2, .module = Module::kv}); }),
      "\"u\": differs in width");
  CHECK_ERROR(with([](auto& o) { o.store = Store::rocksdb; }), "folder: is not given");
  CHECK_ERROR(with([](auto& o) { o.eviction = {.rule = EvictionRule::age}; }),
              "eviction.ttl: is 0");
  CHECK_ERROR(with([](auto& o) { o.eviction = {.max_rows = 5}; }), "the rule none does not use it");
  CHECK_ERROR(with([](auto& o) { o.feature_table_map = {1}; }), "feature_table_map[0]");

  KeyValueEmbedding module = with([](auto& o) {
    o.store = Store::dram;
    o.buckets = 2;
    o.part = {1, 2};
  });
  CHECK_ERROR(look_up(*stream, module, bags_of({{1, 4}})),
              "id 4: lies in bucket 0, which part 1 of 2 does not have");
  CHECK_ERROR(look_up(*stream, module, {BatchShape::fixed(1, 1), {1}, {0, 2}}), "offsets[1]");
  CHECK_ERROR(module.backward(*stream, {}), "no forward is waiting");
  module.prefetch(*stream, bags_of({{3}}).view());
  CHECK_ERROR(look_up(*stream, module, bags_of({{5}})), "not the next one that was prefetched");
  step_on(*stream, module, bags_of({{3}}));
  CHECK(module.table(*stream, 0) == KeyValueTable{{3}, {-1}, {}, {}, {1}, {1}});
}

TEST_CASE("a large batch of few keys takes rows for its keys, and not for its lookups", "[kv]") {
  // A row for each lookup would take 1.1 GiB.
  constexpr std::int64_t kLookups = 24'000;
  constexpr int kDim = 4096;
  const auto stream = stream_on(EACH_BACKEND());
  const RecordLayout layout{kDim, DType::fp32, state_widths(OptimizerType::adam, kDim)};
  const auto rows = make_resident_rows(*stream, {{Buckets::over(0, 1)}, layout, {{1}, 0.01F}});
  const Buffer<Slot> slots(stream->backend(), kLookups);
  const int table = 0;
  for (const std::int64_t distinct : {5, 40, 7}) {
    std::vector<RawId> keys(kLookups);
    std::vector<Slot> expected(kLookups);
    for (std::int64_t i = 0; i < kLookups; ++i) {
      expected[i] = static_cast<Slot>(i % distinct);
      keys[i] = 1000 - i % distinct;
    }
    RawIdBuffer ids(stream->backend());
    rows->admit(*stream, KeyBatch::of_table(ids.assign(*stream, keys), table), {}, slots.view(), 1);
    CHECK((slots.to_host(*stream) == expected));
    CHECK(rows->pool().size() >= distinct);
    CHECK(rows->pool().size() <= 60);
  }
  CHECK(rows->size() == 40);
}

}  // namespace
}  // namespace embsim::test
