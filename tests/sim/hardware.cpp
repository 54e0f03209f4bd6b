#include "sim/costs/hardware.h"

#include <absl/strings/str_split.h>

#include <set>
#include <sstream>

#include "core/base/files.h"
#include "core/base/text.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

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
    for (const auto& [key, curve] : fit_collectives(all))
      CHECK(load_hardware(name).collectives.at(key).us(1e6) ==
            Approx(curve.us(1e6)).epsilon(0.001));
  }
}

TEST_CASE("a hash map's time is HierarchicalKV's for a key with no row", "[hardware]") {
  const auto data = test_data();
  if (!data) return;
  // A line by least squares, through the times of tables in HBM that are not full.
  double count = 0, dims = 0, times = 0, squares = 0, products = 0;
  std::istringstream lines(read_file(*data / "hkv_a100.csv"));
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> cells = absl::StrSplit(line, ',');
    if (cells.at(5) != "find_or_insert" || cells[3] != "0" || cells[4] == "1.00") continue;
    const double dim = std::stod(cells[0]);
    const double ns = 1 / std::stod(cells.at(6));
    count += 1;
    dims += dim;
    times += ns;
    squares += dim * dim;
    products += dim * ns;
  }
  const double slope = (count * products - dims * times) / (count * squares - dims * dims);
  const double bytes = (times - slope * dims) / count * load_hardware("a100").memory_gb_s;
  for (const char* name : {"v100", "a100-40gb", "a100", "h100", "h200", "b200"}) {
    const Hardware hardware = load_hardware(name);
    CHECK(hardware.hash_ns * hardware.memory_gb_s == Approx(bytes).epsilon(0.005));
  }
}

TEST_CASE("a collective's time depends on the hosts that its bytes lie on", "[hardware]") {
  using enum Collective;
  const Hardware h100 = load_hardware("h100");
  constexpr double kBytes = 1e9;
  const auto us = [&](Collective collective, Reach reach, double busy_in_host, int ranks) {
    return h100.collective_us({collective, reach, kBytes, busy_in_host * kBytes}, ranks, 8);
  };
  const double at_network_rate = kBytes / (1000 * h100.network_gb_s);
  CHECK(us(all_to_all, Reach::all_ranks, 8, 16) == Approx(at_network_rate / 2).epsilon(0.01));
  CHECK(us(all_to_all, Reach::all_ranks, 4, 16) == Approx(at_network_rate * 3 / 8).epsilon(0.01));
  CHECK(us(all_to_all, Reach::across_hosts, 8, 32) == Approx(at_network_rate * 0.75).epsilon(0.01));
  CHECK(us(all_to_all, Reach::across_hosts, 8, 8) == 0);
  CHECK(us(all_to_all, Reach::all_ranks, 4, 8) == us(all_to_all, Reach::all_ranks, 8, 8));
  CHECK(us(reduce_scatter, Reach::within_hosts, 8, 32) ==
        us(reduce_scatter, Reach::all_ranks, 8, 8));

  // Under a fast network, only the part of an all-to-all that stays in the host takes time.
  Hardware fast = h100;
  fast.network_gb_s = 1e6;
  CHECK(fast.collective_us({all_to_all, {}, kBytes, 8 * kBytes}, 16, 8) ==
        Approx(h100.network_us + h100.collectives.at({all_to_all, 8}).us(kBytes / 2)));
}

TEST_CASE("a network fitted on every other size of all-reduce predicts the rest", "[hardware]") {
  const auto data = test_data();
  if (!data) return;
  std::map<int, std::array<std::vector<CollectiveTime>, 2>> halves;
  std::size_t number = 0;
  const std::string text = read_file(*data / "all_reduce_vidur.csv");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> cells = absl::StrSplit(line, ',');
    if (cells[0] != "a100" || cells[1] == cells[2]) continue;
    halves[std::stoi(cells[1])][number++ % 2].push_back(
        {Collective::all_reduce, std::stoi(cells[1]), std::stod(cells[3]),
         1000 * std::stod(cells[4]), std::stoi(cells[2])});
  }
  std::vector<double> errors;
  for (const auto& [gpus, own] : halves) {
    for (const int half : {0, 1}) {
      Hardware hardware = load_hardware("a100");
      fit_to_times(hardware, own[half]);
      CHECK(!hardware.is_network_assumed);
      for (const CollectiveTime& time : own[1 - half]) {
        const double us =
            hardware.collective_us({time.collective, {}, time.bytes}, gpus, time.gpus_per_host);
        errors.push_back(std::abs(us / time.us - 1));
      }
    }
  }
  REQUIRE(errors.size() == 128);
  std::ranges::sort(errors);
  // docs/explanation/hardware.md gives these errors.
  CHECK(errors[errors.size() / 2] < 0.0535);
  CHECK(errors[errors.size() * 9 / 10] < 0.615);
}

TEST_CASE("a hardware file of version 2 opens whole, as does each profile once printed",
          "[hardware]") {
  const auto path = source_file("data/hardware_v2.toml");
  CHECK(to_toml(load_hardware(path)) == read_file(path));
  const Scratch folder;
  for (const char* name : {"v100", "a100-40gb", "a100", "h100", "h200", "b200"}) {
    const std::string text = to_toml(load_hardware(name));
    const Hardware again = load_hardware(folder.write("h.toml", text));
    CHECK(to_toml(again) == text);
    CHECK((again.hbm_gib > 30 && again.dram_gib > again.hbm_gib));
  }
}

TEST_CASE("a hardware file of version 1 opens whole, and a bad one is refused by its line",
          "[hardware]") {
  const auto path = source_file("data/hardware_v1.toml");
  const Hardware hardware = load_hardware(path);
  std::istringstream lines(read_file(path));
  for (std::string line; std::getline(lines, line);)
    CHECK((line == "version = 1" || to_toml(hardware).find(line + "\n") != std::string::npos));
  CHECK((hardware.hbm_gib == 0 && hardware.sort_ns == 0 && hardware.duplex_share == 1));
  CHECK(hardware.collective_us({Collective::all_to_all, {}, 4 << 20}, 3, 3) == 10 + 2 * 2 + 4 * 3);
  CHECK(hardware.collective_us({Collective::all_to_all, {}, 1e6, 4e6}, 8, 4) ==
        Approx(7 + 10 + 0.5 * 1e6 / 10e3));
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
