#include "experiments/benchmarks/stored_result.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "experiments/benchmarks/lenient_json.h"
#include "traces/byte_source.h"

namespace embsim {
namespace {

constexpr const char* kRemake =
    "make the file with `embsim bench --json`, or with Google Benchmark's --benchmark_out=FILE";
constexpr Bounds kLikelyTime{0, 1e30};
constexpr Bounds kLikelyRate{1e-30, 1e30};

/// Adds what a document's context says to the result. Only embsim's gives the work and the limits.
void read_context(const Value& context, StoredResult& result) {
  const auto version = context.find(kBenchFormatKey);
  if (!version) {
    result.processors = context.json().value("num_cpus", Json()).dump() +
                        context.json().value("caches", Json()).dump();
    return;
  }
  if (version->as<int>() != kBenchFormat) {
    throw version->error(
        fmt::format("is {}, but this embsim reads {}", version->as<int>(), kBenchFormat),
        "compare with a newer embsim");
  }
  const std::string work = fmt::format("{} on {}", context["input"].text(),
                                       pluralize(context["threads"].as<int>({1}), "thread"));
  if (!result.work.empty() && work != result.work)
    throw context.error(fmt::format("describes {}, but an earlier run timed {}", work, result.work),
                        "keep them in separate files");
  result.work = work;
  result.processors = context["cpu"].text() + context["gpu"].text();
  for (const auto& [name, rates] : context["limits"].as<Limits>(kLikelyRate)) {
    if (rates.empty()) throw context["limits"].error("is not an object with lists of rates");
    result.limits[name].insert(result.limits[name].end(), rates.begin(), rates.end());
  }
}

/// The entries of one benchmark.
struct Entries {
  std::size_t order = 0;  ///< How many other benchmarks come before it in the file.
  /// The seconds under each statistic's name, and under "" those of the repetitions.
  std::map<std::string, std::vector<double>> seconds{};
  std::int64_t repetitions = 2;  ///< Behind the statistics. Early releases do not say.
  std::string lapse{};
  bool has_failed = false;
};

/// A benchmark's name, and the two indexes that tell it from others of the same name.
using BenchmarkKey = std::tuple<std::string, std::int64_t, std::int64_t>;

/// The benchmark that an entry belongs to, and its statistic, which is empty for a repetition.
/// Early releases show a statistic only by the end of a name, and always give a deviation.
std::pair<std::string, std::string> name_and_statistic(const Value& entry,
                                                       const std::set<std::string>& names) {
  constexpr std::array<std::string_view, 5> kEarly{"mean", "median", "stddev", "BigO", "RMS"};
  std::string name = entry["name"].text();
  const std::string stem = name.substr(0, name.rfind('_'));
  std::string statistic = name.substr(std::min(stem.size() + 1, name.size()));
  if (entry.has("run_type")
          ? entry["run_type"].text() == "aggregate"
          : std::ranges::count(kEarly, statistic) > 0 &&
                (names.contains(stem + "_stddev") || names.contains(stem + "_BigO"))) {
    name = stem;
    entry.read_key("aggregate_name", statistic);
    if (statistic.empty()) statistic = "unnamed";
  } else {
    statistic.clear();
  }
  entry.read_key("run_name", name);
  return {name, statistic};
}

double seconds_of(const Value& entry) {
  constexpr std::array<std::string_view, 4> kUnits{"ns", "us", "ms", "s"};
  constexpr std::array kPerSecond{1e9, 1e6, 1e3, 1.0};
  const auto unit = entry.find("time_unit");
  return entry["real_time"].as<double>(kLikelyTime) /
         kPerSecond[unit ? choose(unit->text(), kUnits, unit->place()) : 0];
}

void read_entries(const Value& list, std::map<BenchmarkKey, Entries>& benchmarks) {
  const std::set<std::string> wanted{"", "mean", "median", "stddev"};
  std::set<std::string> names;
  for (const Value& entry : list.items()) names.insert(entry["name"].text());
  for (const Value& entry : list.items()) {
    const auto [name, statistic] = name_and_statistic(entry, names);
    if (!wanted.contains(statistic)) continue;
    BenchmarkKey key{name, 0, 0};
    entry.read_key("family_index", std::get<1>(key));
    entry.read_key("per_family_instance_index", std::get<2>(key));
    Entries& entries = benchmarks.try_emplace(key, Entries{benchmarks.size()}).first->second;

    // A counter may have the name of either flag, but its value is then a number.
    const auto says = [&](const char* flag) { return entry.json().value(flag, Json()) == true; };
    const auto reason = [&](const char* message) {
      return entry.has(message) ? " with " + in_quotes(entry[message].text()) : "";
    };
    if (says("error_occurred")) {
      entries.has_failed = true;
      entries.lapse = "failed" + reason("error_message");
    } else if (says("skipped")) {
      if (!entries.has_failed) entries.lapse = "was skipped" + reason("skip_message");
    } else {
      entries.seconds[statistic].push_back(seconds_of(entry));
    }
    if (statistic != "stddev" || !entry.has("repetitions")) continue;
    // If a flag has set the repetitions, some releases give their number only as the iterations.
    const bool is_given = entry["repetitions"].as<std::int64_t>() > 1;
    entry.read_key(is_given ? "repetitions" : "iterations", entries.repetitions, {2});
  }
}

/// Takes a benchmark's repetitions if the file has them, and otherwise their statistics.
StoredTiming timing_of(std::string name, Entries entries) {
  const std::vector<double>& repetitions = entries.seconds[""];
  const std::vector<double>& medians = entries.seconds["median"];
  const std::vector<double>& means = entries.seconds["mean"];
  const std::vector<double>& deviations = entries.seconds["stddev"];
  std::vector<double> seconds = !repetitions.empty() ? repetitions
                                : !medians.empty()   ? medians
                                                     : means;
  if (entries.has_failed || (seconds.empty() && !entries.lapse.empty()))
    return {.name = std::move(name), .lapse = entries.lapse, .has_failed = entries.has_failed};
  if (repetitions.empty() && means.size() == 1 && deviations.size() == 1 && means[0] > 0) {
    const auto count = static_cast<double>(entries.repetitions);
    return {
        .name = std::move(name),
        .mean = {means[0], deviations[0] * deviations[0] / count, count - 1, entries.repetitions}};
  }
  const auto zeros = static_cast<std::int64_t>(std::erase(seconds, 0.0));
  if (seconds.empty()) return {.name = std::move(name), .lapse = "has no time above 0"};
  return {std::move(name), seconds, plain_mean(seconds), zeros};
}

StoredResult read_documents(const std::vector<Value>& documents) {
  StoredResult result;
  std::map<BenchmarkKey, Entries> benchmarks;
  for (const Value& document : documents) {
    if (const auto context = document.find("context")) read_context(*context, result);
    read_entries(document["benchmarks"], benchmarks);
  }
  if (benchmarks.empty()) throw documents.front()["benchmarks"].error("holds no benchmark");
  result.timings.resize(benchmarks.size());
  std::map<std::string, int> namesakes;
  for (const auto& [key, entries] : benchmarks) {
    const std::string& name = std::get<0>(key);
    const int number = ++namesakes[name];
    result.timings[entries.order] =
        timing_of(number == 1 ? name : fmt::format("{} #{}", name, number), entries);
  }
  return result;
}

}  // namespace

StoredResult read_stored_result(const std::filesystem::path& path) {
  const ByteSource source = open_text(Input::at(path));
  std::string text;
  for (std::string part; !(part = source.take(1 << 20)).empty();) text += part;
  const std::vector<Value> documents = parse_benchmark_documents(text, path, kRemake);
  try {
    return read_documents(documents);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

}  // namespace embsim
