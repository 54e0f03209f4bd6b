#include "experiments/benchmarks/result_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "app/report/bench_views.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"

// Users keep these files and programs read them: add keys, but do not rename or remove one.

namespace embsim {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr const char* kVersionKey = "embsim_bench_format";
constexpr const char* kRemake = "make the file with `embsim bench --json`";

/// A value that knows its place.
struct Node {
  void require(bool holds, const std::string& cause) const {
    if (!holds) throw Error(place.empty() ? "the document" : place, cause, kRemake);
  }

  Node operator[](const std::string& key) const {
    require(json.contains(key), "has no " + in_quotes(key));
    return {json[key], (place.empty() ? "" : place + ".") + printable(key)};
  }

  std::vector<Node> items() const {
    require(json.is_array() && !json.empty(), "is not a list of one or more");
    std::vector<Node> nodes;
    for (const Json& item : json)
      nodes.push_back({item, fmt::format("{}[{}]", place, nodes.size())});
    return nodes;
  }

  std::string text() const {
    require(json.is_string(), "is not a string");
    return json;
  }

  double positive(double most = 1e30) const {
    require(json.is_number() && json > 1e-30 && json < most,
            "is not a positive number of a likely size");
    return json;
  }

  const Json& json;
  std::string place;
};

BenchResult read_result(const Node& root) {
  const Node context = root["context"];
  if (const double version = context[kVersionKey].positive(); version != kVersion) {
    throw Error(context[kVersionKey].place,
                fmt::format("is {}, but this embsim reads {}", version, kVersion),
                "compare with a newer embsim");
  }
  BenchResult result{.machine = {.cpu = context["cpu"].text(), .gpu = context["gpu"].text()},
                     .threads = static_cast<int>(context["threads"].positive(1e6)),
                     .input = context["input"].text()};
  const Node limits = context["limits"];
  limits.require(limits.json.is_object() && !limits.json.empty(),
                 "is not an object with lists of rates");
  for (const auto& entry : limits.json.items()) {
    for (const Node& rate : limits[entry.key()].items())
      result.limits[entry.key()].push_back(rate.positive());
  }
  for (const Node& run : root["benchmarks"].items()) {
    if (run["run_type"].text() == "aggregate") continue;
    run["time_unit"].require(run["time_unit"].text() == "us", "is not \"us\"");
    const std::string name = run["name"].text();
    auto timing = std::ranges::find(result.timings, name, &Timing::name);
    if (timing == result.timings.end()) timing = result.timings.insert(timing, {name});
    timing->seconds.push_back(run["real_time"].positive() / 1e6);
  }
  root["benchmarks"].require(!result.timings.empty(), "holds no round");
  return result;
}

Json json_of(const BenchResult& result, const Timing& timing, double seconds, const Json& kind) {
  const std::optional<double> share = result.share_of_limit(timing, seconds);
  Json json{
      {"name", timing.name}, {"run_name", timing.name}, {"repetitions", timing.seconds.size()}};
  json.update(kind);
  json.update({{"backend", timing.backend},
               {"real_time", seconds * 1e6},
               {"time_unit", "us"},
               {"items_per_second", timing.lookups / seconds},
               {"bytes_per_second", timing.bytes / seconds},
               {"gigabytes_per_second", timing.bytes / seconds / 1e9},
               {"share_of_limit", share ? Json(*share) : Json()}});
  return json;
}

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

BenchResult parse_bench_result(const std::string& text, const std::string& place) {
  try {
    return read_result({Json::parse(text), ""});
  } catch (const Json::exception& error) {
    const std::string what = error.what();
    throw Error(place, "is not JSON: " + what.substr(what.find("] ") + 2, 200), kRemake);
  } catch (const Error& error) {
    throw error.within(place);
  }
}

std::string report::to_json(const BenchResult& result) {
  const Machine& machine = result.machine;
  Json json{{"context",
             {{kVersionKey, kVersion},
              {"cpu", machine.cpu},
              {"num_cpus", machine.cores},
              {"last_level_cache_bytes", machine.last_level_cache_bytes},
              {"memory_bytes", machine.memory_bytes},
              {"huge_pages", machine.huge_pages},
              {"system", machine.system},
              {"compiler", machine.compiler},
              {"instruction_set", machine.instruction_set},
              {"gpu", machine.gpu},
              {"load_average", machine.load_average},
              {"threads", result.threads},
              {"input", result.input},
              {"limits", result.limits}}},
            {"benchmarks", Json::array()},
            {"notes", result.notes}};
  for (const Timing& timing : result.timings) {
    for (std::size_t round = 0; round < timing.seconds.size(); ++round) {
      json["benchmarks"].push_back(json_of(result, timing, timing.seconds[round],
                                           {{"run_type", "iteration"},
                                            {"repetition_index", round},
                                            {"iterations", timing.calls[round]}}));
    }
    json["benchmarks"].push_back(json_of(result, timing, quantile(timing.seconds, 0.5),
                                         {{"name", timing.name + "_median"},
                                          {"run_type", "aggregate"},
                                          {"aggregate_name", "median"}}));
  }
  return dump(json);
}

std::string report::to_json(const BenchComparison& comparison) {
  Json json{{"regressed", comparison.count(Change::Verdict::slower) > 0},
            {"interleaved", comparison.interleaved},
            {"threshold", comparison.threshold},
            {"confidence", kConfidence},
            {"changes", Json::array()},
            {"notes", comparison.notes}};
  for (const Change& one : comparison.changes) {
    json["changes"].push_back({{"name", one.name},
                               {"seconds_before", one.seconds_before},
                               {"seconds_after", one.seconds_after},
                               {"change", one.change.estimate},
                               {"low", one.change.low},
                               {"high", one.change.high},
                               {"rounds", one.rounds},
                               {"verdict", name_of(one.verdict)}});
  }
  return dump(json);
}

}  // namespace embsim
