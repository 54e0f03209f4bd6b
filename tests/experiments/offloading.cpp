#include "core/base/ratio.h"
#include "core/base/text.h"
#include "embsim/pipeline.h"
#include "embsim/replay.h"
#include "sim/costs/hardware.h"
#include "tests/sim/traces.h"

// What `pipeline` charges for key-value and managed-collision tables.

namespace embsim::test {
namespace {

TraceReader skewed(std::int64_t batches, int tables = 1) {
  return generated({.tables = tables,
                    .rows = 200'000,
                    .pooling = 1,
                    .batch_size = 512,
                    .batches = batches,
                    .zipf = 1.05});
}

PipelineOptions key_value(std::optional<std::int64_t> dram_rows, double forward_us = 1000) {
  return {.schedules = {"sparse-dist"},
          .stage_us = {{"forward", forward_us}, {"backward", 2 * forward_us}},
          .steps = 20,
          .module = Module::kv,
          .cache_rows = 2048,
          .dram_rows = dram_rows};
}

ScheduleResult step_of(TraceReader& trace, const PipelineOptions& options) {
  return pipeline(trace, options).results.at(0);
}

template <class Change>
std::string changed_h100(const Scratch& scratch, const Change& change) {
  Hardware hardware = load_hardware("h100");
  change(hardware);
  return scratch.write("h.toml", to_toml(hardware));
}

TEST_CASE("pipeline's tiers are replay's once they have filled, and near them before",
          "[offloading]") {
  const std::int64_t dram_rows = GENERATE(1024, 8192);
  TraceReader trace = skewed(300);
  const std::vector<TierUse> tiers = step_of(trace, key_value(dram_rows)).tiers;
  const std::vector<TierCounts> replayed =
      replay(trace,
             {.policies = {"kv"}, .cache_rows = {2048}, .warmup = 280, .dram_rows = {dram_rows}})
          .results.at(0)
          .tiers;
  REQUIRE(tiers.size() == 3);
  for (std::size_t t = 0; t < tiers.size(); ++t) CHECK(tiers[t].lookups == replayed[t].lookups);
  CHECK(tiers[2].bytes_written == replayed[2].bytes_written);
  CHECK(tiers[2].rows_read == replayed[2].lookups);

  TraceReader start = skewed(8);
  const PipelineResult cold = pipeline(start, key_value(dram_rows));
  const TierUse& ssd = cold.results.at(0).tiers.at(2);
  CHECK(ratio(ssd.rows_read, cold.batches) == Approx(ratio(tiers[2].rows_read, 20)).epsilon(0.25));
  // A row that is new in the trace does not enter DRAM when it is fetched, as an old one would.
  const double more = ratio(ssd.rows_written, cold.batches) / ratio(tiers[2].rows_written, 20);
  CHECK((more > 0.9 && more < 1.4));
  CHECK(step_of(start, key_value(200'000)).tiers.at(2).rows_read == 0);
}

TEST_CASE("a tier with room for all kept rows passes down only the lookups of new ones",
          "[offloading]") {
  TraceReader trace = skewed(GENERATE(8, 60));
  const auto tiers_of = [&](std::int64_t dram_rows, std::int64_t keep_batches) {
    PipelineOptions options = key_value(dram_rows);
    options.keep_batches = keep_batches;
    return step_of(trace, options).tiers;
  };
  const auto is_idle = [](const TierUse& tier) {
    return tier.lookups > 0 && tier.hits + tier.rows_read + tier.rows_written == 0;
  };
  // One batch has about 300 distinct ids, and 100 batches have about 13,000.
  const std::vector<TierUse> in_cache = tiers_of(4096, 1);
  CHECK((is_idle(in_cache.at(1)) && is_idle(in_cache.at(2)) && is_idle(tiers_of(0, 1).at(1))));
  const std::vector<TierUse> in_dram = tiers_of(40'000, 100);
  CHECK((in_dram.at(1).hits > 0 && is_idle(in_dram.at(2))));

  // Below a smaller DRAM, the same new rows are written, and need no read.
  const TierUse ssd = tiers_of(4096, 100).at(2);
  CHECK(ratio(ssd.lookups - ssd.hits, in_dram.at(2).lookups) == Approx(1).epsilon(0.01));
  CHECK((ssd.rows_read == ssd.hits && ssd.hits > 0 && ssd.rows_written >= ssd.lookups));
}

TEST_CASE("a prefetch hides the SSD's reads only behind a long enough step", "[offloading]") {
  TraceReader trace = skewed(40);
  const Scratch scratch;
  const auto step = [&](const char* schedule, double forward_us) {
    PipelineOptions options = key_value(0, forward_us);
    options.schedules = {schedule};
    options.hardware = changed_h100(scratch, [](Hardware& own) { own.ssd_depth = 1; });
    return step_of(trace, options);
  };
  const ScheduleResult waiting = step("sparse-dist", 20'000);
  const TierUse& ssd = waiting.tiers.at(1);
  const double reading_us = 80 * ratio(ssd.rows_read, 20);
  CHECK(ssd.exposed_us == Approx(reading_us).epsilon(0.1));
  CHECK(waiting.bounding_tier() == Tier::ssd);
  CHECK(waiting.range->assumptions.at(0).name == "SSD reads");
  const ScheduleResult hidden = step("prefetch", 20'000);
  CHECK((hidden.step_us < waiting.step_us - reading_us && !hidden.bounding_tier()));
  CHECK(step("prefetch", 1000).step_us == Approx(reading_us).epsilon(0.1));
}

TEST_CASE("write-backs bound a step only by their rate, on drives that a host's ranks share",
          "[offloading]") {
  TraceReader trace = skewed(40, /*tables=*/2);
  const Scratch scratch;
  const auto step = [&](double gb_s, int ranks_per_host, std::optional<double> lookup_us = {}) {
    PipelineOptions options = key_value(0);
    if (lookup_us) options.stage_us["lookup"] = *lookup_us;
    options.sharding = {
        .ranks = 2, .sharding = Sharding::table_wise, .ranks_per_host = ranks_per_host};
    options.hardware = changed_h100(scratch, [&](Hardware& own) { own.ssd_write_gb_s = gb_s; });
    return step_of(trace, options);
  };
  const ScheduleResult brisk = step(1, 2);
  CHECK((brisk.step_us == Approx(step(100, 2).step_us) && brisk.tiers.at(1).busy_share > 0.1));

  const ScheduleResult slow = step(0.01, 2);
  const TierUse& ssd = slow.tiers.at(1);
  CHECK(slow.step_us == Approx(5 * ratio(ssd.bytes_written, 20) / 10).epsilon(0.02));
  CHECK(*ssd.endurance_share ==
        Approx(5 * ssd.bytes_written_a_day(ssd.seconds) / (14'300 * 0x1p30)).epsilon(0.001));
  CHECK(step(0.01, 1).step_us == Approx(slow.step_us / 2).epsilon(0.1));
  CHECK(step(0.01, 2, /*lookup_us=*/100).step_us == Approx(slow.step_us).epsilon(0.01));
  double exposed_us = 0;
  for (const StageTime& stage : slow.stages) exposed_us += stage.exposed_us;
  CHECK(exposed_us == Approx(slow.step_us));
  CHECK(std::ranges::max(slow.stages, {}, &StageTime::exposed_us).stage == StageTime::kWriteBack);
}

TEST_CASE("a step that waits for its launches has no bounding tier", "[offloading]") {
  TraceReader trace = skewed(40);
  PipelineOptions options = key_value({}, /*forward_us=*/10);
  options.dense_parameters = 0;
  const ScheduleResult step = step_of(trace, options);
  CHECK(std::ranges::max(step.stages, {}, &StageTime::exposed_us).stage == StageTime::kLaunches);
  CHECK(step.bounding_tier() != Tier::hbm);

  const Scratch scratch;
  options.hardware = changed_h100(scratch, [](Hardware& own) { own.link_gb_s = 0.02; });
  CHECK(step_of(trace, options).bounding_tier() == Tier::hbm);
}

TEST_CASE("pipeline says what FBGEMM and TorchRec cannot do with a store", "[offloading]") {
  TraceReader trace = skewed(4);
  const auto notes = [&](std::optional<std::int64_t> dram_rows) {
    return joined(pipeline(trace, key_value(dram_rows)).notes);
  };
  CHECK((contains(notes(0), "evicts no row") && contains(notes(4096), "evicts no row")));
  CHECK((!contains(notes(0), "time to live") && contains(notes({}), "time to live")));
  PipelineOptions options = key_value(0);
  CHECK(pipeline(trace, options).warnings.empty());
  options.module = Module::mch;
  CHECK(contains(pipeline(trace, options).warnings.at(0), "cannot give it a store"));
}

TEST_CASE("managed collision pays for its remapping and its map", "[offloading]") {
  TraceReader trace = skewed(4);
  const auto lookup_us = [&](Module module, std::int64_t hbm) {
    const std::vector<StageTime> stages =
        step_of(trace, {.schedules = {"base"}, .load_factor = 0.01, .hbm = hbm, .module = module})
            .stages;
    return std::ranges::find(stages, "lookup", &StageTime::stage)->us;
  };
  // The table itself takes 2.7 MB of HBM, a hash map 2.4 MB and MCH's map 6.4 MB.
  CHECK(lookup_us(Module::dense, 3'000'000) < lookup_us(Module::hash, 5'200'000));
  CHECK(lookup_us(Module::hash, 5'200'000) < lookup_us(Module::mch, 9'200'000));
  CHECK_ERROR(lookup_us(Module::hash, 5'000'000), "does not fit");
  CHECK_ERROR(lookup_us(Module::mch, 9'000'000), "does not fit");
}

TEST_CASE("tiers that contradict each other or do not fit are refused", "[offloading]") {
  TraceReader trace = skewed(4);
  CHECK_ERROR(pipeline(trace, {.store = Store::dram, .dram_rows = 5}), "sizes the DRAM above");
  CHECK_ERROR(pipeline(trace, {.dram_rows = 5, .l2_cache_size = 1}), "so does `l2_cache_size`");
  CHECK_ERROR(pipeline(trace, {.load_factor = 1, .cache_rows = 5}), "so does `load_factor`");
  CHECK_ERROR(pipeline(trace, {.run = true, .module = Module::kv}), "does not go with `run`");
  CHECK_ERROR(pipeline(trace, {.store = Store::rocksdb, .ssd = 0}), "the hosts have none");
  CHECK_ERROR(pipeline(trace, {.store = Store::rocksdb, .ssd = 1000}), "is too little");
  CHECK_ERROR(pipeline(trace, {.l2_cache_size = 4096}), "needs 4.00 TiB of DRAM");

  PipelineOptions growing = key_value({});
  growing.dram = 10 << 20;
  CHECK(contains(pipeline(trace, growing).warnings.at(0), "of a host's DRAM"));
  growing.keep_batches = 10;
  CHECK(pipeline(trace, growing).warnings.empty());
}

}  // namespace
}  // namespace embsim::test
