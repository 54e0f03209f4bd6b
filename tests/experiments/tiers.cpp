#include "embsim/tiers.h"

#include "core/base/text.h"
#include "core/names.h"
#include "core/portable/random.h"
#include "embsim/replay.h"
#include "embsim/zch.h"
#include "tests/runtime/sharded.h"
#include "tests/sim/traces.h"
#include "tests/support/program.h"

namespace embsim::test {
namespace {

using Numbers = std::vector<std::int64_t>;

/// Each tier's lookups, hits, rows read and rows written, one tier after another.
Numbers figures(const std::vector<TierCounts>& tiers) {
  Numbers all;
  for (const TierCounts& tier : tiers)
    all.insert(all.end(), {tier.lookups, tier.hits, tier.rows_read, tier.rows_written});
  return all;
}

/// Trains on every batch, with so many later ones prefetched.
void train_on(Stream& stream, KeyValueEmbedding& module, const std::vector<TraceBatch>& batches,
              std::size_t ahead) {
  std::vector<BatchContext> contexts;
  for (std::size_t b = 0; b < batches.size(); ++b) {
    while (contexts.size() < std::min(batches.size(), b + 1 + ahead))
      contexts.push_back(module.prefetch(stream, batches[contexts.size()].sparse.view()));
    const Buffer<float> output(stream.backend(), module.output_size(batches[b].sparse.view()));
    module.forward(stream, contexts[b], output.view());
    module.backward(stream, contexts[b], output.view());
    stream.synchronize();
  }
}

TEST_CASE("a row falls from HBM to DRAM to the SSD, and comes back through DRAM", "[tiers]") {
  // Row 1 leaves HBM, and then DRAM. Its return pushes 2 onto the SSD, by way of 3's write-back.
  TraceReader trace = trace_of_bags({{1}, {2}, {3}, {1}, {1}, {3}});
  const ReplayResult result = replay(trace, {.policies = {"lru"},
                                             .cache_rows = {1},
                                             .optimizer = OptimizerType::exact_sgd,
                                             .turn = GENERATE(Turn::lookup, Turn::batch),
                                             .dram_rows = {2, 1, 0},
                                             .step_us = 500'000});
  CHECK(figures(result.results.at(0).tiers) == Numbers{6, 1, 5, 5, 5, 1, 3, 5, 4, 1, 1, 2});
  CHECK(figures(result.results.at(1).tiers) == Numbers{6, 1, 5, 5, 5, 0, 4, 6, 5, 2, 2, 4});
  CHECK(figures(result.results.at(2).tiers) == Numbers{6, 1, 5, 5, 5, 0, 0, 0, 5, 2, 2, 4});
  const CacheResult& first = result.results.front();
  CHECK(first.stored_bytes == 3L * 40);
  CHECK(first.tiers.back().iops(first.seconds) == 1);
  CHECK(first.tiers.back().bytes_written_a_day(first.seconds) == 2 * 4 * 86'400 / 3.0);
}

TEST_CASE("a lone table of 2^50 rows has the tiers of a short one", "[tiers]") {
  const auto tiers_at = [](std::int64_t rows) {
    TraceReader trace = trace_of_bags({{1}, {2}, {3}, {1}}, rows);
    return replay(trace, {.policies = {"lru"}, .cache_rows = {1}, .dram_rows = {1}})
        .results.at(0)
        .tiers;
  };
  CHECK(tiers_at(std::int64_t{1} << 50) == tiers_at(10));
}

TEST_CASE("the simulated tiers count as the module's do, in every store", "[tiers][kv]") {
  const Store store = GENERATE(Store::dram, Store::rocksdb, Store::dram_ssd);
  if (uses_ssd(store) && !has_rocksdb()) return;
  const auto stream = stream_on(EACH_BACKEND());
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(store, seed, stream->backend().name());
    Random random(seed);
    const int dim = random.pick({1, 6, 32});
    TraceReader trace = generated({.tables = random.pick({1, 3}),
                                   .rows = random.between(200, 3000),
                                   .pooling = 3,
                                   .dim = dim,
                                   .batch_size = random.between(4, 40),
                                   .batches = 20,
                                   .zipf = random.pick({0.5, 1.1}),
                                   .seed = seed});
    const Scratch folder;
    KeyValueOptions options{
        .tables = trace.schema().tables,
        .optimizer = {.type = random.pick(
                          {OptimizerType::exact_row_wise_adagrad, OptimizerType::adam})},
        .store = store,
        .cache_sets = random.between(1, 3),
        .folder = uses_ssd(store) ? folder.path() : "",
        .dram_rows = store == Store::dram_ssd ? random.pick({1, 20, 90}) : 0};
    ReplayOptions simulated{.policies = {"kv"},
                            .cache_rows = {options.cache_sets * kCacheWays},
                            .explain = true,
                            .optimizer = options.optimizer.type};
    if (store == Store::dram_ssd) simulated.dram_rows = {options.dram_rows};
    for (TableSpec& table : options.tables) {
      simulated.sharding.contents +=
          fmt::format("[[table]]\nname = '{}'\nstore = '{}'\n", table.name, name_of(store));
      table.module = Module::kv;
    }
    KeyValueEmbedding module(*stream, options);
    train_on(*stream, module, batches_of(trace), seed % 3);

    const CacheResult expected = replay(trace, simulated).results.at(0);
    const KeyValueCounters counters = module.counters();
    REQUIRE(figures(counters.tiers) == figures(expected.tiers));
    CHECK(counters.tiers == expected.tiers);
    CHECK(counters.bytes == expected.stored_bytes);
    CHECK(counters.tiers.back().hits > 0);
  }
}

TEST_CASE("tiers pass down what they miss, under any policies and on several ranks", "[tiers]") {
  TraceReader trace = generated(
      {.tables = 3, .rows = 2000, .pooling = 4, .batch_size = 32, .batches = 30, .zipf = 0.9});
  const ReplayResult result =
      replay(trace, {.policies = {GENERATE("fbgemm-lru", "fbgemm-lfu", "fbgemm-direct", "sieve",
                                           "static", "belady")},
                     .cache_rows = {64},
                     .sharding = {.ranks = 2, .sharding = Sharding::row_wise},
                     .admissions = {"count"},
                     .dram_bytes = {100'000, 1 << 30},
                     .dram_policy = GENERATE("lru", "s3-fifo")});
  for (const CacheResult& cache : result.results) {
    CAPTURE(cache.policy);
    REQUIRE(cache.tiers.size() == 3);
    for (std::size_t t = 1; t < 3; ++t)
      CHECK(cache.tiers[t].lookups == cache.tiers[t - 1].lookups - cache.tiers[t - 1].hits);
    CHECK(cache.tiers[2].rows_written == cache.tiers[1].rows_read - cache.tiers[1].hits);
    CHECK(cache.ranks[0].tiers[2].hits + cache.ranks[1].tiers[2].hits == cache.tiers[2].hits);
    CHECK(cache.stored_bytes ==
          replay(trace, {.policies = {"lru"}, .dram_rows = {0}}).results[0].stored_bytes);
    CHECK(cache.dram_filled == (cache.tiers[2].hits > 0));
  }
  CHECK(result.results[0].dram_rows == 2 * (100'000 / (32 + 4 * (128 + 4))));
  CHECK((result.results[0].dram_filled && !result.results[1].dram_filled));
}

TEST_CASE("zch's tiers are the module's, while rows are refused and evicted", "[tiers][zch]") {
  if (!has_rocksdb()) return;
  TraceReader trace = generated({.tables = 1,
                                 .rows = 3000,
                                 .pooling = 3,
                                 .dim = 4,
                                 .batch_size = 40,
                                 .batches = 30,
                                 .zipf = 0.9});
  Eviction eviction{.rule = EvictionRule::feature_score, .pause_steps = 4, .keep_share = 0.9};
  const ZchRun run = zch(trace, {.modules = {"kv"},
                                 .slots = {300},
                                 .kv = eviction,
                                 .admit_chance = 0.7,
                                 .dram_rows = 60,
                                 .cache_rows = 64})
                         .results.at(0);

  const Scratch folder;
  const auto stream = stream_on("simd");
  eviction.max_rows = 300;
  KeyValueEmbedding module(*stream, {.tables = {{.name = "t", .dim = 4, .module = Module::kv}},
                                     .optimizer = {.type = OptimizerType::exact_row_wise_adagrad},
                                     .store = Store::dram_ssd,
                                     .cache_sets = 2,
                                     .folder = folder.path(),
                                     .eviction = eviction,
                                     .dram_rows = 60,
                                     .admit_chance = 0.7});
  train_on(*stream, module, batches_of(trace), /*ahead=*/1);
  CHECK(module.counters().tiers == run.tiers);
  CHECK(module.counters().bytes == run.bytes);
  CHECK((run.evictions > 0 && run.refused > 0 && run.tiers.at(2).hits > 0));
}

TEST_CASE("train reports the tiers that replay foresees, and trains the same weights", "[tiers]") {
  if (!has_rocksdb()) return;
  const Scratch folder;
  generate_trace({.tables = 1,
                  .rows = 3200,
                  .pooling = 3,
                  .dim = 8,
                  .batch_size = 40,
                  .batches = 30,
                  .zipf = 0.9},
                 folder / "t.h5");
  const auto train = [&](const std::string& options) {
    return shell(folder, "embsim train t.h5 --module kv --no-shuffle --json " + options).json();
  };
  const auto tiered = train("--load-factor 0.02 --dram-rows 200 --folder ssd");
  CHECK(tiered["weights_digest"] == train("")["weights_digest"]);
  auto foreseen = shell(folder,
                        "embsim replay t.h5 --policy kv --load-factor 0.02 --dram-rows 200 "
                        "--optimizer exact_adagrad --json")
                      .json()["results"][0]["tiers"];
  for (auto& tier : foreseen) {
    tier.erase("iops");
    tier.erase("bytes_written_a_day");
  }
  CHECK(tiered["tiers"] == foreseen);
  CHECK(foreseen[2]["name"] == "ssd");
}

TEST_CASE("CSV files and sweeps have the tiers, and a sweep's policies take like turns",
          "[tiers]") {
  const Scratch folder;
  generate_trace(
      {.tables = 1, .rows = 2000, .pooling = 3, .batch_size = 40, .batches = 20, .zipf = 0.9},
      folder / "t.h5");
  const auto alone = shell(folder,
                           "embsim replay t.h5 --policy lru --turn batch --cache-rows 64 "
                           "--dram-rows 200 --csv t.csv --json")
                         .json()["results"][0];
  const auto& ssd = alone["tiers"][2];
  CHECK(contains(read_file(folder / "t.csv"), "policy,load_factor,cache_rows,dram_rows,"));
  CHECK(contains(read_file(folder / "t.csv"),
                 fmt::format(",{},{}\n", ssd["rows_written"].dump(), ssd["bytes_written"].dump())));

  folder.write("s.toml",
               "command = 'replay'\noptions = {trace = 't.h5', cache_rows = 64, dram_rows = "
               "200}\ngrid = {policy = ['kv', 'lru']}");
  const auto row = shell(folder, "embsim sweep s.toml --json").json()["rows"][1];
  CHECK(row["misses"] == alone["misses"]);
  CHECK(row["ssd_iops"] == ssd["iops"]);
}

TEST_CASE("every command takes a plan of key-value tables, and replay follows its tiers",
          "[tiers]") {
  const Scratch folder;
  generate_trace({.tables = 2, .rows = 100'000, .batch_size = 16, .batches = 2}, folder / "t.h5");
  const std::string table = "[[table]]\nplacement = 'cached'\nmodule = 'kv'\n";
  folder.write("p.toml", table + "name = 't0'\nmax_l1_cache_size = 1\nstore = 'rocksdb'\n" + table +
                             "name = 't1'\nmax_l1_cache_size = 2");
  const auto run = [&](const std::string& command) {
    return shell(folder, "embsim " + command + " t.h5 --plan p.toml");
  };
  for (const char* command : {"curve", "zch --slots 100", "train", "train --module kv"}) {
    const Outcome outcome = run(command);
    INFO(command << outcome.err);
    CHECK(outcome.status == 0);
  }
  CHECK(contains(run("train --module kv --folder ssd").err, "train goes by its own --store"));
  const auto replayed = run("replay --policy kv --json").json()["results"][0];
  CHECK(replayed["tiers"].size() == 3);
  CHECK(replayed["cache_rows"] == 3 * 2048);
  CHECK(replayed.value("load_factor", nlohmann::json()).is_null());
}

TEST_CASE("options for tiers that cannot work are refused by name", "[tiers]") {
  const auto [command, complaint] = GENERATE(table<std::string, std::string>({
      {"replay t.h5 --dram 1MiB --dram-rows 5", "--dram: does not go with --dram-rows"},
      {"replay t.h5 --dram-rows 5 --dram-policy belady", "does not take one lookup at a time"},
      {"replay t.h5 --dram-rows 5 --dram-policy mru", "--dram-policy: \"mru\" is not known"},
      {"replay t.h5 --dram-policy fifo", "--dram-policy: would change nothing"},
      {"replay t.h5 --dram-rows 5 --num-passes 2", "does not go with DRAM over an SSD"},
      {"zch t.h5 --slots 9 --cache-rows 5", "--cache-rows: would change nothing"},
      {"train t.h5 --module kv --dram-rows 5", "--folder: is missing"},
      {"train t.h5 --module kv --store dram_ssd --folder ssd", "dram_ssd needs it above 0"},
      {"train t.h5 --module kv --store dram --dram-rows 5", "no other store takes it"},
  }));
  const Scratch folder;
  generate_trace({.tables = 1, .rows = 100, .batch_size = 4, .batches = 2}, folder / "t.h5");
  const Outcome outcome = shell(folder, "embsim " + command);
  INFO(outcome.err);
  CHECK(outcome.status == 2);
  CHECK(contains(outcome.err, complaint));
}

}  // namespace
}  // namespace embsim::test
