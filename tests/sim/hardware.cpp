#include "sim/costs/hardware.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include <fstream>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/backends.h"
#include "sim/costs/cost_model.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

double mean_ms(Role role, const Hardware& hardware, const Loads& loads) {
  double us = 0;
  for (std::size_t batch = 0; batch < loads.batches.size(); ++batch)
    us += modelled_cluster(hardware, loads, {}).cost({"", role}, batch, 0).us;
  return us / 1000 / static_cast<double>(loads.batches.size());
}

TEST_CASE("collectives fitted on every other size predict the rest", "[hardware]") {
  const auto data = test_data();
  if (!data) return;
  // The errors in docs/explanation/hardware.md, in percent: the median and the 90th percentile.
  const std::map<std::string, std::pair<double, double>> claimed{
      {"a100", {4.0, 13.6}}, {"h100", {4.0, 16.3}}, {"h200", {4.6, 16.9}}};
  constexpr double kRounding = 0.05;
  for (const auto& file : std::filesystem::directory_iterator(*data / "nccl")) {
    if (file.path().extension() != ".csv") continue;
    const std::string name = file.path().filename().string().substr(0, 4);
    const std::vector<CollectiveTime> all = read_collective_times(file.path());
    std::set<double> sizes;
    for (const CollectiveTime& time : all) sizes.insert(time.bytes);
    for (const int parity : {0, 1}) {
      std::array<std::vector<CollectiveTime>, 2> halves;
      for (const CollectiveTime& time : all)
        halves[(std::distance(sizes.begin(), sizes.find(time.bytes)) + parity) % 2].push_back(time);
      const CollectiveCurves curves = fit_collectives(halves[0]);
      std::vector<double> errors;
      for (const CollectiveTime& time : halves[1])
        errors.push_back(
            std::abs(curves.at({time.collective, time.gpus}).us(time.bytes) / time.us - 1));
      std::ranges::sort(errors);
      CAPTURE(file.path(), parity, errors[errors.size() / 2], errors[errors.size() * 9 / 10]);
      CHECK(100 * errors[errors.size() / 2] < claimed.at(name).first + kRounding);
      CHECK(100 * errors[errors.size() * 9 / 10] < claimed.at(name).second + kRounding);
    }
    if (name == "h200") continue;
    for (const auto& [key, curve] : fit_collectives(all))
      CHECK(load_hardware(name).collectives.at(key).us(1e6) ==
            Approx(curve.us(1e6)).epsilon(0.001));
  }
}

/// NVIDIA's benchmark: ids by a continuous power law of exponent 1.05, in 100 batches that run
/// twice. One table stands for its ten, whose ids are drawn alike.
class TbeBenchmark {
 public:
  TbeBenchmark(const std::filesystem::path& path, std::int64_t rows, std::int64_t lookups)
      : path_(path) {
    constexpr double kPower = 1 - 1.05;
    TraceWriter writer(path, {.tables = {{.name = "t", .rows = rows, .pooling = Pooling::none}},
                              .features = {{"t", 0}}});
    absl::flat_hash_set<RawId> seen;
    for (int batch = 0; batch < 2 * kBatches; ++batch) {
      Random random(batch % kBatches);
      JaggedBatch ids{BatchShape::fixed(1, 1), {}, {0, lookups}};
      while (std::ssize(ids.indices) < lookups)
        ids.indices.push_back(
            static_cast<RawId>(
                std::pow(1 + random.uniform() * (std::pow(rows, kPower) - 1), 1 / kPower)) %
            rows);
      seen.insert(ids.indices.begin(), ids.indices.end());
      writer.append({1, ids});
    }
    writer.finish();
    footprint_ = ratio(std::ssize(seen), rows);
  }

  Loads loads(Placement placement, double cache_to_footprint, OptimizerType optimizer,
              int tables) const {
    TraceReader trace(path_);
    ShardingPlan plan = make_sharding_plan(trace.schema().tables, {}, false);
    plan.tables[0].spec.placement = placement;
    Loads loads = measure_loads(trace, plan, load_hardware("h100"),
                                {.load_factor = cache_to_footprint * footprint_,
                                 .optimizer = optimizer,
                                 .batches = kBatches,
                                 .backend = &find_backend("simd")});
    for (BatchLoad& batch : loads.batches) {
      const TbeWork own =
          work_of(load_hardware("h100"), TbeKind{placement == Placement::cached, false});
      batch.ranks[0].work = batch.ranks[0].work * tables + own * (1 - tables);
    }
    return loads;
  }

 private:
  static constexpr int kBatches = 100;

  std::filesystem::path path_;
  double footprint_ = 0;
};

TEST_CASE("the h100 profile reproduces FBGEMM's forward on an H100", "[hardware]") {
  const auto data = test_data();
  if (!data) return;
  const Scratch folder;
  const Hardware h100 = load_hardware("h100");
  std::map<std::string, TbeBenchmark> benchmarks;
  std::ifstream file(*data / "tbe_h100.csv");
  std::string line;
  std::getline(file, line);
  while (std::getline(file, line)) {
    const std::vector<std::string> cells = absl::StrSplit(line, ',');
    const int tables = std::stoi(cells[3]);
    const TbeBenchmark& benchmark =
        benchmarks
            .try_emplace(cells[4], folder / cells[4], std::stol(cells[4]),
                         std::stol(cells[6]) / tables)
            .first->second;
    const Loads loads = benchmark.loads(
        cells[0] == "hbm"   ? Placement::device
        : cells[0] == "uvm" ? Placement::host
                            : Placement::cached,
        cells[1].empty() ? 1 : std::stod(cells[1]),
        cells[2] == "adam" ? OptimizerType::adam : OptimizerType::exact_sgd, tables);
    CAPTURE(line);
    // docs/explanation/hardware.md gives these errors as 2.6% and 14%.
    CHECK(mean_ms(Role::lookup, h100, loads) == Approx(std::stod(cells[8])).epsilon(0.0265));
    CHECK(mean_ms(Role::update, h100, loads) == Approx(std::stod(cells[9])).epsilon(0.145));
  }
  CHECK(benchmarks.size() == 2);
}

TEST_CASE("a hardware file of version 1 opens whole, and a bad one is refused by its line",
          "[hardware]") {
  const auto path = source_file("data/hardware_v1.toml");
  const Hardware hardware = load_hardware(path);
  CHECK(to_toml(hardware) == read_file(path));
  CHECK(hardware.collective_us({Collective::all_to_all, {}, 4 << 20}, 3, 3) == 10 + 2 * 2 + 4 * 3);
  CHECK(hardware.collective_us({Collective::all_to_all, {}, 1e6}, 8, 4) ==
        Approx(7 + 0.5 * 1e6 / 10e3));
  CHECK_ERROR(hardware.collective_us({Collective::all_reduce, {}, 1}, 2, 2),
              "has no times for all_reduce");

  const Scratch folder;
  const auto changed = [&](const std::string& from, const std::string& to) {
    std::string text = read_file(path);
    return load_hardware(folder.write("h.toml", text.replace(text.find(from), from.size(), to)));
  };
  CHECK_ERROR(changed("link_gb_s = 20", "link_gb_s = 0"),
              "h.toml:12: link_gb_s: 0 is out of range");
  CHECK_ERROR(changed("wake_us = 6", "wake_us = nan"), "wake_us: nan is not a number");
  CHECK_ERROR(changed("wake_us", "woke_us"), "unknown key \"woke_us\"");
  CHECK_ERROR(changed("wake_us", "#"), "has no \"wake_us\"");
  CHECK_ERROR(read_collective_times(folder.write("n.csv", "op_name,num_gpus\nalltoall,2\n")),
              "n.csv:2: has no column");
  const auto times =
      read_collective_times(folder.write("n.csv",
                                         "\xef\xbb\xbf\"Op_Name\",nccl_dtype,num_gpus,message_size,"
                                         "latency\r\n\"alltoall\",half,2,512,0.25\r\n"));
  CHECK((times.size() == 1 && times[0].bytes == 1024 && times[0].us == 250));
}

}  // namespace
}  // namespace embsim::test
