// Fits the cost model's constants to published timings of FBGEMM. The first test prints the errors
// that docs/explanation/hardware.md gives, and the figures of the built-in profiles.

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include <fstream>
#include <set>

#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/pipeline.h"
#include "embsim/replay.h"
#include "sim/costs/cost_model.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

/// What a GPU's data sheet says.
struct DataSheet {
  double memory_gb_s, link_gb_s, sms, ghz;
};

const std::map<std::string, DataSheet> kDataSheets{
    {"v100", {900, 16, 80, 1.53}},   {"a100-40gb", {1555, 32, 108, 1.41}},
    {"a100", {2039, 32, 108, 1.41}}, {"h100", {3350, 64, 132, 1.98}},
    {"h200", {4800, 64, 132, 1.98}}, {"b200", {7700, 64, 148, 1.965}}};

/// The constants that all GPUs share: three shares, the cycles of the shortest kernel, and the
/// cycles of one SM for each piece of work.
enum Constant : std::uint8_t {
  link,
  overlap,
  duplex,
  kernel,
  bag,
  lookup,
  update,
  row,
  find,
  kAll
};
using Constants = std::array<double, kAll>;
constexpr Constants kStart{0.8, 0.5, 0.8, 10'000, 50, 50, 50, 100, 500};

Hardware hardware_with(const Constants& constants, const std::string& gpu) {
  constexpr double kMemoryShare = 0.9;
  constexpr double kSortBytes = 48;  // A pass reads and writes 12 bytes, at half of HBM's speed.
  static std::map<std::string, Hardware> profiles;
  if (!profiles.contains(gpu)) profiles[gpu] = load_hardware(gpu);
  const DataSheet& sheet = kDataSheets.at(gpu);
  const auto ns = [&](Constant cycles) { return constants[cycles] / (sheet.sms * sheet.ghz); };
  Hardware hardware = profiles[gpu];
  hardware.memory_gb_s = kMemoryShare * sheet.memory_gb_s;
  hardware.sort_ns = kSortBytes / hardware.memory_gb_s;
  hardware.link_gb_s = constants[link] * sheet.link_gb_s;
  hardware.overlap_share = constants[overlap];
  hardware.duplex_share = constants[duplex];
  hardware.kernel_us = constants[kernel] / (1000 * sheet.ghz);
  hardware.bag_ns = ns(bag);
  hardware.lookup_ns = hardware.cache_ns = ns(lookup);
  hardware.update_ns = ns(update);
  hardware.row_ns = ns(row);
  hardware.find_ns = ns(find);
  return hardware;
}

/// One row of tbe_timings.csv. Its tables are all alike.
struct Timing {
  const std::string& operator[](const std::string& column) const { return cells.at(column); }
  double number(const std::string& column) const { return std::stod(cells.at(column)); }
  std::int64_t lookups() const {
    return std::llround(number("bags_per_table") * number("ids_per_bag"));
  }
  OptimizerType optimizer() const { return parse_name<OptimizerType>(cells.at("optimizer"), ""); }

  TableSpec table(const std::string& name) const {
    TableSpec spec{.name = name, .rows = std::llround(number("rows_per_table"))};
    spec.dim = static_cast<int>(number("dim"));
    spec.pooling = parse_name<Pooling>(cells.at("pooling"), "");
    spec.placement = parse_name<Placement>(cells.at("placement"), "");
    return spec;
  }

  /// Draws ids for one table. Those that the source does not describe are taken to be uniform.
  std::vector<RawId> draw(std::int64_t count, Random& random) const {
    constexpr double kPower = 1 - 1.05;
    const double rows = number("rows_per_table");
    const double span = std::pow(rows, kPower) - 1;
    const bool is_skewed = cells.at("ids") == "powerlaw1.05";
    std::vector<RawId> ids(count);
    for (RawId& id : ids) {
      const double u = random.uniform();
      id = static_cast<RawId>(
          std::min(is_skewed ? std::pow(1 + u * span, 1 / kPower) : u * rows, rows - 1));
    }
    return ids;
  }

  /// The time of the row's phase, from those of a schedule's stages.
  double us_from(const std::function<double(Role)>& us_of) const {
    const std::string& phase = cells.at("phase");
    const bool fills = !phase.ends_with("after_prefetch") && phase != "backward";
    return (fills ? us_of(Role::prefetch) : 0) +
           (phase.starts_with("forward") ? us_of(Role::lookup) : 0) +
           (phase.find("backward") != std::string::npos ? us_of(Role::update) : 0);
  }

  double modelled_us(const Hardware& hardware) const {
    const double tables = number("tables");
    RankLoad rank = RankLoad::of(hardware, *load) * tables;
    rank.work = rank.work + work_of(hardware, TbeKind{load->placement == Placement::cached,
                                                      load->is_pooled, load->is_weighted,
                                                      tables * static_cast<double>(load->rows)});
    const Loads loads{.lock_bytes = {0}, .batches = {{.ranks = {rank}}}};
    const Cluster cluster = modelled_cluster(hardware, loads, {.prefetches = true});
    return us_from([&](Role role) { return cluster.cost({"", role}, 0, 0).us; });
  }

  double measured_us() const { return 1000 * number("ms"); }

  std::map<std::string, std::string> cells;
  std::optional<ShardLoad> load{};
};

/// What one table's cache moves in a batch, on the second pass over 100 batches. To be quick, the
/// replay has a share of the lookups on the same share of the rows, each standing for its
/// neighbours too, so that a row is looked up as often as in the whole table.
CacheTraffic cache_traffic(const Timing& timing) {
  constexpr int kBatches = 100;
  const std::int64_t scale = std::max<std::int64_t>(1, timing.lookups() / 4096);
  const std::int64_t lookups = timing.lookups() / scale;
  TableSpec table = timing.table("t");
  table.rows /= scale;

  Random random(1);
  std::vector<std::vector<RawId>> batches;
  absl::flat_hash_set<RawId> footprint;
  for (int batch = 0; batch < kBatches; ++batch) {
    std::vector<RawId> ids = timing.draw(lookups, random);
    for (RawId& id : ids) id /= scale;
    if (batch > 0 && timing["ids"].ends_with("reuse0.1"))
      std::copy_n(batches.back().rbegin(), lookups / 10, ids.begin());
    footprint.insert(ids.begin(), ids.end());
    batches.push_back(std::move(ids));
  }
  const Scratch folder;
  TraceWriter writer(folder / "t.h5", {.tables = {table}, .features = {{"t", 0}}});
  for (int batch = 0; batch < 2 * kBatches; ++batch)
    writer.append({1, {BatchShape::fixed(1, 1), batches[batch % kBatches], {0, lookups}}});
  writer.finish();

  const double load_factor =
      timing["load_factor"].empty()
          ? timing.number("cache_to_footprint") * ratio(std::ssize(footprint), table.rows)
          : timing.number("load_factor");
  TraceReader trace(folder / "t.h5");
  const CacheResult counts =
      replay(trace, {.load_factors = {load_factor}, .explain = true, .warmup = kBatches})
          .results[0];
  const auto mean = [&](std::int64_t count) { return ratio(count * scale, kBatches); };
  return {mean(counts.rows_fetched), mean(counts.rows_written_back)};
}

ShardLoad load_of(const Timing& timing) {
  const ShardingPlan plan =
      make_sharding_plan({timing.table("t")}, {}, /*prefetch_pipeline=*/false);
  ShardLoad load(plan, plan.shards_of(0)[0], timing.optimizer());
  Random random(0);
  SortedRows rows;
  rows.assign(
      {BatchShape::fixed(1, 1), timing.draw(timing.lookups(), random), {0, timing.lookups()}},
      std::array{0});
  load.counts = rows.counts_in({0, load.rows});
  load.bags = timing.number("bags_per_table");
  load.is_weighted = timing["weighted"] == "1";
  if (load.placement == Placement::cached) load.cache = cache_traffic(timing);
  return load;
}

std::vector<Timing> read_timings(const std::filesystem::path& data) {
  std::ifstream file(data / "tbe_timings.csv");
  std::string line;
  std::getline(file, line);
  const std::vector<std::string> header = absl::StrSplit(line, ',');
  std::vector<Timing> timings;
  while (std::getline(file, line)) {
    Timing& timing = timings.emplace_back();
    for (std::size_t column = 0; const absl::string_view cell : absl::StrSplit(line, ','))
      timing.cells[header.at(column++)] = std::string(cell);
  }
  return timings;
}

/// Searches along one constant at a time. Cauchy's loss keeps a few odd timings from ruling, and a
/// slight pull to the start settles what the timings leave open. Timings that launches rule say
/// nothing of the kernels, and so take no part.
Constants fit(const std::vector<Timing>& timings, const std::string& left_out) {
  const auto loss = [&](const Constants& constants) {
    double sum = 0;
    for (std::size_t c = 0; c < kAll; ++c)
      sum += 0.05 * std::pow(std::log(constants[c] / kStart[c]), 2);
    std::map<std::string, Hardware> gpus;
    for (const Timing& timing : timings) {
      if (timing["source"] == left_out || timing["host_bound"] == "1") continue;
      const std::string& gpu = timing["gpu"];
      if (!gpus.contains(gpu)) gpus[gpu] = hardware_with(constants, gpu);
      const double error = std::log(timing.modelled_us(gpus[gpu]) / timing.measured_us());
      sum += std::log1p(std::pow(error / 0.25, 2));
    }
    return sum;
  };
  constexpr int kSweeps = 120;
  Constants best = kStart;
  double least = loss(best);
  Constants steps;
  steps.fill(0.2);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (std::size_t c = 0; c < kAll; ++c) {
      Constants tried = best;
      tried[c] *= std::exp(steps[c]);
      if (c < kernel) tried[c] = std::min(tried[c], 1.0);
      const double own = loss(tried);
      steps[c] *= own < least ? 2 : -0.5;
      if (own < least) std::tie(least, best) = std::pair(own, tried);
    }
  }
  return best;
}

/// The quantile of the errors' sizes, between the two nearest ones.
double quantile(std::vector<double> errors, double share) {
  for (double& error : errors) error = std::abs(error);
  std::ranges::sort(errors);
  const double place = share * static_cast<double>(errors.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(errors[below], errors.at(below + 1), place - std::floor(place));
}

TEST_CASE("the kernels' costs hold on each source that is left out of their fit",
          "[kernel-fit][.long]") {
  const auto data = test_data();
  if (!data) return;
  std::vector<Timing> timings = read_timings(*data);
  for (Timing& timing : timings) timing.load = load_of(timing);

  std::map<std::string, Constants> without;
  std::map<std::string, std::vector<double>> errors;
  for (const Timing& timing : timings) {
    const std::string& source = timing["source"];
    if (!without.contains(source)) without[source] = fit(timings, source);
    const double us = timing.modelled_us(hardware_with(without[source], timing["gpu"]));
    std::vector<std::string> groups{
        "all", source, timing["host_bound"] == "1" ? "launches rule" : timing["placement"]};
    for (const std::string& group : groups) errors[group].push_back(us / timing.measured_us() - 1);
  }
  for (const auto& [group, own] : errors)
    fmt::print(
        "{:14} {:2} timings: median {:4.1f}%, 90th percentile {:4.1f}%, {:+.0f}% to {:+.0f}%\n",
        group, own.size(), 100 * quantile(own, 0.5), 100 * quantile(own, 0.9),
        100 * std::ranges::min(own), 100 * std::ranges::max(own));
  CHECK(quantile(errors["all"], 0.5) < 0.15);
  CHECK(quantile(errors["all"], 0.9) < 0.4);

  const Constants constants = fit(timings, "");
  for (const auto& [gpu, sheet] : kDataSheets) {
    const Hardware fitted = hardware_with(constants, gpu);
    const Hardware built_in = load_hardware(gpu);
    INFO(gpu << " as fitted:\n" << to_toml(fitted));
    for (const auto figure :
         {&Hardware::memory_gb_s, &Hardware::link_gb_s, &Hardware::overlap_share,
          &Hardware::duplex_share, &Hardware::kernel_us, &Hardware::bag_ns, &Hardware::lookup_ns,
          &Hardware::sort_ns, &Hardware::update_ns, &Hardware::row_ns, &Hardware::cache_ns,
          &Hardware::find_ns})
      CHECK(built_in.*figure == Approx(fitted.*figure).epsilon(0.02));
  }
}

/// Writes two batches of the timing's shape.
void write_trace(const Timing& timing, const std::filesystem::path& path) {
  const auto tables = static_cast<int>(timing.number("tables"));
  const auto bags = static_cast<std::int64_t>(timing.number("bags_per_table"));
  const std::int64_t lookups = timing.lookups();
  TraceSchema schema{.has_weights = timing["weighted"] == "1"};
  for (int t = 0; t < tables; ++t) {
    schema.tables.push_back(timing.table(fmt::format("t{}", t)));
    schema.features.push_back({schema.tables[t].name, t});
  }
  JaggedBatch batch{BatchShape::fixed(tables, bags)};
  for (std::int64_t end = 1; end <= tables * bags; ++end)
    batch.offsets.push_back(end * lookups / bags);
  if (schema.has_weights) batch.per_sample_weights.assign(tables * lookups, 1);
  TraceWriter writer(path, schema);
  Random random(2);
  for (int number = 0; number < 2; ++number) {
    batch.indices = timing.draw(tables * lookups, random);
    writer.append({bags, batch});
  }
  writer.finish();
}

TEST_CASE("pipeline gives the fit's times on a trace of the same shape", "[kernel-fit]") {
  const auto data = test_data();
  if (!data) return;
  std::set<std::string> tried;
  for (Timing& timing : read_timings(*data)) {
    const std::string kind =
        timing["source"] + timing["placement"] + timing["phase"] + timing["weighted"];
    const bool is_slow = timing.number("tables") * static_cast<double>(timing.lookups()) > 3e6 ||
                         timing["placement"] == "cached";
    if (is_slow || timing["host_bound"] == "1" || !tried.insert(kind).second) continue;
    const Scratch folder;
    write_trace(timing, folder / "t.h5");
    TraceReader trace(folder / "t.h5");
    const PipelineResult result = pipeline(trace, {.schedules = {"prefetch"},
                                                   .hardware = timing["gpu"],
                                                   .optimizer = timing.optimizer(),
                                                   .steps = 1});
    const double us = timing.us_from([&](Role role) {
      return std::ranges::find(result.results[0].stages, name_of(role), &StageTime::stage)->us;
    });
    timing.load = load_of(timing);
    CAPTURE(kind);
    CHECK(us == Approx(timing.modelled_us(load_hardware(timing["gpu"]))).epsilon(0.03));
    CHECK(us == Approx(timing.measured_us()).epsilon(0.25));
  }
  CHECK(tried.size() > 10);
}

}  // namespace
}  // namespace embsim::test
