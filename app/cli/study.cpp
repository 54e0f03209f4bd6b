#include "app/cli/study.h"

#include <algorithm>
#include <map>

#include "traces/toml_file.h"

namespace embsim::cli {
namespace {

using report::Json;

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMostRuns = 100'000;
constexpr const char* kHint = "docs/sweeps.md shows a study";

struct Sweepable {
  Command command;
  std::vector<std::string> figures;
};

Sweepable sweepable(const Setting& name) {
  const std::array all{Sweepable{replay_command(),
                                 {"policy", "load_factor", "cache_rows", "lookups", "misses",
                                  "hit_rate", "distinct_hit_rate"}},
                       Sweepable{zch_command(),
                                 {"module", "slots", "lookups", "collisions", "evictions",
                                  "came_back", "live_ids", "bytes", "shard_skew"}},
                       Sweepable{pipeline_command(),
                                 {"schedule", "pipeline_postproc", "step_us", "overlap",
                                  "extra_bytes", "break_even_us", "safe"}}};
  Sweepable chosen = all[choose(
      name.text(), std::to_array<std::string_view>({"replay", "zch", "pipeline"}), name.place())];
  chosen.command.options.pop_back();  // Those for importing.
  for (OptionGroup& group : chosen.command.options) {
    std::erase_if(group.options, [](const Option& option) {
      return option.name == "csv" || option.name == "timeline" || option.name == "run" ||
             option.name.starts_with("print-");
    });
  }
  chosen.command.options.push_back({"", {{"seed", "N", ""}, {"threads", "N", ""}}});
  return chosen;
}

Json json_of(const toml::node& value, const std::string& place) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* integer = value.as_integer()) return integer->get();
  if (const auto* number = value.as_floating_point()) return number->get();
  if (const auto* flag = value.as_boolean()) return flag->get();
  if (!value.is_array() || value.as_array()->empty())
    throw Error(place, "is not a number, a string, true, false, or a list of some", kHint);
  Json list = Json::array();
  for (const toml::node& item : *value.as_array()) list.push_back(json_of(item, place));
  return list;
}

/// As it would be typed.
std::string text_of(const Json& value) {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(text_of(item));
  return joined(items, ",");
}

/// Multiplies the points by each key of that table, in the file's order: by its one value, or in
/// the grid by all of them.
void add_options(const toml::table& root, std::string_view table, std::vector<Json>& points) {
  const toml::node* options = root.get(table);
  if (options == nullptr) return;
  if (!options->is_table()) throw Error(Setting(table, *options).place(), "is not a table", kHint);
  std::map<toml::source_position, std::pair<std::string, const toml::node*>> in_order;
  for (const auto& [key, value] : *options->as_table())
    in_order[key.source().begin] = {std::string(key.str()), &value};
  for (const auto& [position, option] : in_order) {
    const std::string place = Setting(option.first, *option.second).place();
    Json values = json_of(*option.second, place);
    if (table == "grid" && !values.is_array())
      throw Error(place, "is not a list", "give the values to try, or move it to [options]");
    if (table != "grid") values = Json::array({values});
    if (points.front().contains(option.first)) throw Error(place, "is set twice", "keep one");
    if (points.size() * values.size() > kMostRuns)
      throw Error(place, fmt::format("brings the grid past {} runs", with_commas(kMostRuns)),
                  "split the study");
    for (const Json& point : std::exchange(points, {})) {
      for (const Json& value : values) points.emplace_back(point)[option.first] = value;
    }
  }
}

void require_option(const Command& command, const std::string& key, const Json& value) {
  for (const OptionGroup& group : command.options) {
    const auto option = std::ranges::find(group.options, key, &Option::name);
    if (option == group.options.end() || key == "threads") continue;
    if (value.is_boolean() == option->value.empty()) return;
    throw Error(key, value.is_boolean() ? "takes a value, and is no flag" : "is a flag",
                fmt::format("see `embsim {} --help`", command.name));
  }
  throw Error(
      key, "is not an option that a study can set",
      fmt::format("see `embsim {} --help`; those for output, import and threads are left out",
                  command.name));
}

Study::Run run_of(Json options, const Command& command, std::uint64_t seed) {
  if (!options.contains("trace"))
    throw Error("trace", "is missing", "set it in [options] or [grid]");
  const std::string trace = text_of(options["trace"]);
  options.erase("trace");
  options.emplace("seed", seed);
  std::vector<std::string> words{"--threads=1"};
  for (const auto& [key, value] : options.items()) {
    require_option(command, key, value);
    for (const Json& item : value.is_array() ? value : Json::array({value})) {
      if (item != false) words.push_back("--" + key + (item == true ? "" : "=" + text_of(item)));
    }
  }
  const Arguments arguments("embsim " + command.name, command.options, words);
  options.erase("seed");
  return {trace, *arguments.find<std::uint64_t>("seed"), options, command.job(arguments)};
}

}  // namespace

Study read_study(const std::filesystem::path& path, std::uint64_t seed) {
  const toml::table root = read_toml(path, kHint);
  require_version(root, kVersion);
  require_keys(root, {"version", "command", "options", "grid"});
  const auto [command, figures] = sweepable(require(root, "command", kHint));
  std::vector<Json> points(1, Json::object());
  add_options(root, "options", points);
  add_options(root, "grid", points);

  Study study{command.name, {}, figures};
  try {
    for (const Json& point : points) study.runs.push_back(run_of(point, command, seed));
  } catch (const Error& error) {
    throw error.within(path.string());
  }
  for (const auto& option : study.runs.front().options.items())
    study.options.push_back(option.key());
  return study;
}

}  // namespace embsim::cli
