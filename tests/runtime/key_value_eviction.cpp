#include <cmath>
#include <numeric>

#include "embsim/key_value.h"
#include "tests/runtime/sharded.h"

namespace embsim::test {
namespace {

using Keys = std::vector<RawId>;

Keys run_of(RawId first, std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

TEST_CASE("every lookup counts, and a row exactly at a threshold stays", "[kv]") {
  using enum EvictionRule;
  const auto [eviction, kept] = GENERATE(table<Eviction, Keys>({
      {{.rule = count, .min_count = 3}, {7}},
      {{.rule = count, .min_count = 1, .count_decay = 0.5}, {5, 7}},
      {{.rule = age, .ttl = 10}, {5, 9}},
      {{.rule = age_and_count, .ttl = 1, .min_count = 3}, {5, 7}},
      {{.rule = l2_norm, .min_norm = 2}, {5, 7}},
      {{.rule = oldest, .max_rows = 3}, {5, 7, 9}},
  }));
  const auto stream = stream_on(EACH_BACKEND());
  std::int64_t now = 100;
  KeyValueOptions options = small_key_value(eviction);
  options.clock = [&] { return now; };
  KeyValueEmbedding module(*stream, options);
  step_on(*stream, module, bags_of({{7, 7}, {7}}));
  now = 110;
  step_on(*stream, module, bags_of({{9}}));
  now = 120;
  step_on(*stream, module, bags_of({{5, 5}}));
  CHECK(module.table(*stream, 0) ==
        KeyValueTable{{5, 7, 9}, {-2, -3, -1}, {}, {}, {120, 100, 110}, {2, 3, 1}});
  CHECK(module.evict(*stream) == 3 - std::ssize(kept));
  CHECK(module.table(*stream, 0).keys == kept);
  CHECK(module.counters().rows == std::ssize(kept));
}

TEST_CASE("rounds run after steps, forward-only ones too, and an evicted key starts afresh",
          "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueEmbedding module(*stream, small_key_value({.rule = EvictionRule::oldest, .max_rows = 2}));
  step_on(*stream, module, bags_of({{1, 2}}));
  look_up(*stream, module, bags_of({{3}}));
  CHECK(module.counters().rows == 3);
  CHECK_ERROR(module.evict(*stream), "call backward or release first");
  CHECK(look_up(*stream, module, bags_of({{1}, {2}})) == std::vector{0.0F, -1.0F});
}

TEST_CASE("feature scores add up, and all rows go up to the edge of the last one's bin", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  // The scores are 0, 0.3, 0.6, 0.9, 1, 1.2, 1.3 and 3. Bins have their edges at multiples of 0.2.
  const auto [limit, kept] = GENERATE(table<int, Keys>({{8, {0, 1, 2, 3, 4, 5, 6, 7}},
                                                        {7, {1, 2, 3, 4, 5, 6, 7}},
                                                        {6, {2, 3, 4, 5, 6, 7}},
                                                        {4, {5, 6, 7}},
                                                        {3, {6, 7}},
                                                        {2, {7}}}));
  KeyValueOptions options = small_key_value(
      {.rule = EvictionRule::feature_score, .max_rows = limit, .feature_scores = {0, 0.3, 1}});
  options.feature_table_map = {0, 0, 0};
  options.store = GENERATE(Store::resident, Store::dram);
  KeyValueEmbedding module(*stream, options);
  step_on(*stream, module,
          {BatchShape::fixed(3, 1),
           {0, 7, 1, 2, 2, 3, 3, 3, 5, 5, 5, 5, 6, 4, 6, 7, 7, 7},
           {0, 2, 13, 18}});
  const KeyValueTable table = module.table(*stream, 0);
  CHECK(table.keys == kept);
  CHECK(table.counts.back() == 3000);

  const Scratch folder;
  CheckpointWriter writer(folder / "m.h5");
  module.save(*stream, writer);
  writer.finish();
  KeyValueEmbedding counting(*stream, small_key_value());
  counting.load(*stream, Checkpoint(folder / "m.h5"));
  CHECK(counting.table(*stream, 0).counts.back() == 3);
}

TEST_CASE("a limit pauses after a round of FBGEMM's rules, also across a checkpoint", "[kv]") {
  const auto stream = stream_on("simd");
  const auto rounds_of = [&](const Eviction& eviction, std::size_t new_keys) {
    const Scratch folder;
    auto module = std::make_unique<KeyValueEmbedding>(*stream, small_key_value(eviction));
    Keys steps;
    for (RawId step = 1; step <= 700; ++step) {
      const std::int64_t before = module->counters().evicted;
      step_on(*stream, *module, bags_of({run_of(10 * step, new_keys)}));
      if (module->counters().evicted > before) steps.push_back(step);
      if (step != 20) continue;
      CheckpointWriter writer(folder / "m.h5");
      module->save(*stream, writer);
      writer.finish();
      module = std::make_unique<KeyValueEmbedding>(*stream, small_key_value(eviction));
      module->load(*stream, Checkpoint(folder / "m.h5"));
    }
    return steps;
  };
  using enum EvictionRule;
  CHECK(rounds_of({.rule = age, .ttl = 1, .max_rows = 4}, 1) == Keys{5, 605});
  // These rounds leave 6 rows, which is still too many, so the pause is ten times as long.
  CHECK(rounds_of({.rule = age, .ttl = 1, .max_rows = 5, .pause_steps = 30}, 3).size() == 2);
  CHECK(rounds_of({.rule = oldest, .max_rows = 4}, 1).size() == 696);
  CHECK(rounds_of({.rule = oldest, .max_rows = 400, .keep_share = 0.5}, 1) == Keys{401, 602});
}

TEST_CASE("a round runs if the host is short of memory when that is looked at", "[kv]") {
  const auto stream = stream_on("simd");
  KeyValueOptions options = small_key_value(
      {.rule = EvictionRule::age, .ttl = 1, .min_free_bytes = 1000, .free_check_steps = 3});
  std::int64_t free_bytes = 1000;
  options.free_memory = [&] { return free_bytes; };
  KeyValueEmbedding module(*stream, options);
  Keys rows;
  for (RawId step = 1; step <= 6; ++step) {
    step_on(*stream, module, bags_of({{step}}));
    rows.push_back(module.counters().rows);
    if (step == 3) free_bytes = 999;
  }
  CHECK(rows == Keys{1, 2, 3, 4, 5, 2});

  // This machine has more than a byte free, and less than a petabyte.
  options.free_memory = nullptr;
  options.eviction.min_free_bytes = GENERATE(std::int64_t{1}, std::int64_t{1} << 50);
  KeyValueEmbedding on_this_host(*stream, options);
  for (RawId step = 1; step <= 3; ++step) step_on(*stream, on_this_host, bags_of({{step}}));
  CHECK(on_this_host.counters().rows == (options.eviction.min_free_bytes == 1 ? 3 : 2));
}

TEST_CASE("a key reads zeros until it is admitted, and then keeps its row", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueOptions options = small_key_value();
  options.store = GENERATE(Store::resident, Store::dram);
  options.admit_chance = 0.25;
  KeyValueEmbedding module(*stream, options);
  std::vector<Keys> bags;
  for (const RawId key : run_of(0, 2000)) bags.push_back({key});
  for (int step = 1; step <= 3; ++step) {
    step_on(*stream, module, bags_of(bags));
    CHECK(std::abs(static_cast<double>(module.counters().rows) / 2000 -
                   (1 - std::pow(0.75, step))) < 0.04);
  }
  const KeyValueTable table = module.table(*stream, 0);
  std::vector<float> expected(bags.size());
  for (std::size_t i = 0; i < table.keys.size(); ++i)
    expected[table.keys[i]] = -static_cast<float>(table.counts[i]);
  CHECK(look_up(*stream, module, bags_of(bags)) == expected);
}

TEST_CASE("a key that was refused finds the row that a checkpoint brings", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Scratch folder;
  KeyValueOptions options = small_key_value();
  options.store = Store::dram;
  KeyValueEmbedding saved(*stream, options);
  step_on(*stream, saved, bags_of({{7}}));
  CheckpointWriter writer(folder / "m.h5");
  saved.save(*stream, writer);
  writer.finish();

  options.admit_chance = 1e-9;
  KeyValueEmbedding module(*stream, options);
  step_on(*stream, module, bags_of({{7}}));
  CHECK(module.counters().rows == 0);
  CHECK(module.counters().tiers.at(1).hits == 0);
  module.load(*stream, Checkpoint(folder / "m.h5"));
  CHECK(look_up(*stream, module, bags_of({{7}})) == std::vector{-1.0F});
}

TEST_CASE("a user's score picks the rows that go, and a bad one loses none", "[kv]") {
  const auto stream = stream_on(EACH_BACKEND());
  std::vector<double> scores{1, std::nan(""), 3};
  KeyValueOptions options =
      small_key_value({.rule = EvictionRule::score,
                       .max_rows = 4,
                       .keep_share = 0.5,
                       .score = [&](const RowUsage& /*rows*/) { return scores; }});
  options.store = GENERATE(Store::resident, Store::dram);
  KeyValueEmbedding module(*stream, options);
  step_on(*stream, module, bags_of({{30, 10, 20}}));
  CHECK_ERROR(module.evict(*stream), "eviction score: is NaN for key 20");
  scores = {1};
  CHECK_ERROR(module.evict(*stream), "has given 1 score for 3 rows");
  scores = {5, -1, 3};
  CHECK(module.evict(*stream) == 1);
  CHECK(module.table(*stream, 0).keys == Keys{10, 30});
}

TEST_CASE("settings of eviction that cannot work are refused by name", "[kv]") {
  using enum EvictionRule;
  const auto [eviction, complaint] = GENERATE(table<Eviction, std::string>({
      {{.rule = feature_score}, "eviction.max_rows: is 0"},
      {{.rule = feature_score, .max_rows = 5, .feature_scores = {1, 2}},
       "has 2 scores for 1 feature"},
      {{.rule = feature_score, .max_rows = 5, .feature_scores = {-1}},
       "eviction.feature_scores: is -1"},
      {{.rule = oldest, .max_rows = 5, .feature_scores = {1}}, "only the rule feature_score"},
      {{.rule = age, .ttl = 1, .keep_share = 0.5}, "eviction.keep_share: is 0.5"},
      {{.rule = age, .ttl = 1, .free_check_steps = 0}, "eviction.free_check_steps: is 0"},
      {{.rule = score, .max_rows = 5}, "eviction.score: is missing"},
  }));
  CHECK_ERROR(KeyValueEmbedding(*stream_on("simd"), small_key_value(eviction)), complaint);
}

}  // namespace
}  // namespace embsim::test
