#include "embsim/zch.h"

#include "core/portable/random.h"
#include "embsim/backends.h"
#include "embsim/embedding.h"
#include "embsim/trace_generate.h"
#include "sim/zch/scheme.h"
#include "tests/runtime/sharded.h"
#include "tests/support/program.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

TraceReader trace_of(const Scratch& folder, const std::vector<std::vector<RawId>>& batches) {
  TraceWriter writer(folder / "t.h5", {.tables = {{.name = "t", .dim = 4, .ids = IdMode::dense}},
                                       .features = {{"f", 0}}});
  for (const std::vector<RawId>& ids : batches) writer.append({1, bags_of({ids})});
  writer.finish();
  return TraceReader(folder / "t.h5");
}

std::vector<std::int64_t> figures(const ZchCounts& counts) {
  return {counts.lookups,   counts.collisions, counts.evictions,
          counts.came_back, counts.live_ids,   counts.bytes};
}

TEST_CASE("zch counts what each scheme does to a few ids", "[zch]") {
  const Scratch folder;
  TraceReader trace = trace_of(folder, {{10, 11}, {12, 12}, {10}});
  const ZchResult result = zch(trace, {.slots = {2}, .optimizer = OptimizerType::exact_sgd});
  // kv drops 10, and then 11. MCH has one slot, which 12 wins from 10. The hash map fills up.
  CHECK(figures(result.results.at(0)) == std::vector<std::int64_t>{5, 0, 2, 1, 2, 2L * (16 + 32)});
  CHECK(figures(result.results.at(1)) == std::vector<std::int64_t>{5, 2, 1, 1, 1, 2L * (16 + 24)});
  CHECK(figures(result.results.at(2)) == std::vector<std::int64_t>{5, 2, 0, 0, 2, 2L * (16 + 8)});
  CHECK(figures(result.results.at(3)) == std::vector<std::int64_t>{5, 2, 0, 0, 2, 2L * 16});
  CHECK(figures(result.results[0].history.at(1)) == std::vector<std::int64_t>{2, 0, 1, 0, 2, 96});
  CHECK(result.warnings.empty());
}

std::vector<double> count_over_age(const RowUsage& rows) {
  std::vector<double> scores;
  for (std::size_t i = 0; i < rows.keys.size(); ++i)
    scores.push_back(static_cast<double>(rows.counts[i]) /
                     static_cast<double>(1 + rows.now - rows.last_seen[i]));
  return scores;
}

TEST_CASE("zch's kv keeps and evicts as many rows as the module", "[zch]") {
  using enum EvictionRule;
  Eviction eviction =
      GENERATE(Eviction{.rule = oldest}, Eviction{.rule = oldest, .keep_share = 0.6},
               Eviction{.rule = age, .ttl = 3}, Eviction{.rule = age, .ttl = 3, .pause_steps = 1},
               Eviction{.rule = age, .ttl = 1, .min_free_bytes = 1000, .free_check_steps = 2},
               Eviction{.rule = count, .min_count = 2, .count_decay = 0.8, .every_steps = 7},
               Eviction{.rule = feature_score,
                        .count_decay = 0.9,
                        .pause_steps = 2,
                        .feature_scores = {0.15, 0.7}},
               Eviction{.rule = score, .keep_share = 0.8, .score = count_over_age});
  const double chance = GENERATE(1.0, 0.5);
  const Scratch folder;
  generate_trace({.tables = 2,
                  .rows = 3000,
                  .pooling = 2,
                  .dim = 1,
                  .batch_size = 30,
                  .batches = 30,
                  .zipf = 0.9},
                 folder / "two.h5");
  const std::vector<TraceBatch> batches = read_all(folder / "two.h5", /*raw=*/true);
  TraceWriter writer(folder / "t.h5",
                     {.tables = {{"t", 3000, 1}}, .features = {{"a", 0}, {"b", 0}}});
  for (const TraceBatch& batch : batches) writer.append(batch);
  writer.finish();
  TraceReader trace(folder / "t.h5");
  constexpr std::int64_t kHostBytes = 7000;
  const ZchRun run =
      zch(trace, {.modules = {"kv"},
                  .slots = {300},
                  .optimizer = OptimizerType::exact_sgd,
                  .kv = eviction,
                  .admit_chance = chance,
                  .host_bytes = eviction.min_free_bytes ? std::optional(kHostBytes) : std::nullopt})
          .results.at(0);

  const auto stream = stream_on("simd");
  eviction.max_rows = 300;
  std::unique_ptr<KeyValueEmbedding> module;
  module = std::make_unique<KeyValueEmbedding>(
      *stream,
      KeyValueOptions{.tables = {{.name = "t", .dim = 1, .module = Module::kv}},
                      .feature_table_map = {0, 0},
                      .eviction = eviction,
                      .admit_chance = chance,
                      .free_memory = [&] { return kHostBytes - module->counters().bytes; }});
  std::int64_t evicted = 0;
  for (std::size_t b = 0; const TraceBatch& batch : batches) {
    step_on(*stream, *module, batch.sparse);
    evicted += run.history.at(b).evictions;
    REQUIRE(module->counters().bytes == run.history[b++].bytes);
    REQUIRE(module->counters().evicted == evicted);
  }
  CHECK(evicted > 0);
  CHECK((run.refused > 0) == (chance < 1));
}

TEST_CASE("a map that is simulated in less memory counts as the whole one", "[zch]") {
  const auto [module, eviction] = GENERATE(
      std::pair(Module::mch, HashEviction::none), std::pair(Module::hash, HashEviction::none),
      std::pair(Module::hash, HashEviction::ttl), std::pair(Module::hash, HashEviction::lru));
  const CollisionOptions options{
      .buckets = 3, .input_hash_size = 0, .hash = {.max_probe = 2, .eviction = eviction, .ttl = 2}};
  SchemeConfig config{module, 6000, 2, 16, options, {}, 0};
  const auto whole = make_map_scheme(find_backend("simd"), config);
  config.most_ids = 700;
  REQUIRE(config.simulated_slots() < config.slots);
  const auto less = module == Module::hash ? make_sparse_hash_scheme(config)
                                           : make_map_scheme(find_backend("simd"), config);
  Random random(1);
  std::int64_t lost = 0;
  for (int batch = 0; batch < 40; ++batch) {
    std::vector<RawId> ids(150);
    for (RawId& id : ids) id = random.below(700);
    whole->serve(ids, batch);
    less->serve(ids, batch);
    const std::vector<ZchCounts> expected = whole->take_counts();
    for (std::size_t shard = 0; const ZchCounts& counts : less->take_counts()) {
      REQUIRE(figures(counts) == figures(expected.at(shard++)));
      lost += counts.collisions + counts.evictions;
    }
  }
  CHECK((lost > 0 || module == Module::mch));
}

TEST_CASE("zch routes as TorchRec does, and warns of what upstream would refuse", "[zch]") {
  const Scratch folder;
  trace_of(folder, {{1, 2, 3, 60}, {61, 62, 99, 1}});
  const Json usual = shell(folder, "embsim zch t.h5 --slots 8 --ranks 2 --json").json();
  for (const Json& run : usual["results"])
    CHECK(run["ranks"][0]["lookups"] == (run["module"] == "hash"     ? 3
                                         : run["module"] == "modulo" ? 5
                                                                     : 8));
  CHECK(usual["results"][0]["shard_skew"] == 2);
  CHECK(contains(usual["warnings"].dump(), "mch: all ids go to rank 0"));

  const Json bounded =
      shell(folder, "embsim zch t.h5 --module kv --slots 8 --ranks 2 --input-hash-size 80 --json")
          .json();
  CHECK(bounded["results"][0]["shard_skew"] == 1);
  CHECK(contains(
      bounded["warnings"].at(0),
      "kv: 1 lookup in \"t\": the id is outside [0, 80), so a real KV-ZCH table would refuse"));

  const Scratch negative;
  trace_of(negative, {{-5, 2}});
  const std::string warnings =
      shell(negative, "embsim zch t.h5 --slots 8 --json").json()["warnings"].dump();
  CHECK((contains(warnings, "[0, 2^50)") && contains(warnings, "[0, 2^63 - 1)")));
}

TEST_CASE("zch spreads a scheme over the ranks of any plan", "[zch]") {
  using Numbers = std::vector<std::int64_t>;
  // A slot has 32 bytes of the map, and 4 for each column, rounded up to 8. One of the 6 ids is
  // odd.
  const auto [table, lookups,
              bytes] = GENERATE(Catch::Generators::table<std::string, Numbers, Numbers>({
      {"sharding = 'dp'", {2, 2, 1, 1}, {288, 288, 288, 288}},
      {"sharding = 'twrw'\nranks = [2, 3]", {0, 0, 5, 1}, {0, 0, 240, 48}},
      {"sharding = 'rw'\nrow_sizes = [1, 0, 0, 5]", {5, 0, 0, 1}, {240, 0, 0, 48}},
      {"sharding = 'cw'\nranks = [1, 3]\ncolumn_sizes = [1, 3]", {0, 6, 0, 6}, {0, 240, 0, 288}},
      {"sharding = 'grid'\nranks = [2, 3, 0, 1]", {5, 1, 5, 1}, {200, 40, 200, 40}},
  }));
  const Scratch folder;
  TraceReader trace = trace_of(folder, {{0, 2, 4, 6}, {8, 9}});
  const std::string plan = "ranks = 4\nranks_per_host = 2\n[[table]]\nname = 't'\n" + table;
  ZchOptions options{.modules = {"kv"}, .slots = {16}, .optimizer = OptimizerType::exact_sgd};
  options.input_hash_size = 0;
  options.sharding.contents = plan;
  const ZchRun run = zch(trace, options).results.at(0);
  CAPTURE(table);
  for (int rank = 0; rank < 4; ++rank) {
    CHECK(run.ranks.at(rank).lookups == lookups[rank]);
    CHECK(run.ranks.at(rank).bytes == bytes[rank]);
  }
  CHECK((run.lookups == 6 && run.live_ids == 6));
  CHECK(run.bytes == bytes[0] + bytes[1] + bytes[2] + bytes[3]);
}

TEST_CASE("zch warns of ranks without ids, and of a rule that overruns its slots", "[zch]") {
  const Scratch folder;
  folder.write("t.csv", "small,text\n1,u\n2,v\n3,w\n4,x\n5,y\n6,z\n");
  const auto warnings = [&](const std::string& options) {
    return shell(folder, "embsim zch t.csv --columns small,text --module kv --json " + options)
        .json()["warnings"]
        .dump();
  };
  CHECK(contains(warnings("--slots 8 --ranks 2"), R"(rank 0 in \"small\", as)"));
  CHECK(contains(warnings("--slots 8 --ranks 2 --buckets 1"), "only 1 of 2 get ids"));
  CHECK(contains(warnings("--slots 2 --kv-eviction count --min-count 1"), "6 ids in 2 slots"));
  CHECK(!contains(warnings("--slots 2"), "frees too little"));
}

TEST_CASE("infer refuses a table that gives NaN, and tells of idle shards", "[infer]") {
  const Scratch folder;
  trace_of(folder, {{0}, {1}});
  const auto stream = stream_on("simd");
  TableBatchedEmbedding tables(*stream, {.tables = {{.name = "t", .rows = 2, .dim = 1}}});
  const std::vector<float> rows{1, std::nanf("")};
  tables.load(*stream, 0, {rows});
  CheckpointWriter checkpoint(folder / "m.h5");
  tables.save(*stream, checkpoint);
  checkpoint.finish();

  CHECK(contains(shell(folder, "embsim infer m.h5 t.h5 --bits 32").err, "\"t\": gives NaN"));
  CHECK(contains(shell(folder, "embsim infer m.h5 t.h5 --bits 32 --batches 1 --shards 2").err,
                 "served by 1 of the 2 shards"));
}

TEST_CASE("a lookup is lost by collision or by eviction, and counts once", "[zch]") {
  const Scratch folder;
  TraceReader trace =
      trace_of(folder, {{10}, {12, 12}, {10}, {10, 10, 10, 10, 10}, {10}, {12, 12, 12}});
  const auto lost = [&](const std::string& module, std::int64_t slots) {
    const ZchOptions options{.modules = {module}, .slots = {slots}, .mch = {.history_size = 100}};
    return zch(trace, options).results.at(0).lost_lookups;
  };
  CHECK(lost("kv", 2) == 0);
  CHECK(lost("kv", 1) == 1 + 3);
  CHECK(lost("modulo", 2) == 2 + 3);
  // In MCH's one slot, 12 replaces 10, which collides once and then starts a new row.
  CHECK(lost("mch", 2) == 1 + 5 + 3);
}

TEST_CASE("a budget gives each scheme the most slots that fit", "[zch]") {
  const Scratch folder;
  trace_of(folder, {{1, 2}});
  const Json result = shell(folder,
                            "embsim zch t.h5 --module mch,modulo --budget 1000,2kB --ranks 2 "
                            "--json --report r.html --csv r.csv")
                          .json();
  CHECK(result["results"][0]["slots"] == 2 * (1000 / 44));
  CHECK(result["results"][3]["slots"] == 2 * (2000 / 20));
  CHECK(contains(read_file(folder / "r.html"), "Lost lookups by size"));
  CHECK(contains(read_file(folder / "r.csv"), "modulo,200,,,,,total,2,0,0,0,2,4000,0,0,0"));
}

TEST_CASE("infer has one digest on 1, 2, 3 and 8 shards, and says what unseen ids read",
          "[infer]") {
  const Scratch folder;
  TraceSchema schema;
  for (const char* name : {"dense", "kv", "mch", "hash"}) {
    schema.features.push_back({name, static_cast<int>(schema.tables.size())});
    schema.tables.push_back({name, 1000});
  }
  TraceWriter writer(folder / "t.h5", schema);
  for (RawId b = 0; b < 3; ++b)
    writer.append(
        {1, {BatchShape::fixed(4, 1), {b, 900, kPruned, b, kPruned, b, 900, b}, {0, 3, 5, 7, 8}}});
  writer.finish();
  std::filesystem::copy(source_file("data/checkpoint_v1.h5"), folder / "m.h5");

  const auto infer = [&](const std::string& options) {
    return shell(folder, "embsim infer m.h5 t.h5 --json " + options).json();
  };
  const Json one = infer("--bits 4 --report r.html");
  for (const std::string shards : {"2", "3", "8"})
    CHECK(infer("--bits 4 --shards " + shards)["output_digest"] == one["output_digest"]);
  const Json wider = infer("");
  const auto error_of_mch = [](const Json& result) { return result["tables"][2]["max_error"]; };
  CHECK(wider["output_digest"] != one["output_digest"]);
  CHECK((0 < error_of_mch(wider) && error_of_mch(wider) < error_of_mch(one)));
  // Without quantisation, all that is left is the row that an unseen id reads in place of none.
  const Json exact = infer("--bits 32");
  CHECK(error_of_mch(exact) == 0);
  CHECK(exact["tables"][0]["max_error"] > 0);
  CHECK(one["tables"][0]["unseen_returns"] == "row 0");
  CHECK(one["tables"][0]["unseen"] == 3);
  CHECK(one["tables"][1]["lookups"] == 3);
  CHECK(one["tables"][2]["unseen_returns"] == "its bucket's fallback row");
  CHECK(infer("--first-batch 1 --batches 1")["lookups"] == 7);
}

TEST_CASE("zch and infer name what is wrong", "[zch][infer]") {
  const auto [command, complaint] = GENERATE(table<std::string, std::string>({
      {"zch t.h5", "--slots: is missing"},
      {"zch t.h5 --slots 1,024", "commas between thousands"},
      {"zch t.h5 --slots 65,536", "commas between thousands"},
      {"zch t.h5 --slots 12,500", "for one size write 12500"},
      {"zch t.h5 --budget 250,500KiB", "for one size write 250500KiB"},
      {"zch t.h5 --budget 1,024KiB", "commas between thousands"},
      {"zch t.h5 --slots 3 --ranks 4", "gives kv 3 slots for 4 buckets"},
      {"zch t.h5 --slots 9 --module lru", "\"lru\" is not known"},
      {"zch t.h5 --slots 9 --module kv --max-probe 4", "--max-probe: is for hash"},
      {"zch t.h5 --slots 9 --ttl 4", "--ttl: would change nothing"},
      {"zch t.h5 --slots 9 --kv-eviction age", "--ttl: is missing"},
      {"zch t.h5 --slots 9 --hash-eviction ttl", "--ttl: is missing"},
      {"zch t.h5 --slots 9 --max-probe 0", "--max-probe: "},
      {"zch t.h5 --slots 9 --every-steps -3", "--every-steps: "},
      {"zch t.h5 --slots 9 --decay-exponent 2", "--decay-exponent: would change nothing"},
      {"zch t.h5 --slots 9 --clock timestamps", "has no timestamps"},
      {"zch t.h5 --slots 9 --kv-eviction score", "a function of your own"},
      {"zch t.h5 --slots 9 --keep-share 0.5 --min-free-bytes 1GiB", "--host-bytes: is missing"},
      {"zch t.h5 --slots 9 --kv-eviction feature_score --feature-scores 1,2", "2 scores for 1"},
      {"infer t.h5", "needs a checkpoint and a trace"},
      {"infer t.h5 m.h5", "t.h5: is \"embsim-trace\", not a checkpoint"},
      {"infer m.h5 t.h5", "m.h5: has no table \"t\""},
      {"infer m.h5 t.h5 --bits 3", "--bits"},
      {"infer m.h5 t.h5 --batches 2", "the trace has 1 batch"},
  }));
  const Scratch folder;
  trace_of(folder, {{1, 2}});
  std::filesystem::copy(source_file("data/checkpoint_v1.h5"), folder / "m.h5");
  const Outcome outcome = shell(folder, "embsim " + command);
  INFO(outcome.err);
  CHECK(outcome.status == 2);
  CHECK(contains(outcome.err, complaint));
}

}  // namespace
}  // namespace embsim::test
