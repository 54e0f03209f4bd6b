#include <cmath>

#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/backends.h"
#include "embsim/curve.h"
#include "embsim/replay.h"
#include "sim/costs/loads.h"
#include "tests/sim/traces.h"
#include "tests/support/program.h"

// The tests tagged [steady] print the errors that docs/explanation/steady-state.md gives.

namespace embsim::test {
namespace {

/// How far the steady hit rates of a thirtieth of some traces are from those of the whole traces.
class Errors {
 public:
  /// Takes the sizes at which the whole trace shows a steady state, and the part `is_estimate`.
  void add(TraceReader& part, const ReplayResult& whole, const ReplayOptions& options,
           bool is_estimate = true) {
    for (std::size_t r = 0; const CacheResult& own : replay(part, options).results) {
      const CacheResult& truth = whole.results[r++];
      if (truth.steady_is_estimate || own.steady_is_estimate != is_estimate) continue;
      const double rate = truth.steady_distinct_hit_rate.rate;
      const SteadyRate& guess = own.steady_distinct_hit_rate;
      ++cases_;
      sum_ += std::abs(guess.rate - rate);
      worst_ = std::max(worst_, std::abs(guess.rate - rate));
      held_ += guess.low <= rate && rate <= guess.high ? 1 : 0;
      widths_ += guess.high - guess.low;
      cold_sum_ += std::abs(own.distinct_hit_rate() - rate);
    }
  }

  void check(std::string_view name, double worst_points, double share_held) const {
    fmt::print(
        "{}: {} cases, mean {:.1f}, worst {:.1f}, {} in range, {:.0f} wide; cold start {:.0f}\n",
        name, cases_, 100 * sum_ / cases_, 100 * worst_, held_, 100 * widths_ / cases_,
        100 * cold_sum_ / cases_);
    CHECK(cases_ >= 4);
    CHECK(100 * worst_ < worst_points);
    CHECK(held_ >= share_held * cases_);
  }

 private:
  int cases_ = 0;
  int held_ = 0;
  double sum_ = 0;
  double worst_ = 0;
  double widths_ = 0;
  double cold_sum_ = 0;
};

ReplayOptions sizes_for(std::int64_t rows, const std::string& policy = "fbgemm-lru") {
  ReplayOptions options{.policies = {policy}};
  for (const int percent : {2, 5, 10, 20, 35, 50, 80})
    options.cache_rows.push_back(rows * percent / 100);
  return options;
}

/// Adds tables of 20,000 to 1,000,000 rows, with batches of 60 to 30,000 lookups.
void add_generated(Errors& errors, GenerateOptions options,
                   const std::string& policy = "fbgemm-lru", std::int64_t declared_height = 0) {
  options.tables = 1;
  options.pooling = 10;
  for (const auto [rows, samples, batches] : std::to_array<std::array<std::int64_t, 3>>(
           {{20'000, 6, 3000}, {100'000, 100, 600}, {300'000, 3000, 60}, {1'000'000, 500, 300}})) {
    options.rows = rows;
    options.batch_size = samples;
    options.batches = batches;
    TraceReader whole = generated(options);
    options.batches /= 30;
    TraceReader part = generated(options);
    if (declared_height > 0)
      part = with_tables(part, [&](auto& tables) { tables[0].rows = declared_height; });
    const ReplayOptions sizes = sizes_for(rows, policy);
    errors.add(part, replay(whole, sizes), sizes);
  }
}

/// Adds a table of 100,000 rows whose ids `draw` gives, in 300 batches of 2,000.
void add_drawn(Errors& errors, const std::function<Row(Random&)>& draw) {
  Random random(0);
  std::vector<Ids> bags(300, Ids(2000));
  for (Ids& bag : bags) std::ranges::generate(bag, [&] { return draw(random); });
  TraceReader whole = trace_of_bags(bags, 100'000);
  bags.resize(10);
  TraceReader part = trace_of_bags(bags, 100'000);
  errors.add(part, replay(whole, sizes_for(100'000)), sizes_for(100'000));
}

TEST_CASE("a thirtieth of a trace gives its steady hit rate at any skew", "[steady]") {
  Errors errors;
  for (const double zipf : {0.0, 0.5, 0.8, 1.05, 1.2, 1.5}) add_generated(errors, {.zipf = zipf});
  errors.check("uniform to Zipf 1.5", 5, 0.95);
}

TEST_CASE("ids need not follow Zipf's law", "[steady]") {
  Errors errors;
  add_drawn(errors,
            [](Random& random) { return random.below(random.chance(0.75) ? 20'000 : 100'000); });
  add_drawn(errors,
            [](Random& random) { return random.below(random.chance(0.5) ? 1000 : 100'000); });
  add_drawn(errors, [](Random& random) { return random.below(30'000); });
  add_drawn(errors, [](Random& random) {
    return static_cast<Row>(-10'000 * std::log1p(-random.uniform())) % 100'000;
  });
  errors.check("other laws", 10, 0.8);
}

TEST_CASE("the steady hit rate is rougher without a height, or under drift", "[steady][.long]") {
  Errors unbounded;
  for (const double zipf : {0.0, 0.8, 1.05})
    add_generated(unbounded, {.zipf = zipf}, "fbgemm-lru", std::int64_t{1} << 50);
  unbounded.check("a height of 2^50", 7, 0.9);
  Errors drifting;
  Errors renewed;
  for (const double share : {0.001, 0.01}) {
    add_generated(drifting, {.zipf = 1.05, .drift = share});
    add_generated(renewed, {.zipf = 1.05, .new_ids = share});
  }
  drifting.check("drift", 10, 0.8);
  renewed.check("new ids", 10, 0.75);
}

TEST_CASE("the range allows for other policies", "[steady][.long]") {
  for (const std::string policy :
       {"lru", "fbgemm-direct", "fifo", "fbgemm-lfu", "s3-fifo", "belady"}) {
    Errors errors;
    for (const double zipf : {0.5, 1.05}) add_generated(errors, {.zipf = zipf}, policy);
    errors.check(policy, policy == "belady" ? 36 : 15, 0.9);
  }
}

TEST_CASE("twelve days of a shop's orders stand roughly for its year", "[steady][retail]") {
  if (!test_data()) return;
  const Scratch folder;
  REQUIRE(shell(folder,
                "embsim trace import \"$EMBSIM_TEST_DATA\"/online_retail/*.csv.gz "
                "--columns StockCode --bag-by InvoiceNo --batch-size 32 -o retail.h5")
              .status == 0);
  TraceReader year(folder / "retail.h5");
  const ReplayOptions sizes{.load_factors = {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9}};
  const ReplayResult whole = replay(year, sizes);
  const std::vector<TraceBatch> batches = batches_of(year);
  const std::int64_t length = year.batches() / 30;
  Errors estimated;
  Errors measured;
  for (auto first = batches.begin(); batches.end() - first >= length; first += length) {
    TraceReader part = trace_of(year.schema(), {first, first + length});
    estimated.add(part, whole, sizes);
    measured.add(part, whole, sizes, /*is_estimate=*/false);
  }
  estimated.check("retail, estimated", 5, 0.6);
  measured.check("retail, measured", 15, 0.2);
}

/// Three tables that share a cache: one skewed, one uniform, and one that is small and soon cached.
TraceReader unlike_tables(std::int64_t count) {
  Random random(0);
  std::vector<TraceBatch> batches(count,
                                  {1, {BatchShape::fixed(3, 1), Ids(1500), {0, 500, 1000, 1500}}});
  for (TraceBatch& batch : batches) {
    const std::span ids(batch.sparse.indices);
    for (Row& id : ids.first(500)) id = static_cast<Row>(std::pow(50'000, random.uniform()));
    for (Row& id : ids.subspan(500, 500)) id = random.below(50'000);
    for (Row& id : ids.last(500)) id = random.below(2000);
  }
  return trace_of({.tables = {{"skewed", 50'000}, {"flat", 50'000}, {"small", 2000}},
                   .features = {{"a", 0}, {"b", 1}, {"c", 2}}},
                  batches);
}

TEST_CASE("each table of a shared cache has its own steady rate, in replay and curve", "[replay]") {
  TraceReader part = unlike_tables(10);
  TraceReader whole = unlike_tables(300);
  const ShardingOptions sharding{GENERATE(1, 2), Sharding::row_wise};
  const ReplayOptions options{.load_factors = {0.3}, .sharding = sharding, .explain = true};
  const CacheResult guessed = replay(part, options).results.at(0);
  const CacheResult truth = replay(whole, options).results.at(0);
  CHECK((guessed.steady_is_estimate && !truth.steady_is_estimate));
  const CurveOptions sizes{.load_factors = {0.3}, .sharding = sharding};
  const CurveResult short_curves = curve(part, sizes);
  const CurveResult long_curves = curve(whole, sizes);
  for (int t = 0; t < 3; ++t) {
    CHECK(guessed.tables[t].steady_distinct_hit_rate.rate ==
          Approx(truth.tables[t].steady_distinct_hit_rate.rate).margin(0.03));
    CHECK(short_curves.tables[t].points[0].steady_miss_rate.rate ==
          Approx(long_curves.tables[t].points[0].steady_miss_rate.rate).margin(0.03));
    CHECK(short_curves.tables[t].cacheability ==
          Approx(long_curves.tables[t].cacheability).margin(0.03));
  }
}

TEST_CASE("a steady rate that is measured leaves out the cold start and no more", "[replay]") {
  // The cache fills in the second batch, and then 3 of the 4 distinct lookups hit.
  TraceReader trace = trace_of_bags({{0, 1}, {2}, {1, 2, 2}, {2, 5}});
  const CacheResult lru = replay(trace, {.policies = {"lru"}, .cache_rows = {3}}).results.at(0);
  CHECK((lru.filled && !lru.steady_is_estimate && lru.batches_to_fill == 2));
  CHECK(lru.steady_distinct_hit_rate.rate == 0.75);
  // A static cache keeps the rows of the first batch.
  const CacheResult fixed =
      replay(trace, {.policies = {"static"}, .cache_rows = {100}}).results.at(0);
  CHECK(fixed.steady_distinct_hit_rate.rate == Approx(1 / 5.0));
}

TEST_CASE("a cache that is cold in the kept batches moves a long run's rows", "[pipeline]") {
  const auto loads_of = [](std::int64_t batches) {
    TraceReader trace = unlike_tables(batches);
    return measure_loads(trace, make_sharding_plan(trace.schema().tables, {}, false),
                         load_hardware("a100"),
                         {.load_factor = 0.3,
                          .optimizer = OptimizerType::exact_sgd,
                          .batches = batches / 2,
                          .backend = &find_backend("simd")});
  };
  const auto fill_of = [](const Loads& loads) {
    Work sum;
    for (const BatchLoad& batch : loads.batches) sum = sum + batch.ranks[0].work.cache_fill;
    return sum * (1 / static_cast<double>(loads.batches.size()));
  };
  const Loads warm = loads_of(300);
  CHECK(!warm.is_estimate());
  // The cache fills after about 50 batches.
  const Loads cold = loads_of(GENERATE(10, 70));
  CHECK(cold.is_estimate());
  CHECK(fill_of(cold).to_gpu_bytes == Approx(fill_of(warm).to_gpu_bytes).epsilon(0.05));
  CHECK(fill_of(cold).to_host_bytes == Approx(fill_of(warm).to_host_bytes).epsilon(0.05));
  CHECK(fill_of(cold.at(Guess::low)).to_gpu_bytes < fill_of(warm).to_gpu_bytes);
  CHECK(fill_of(cold.at(Guess::high)).to_gpu_bytes > fill_of(warm).to_gpu_bytes);
}

}  // namespace
}  // namespace embsim::test
