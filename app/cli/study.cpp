#include "app/cli/study.h"

#include <absl/strings/str_replace.h>

#include "app/cli/call.h"

namespace embsim::cli {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMostRuns = 100'000;

/// By command, the keys of a result that go into the table.
std::vector<std::string> figures_of(const Value& command) {
  const std::array<std::vector<std::string>, 3> figures{
      {{"policy", "load_factor", "cache_rows", "lookups", "misses", "hit_rate",
        "distinct_hit_rate"},
       {"module", "slots", "lookups", "collisions", "evictions", "came_back", "live_ids", "bytes",
        "shard_skew"},
       {"schedule", "pipeline_postproc", "step_us", "overlap", "extra_bytes", "break_even_us",
        "safe"}}};
  return figures[choose(command.text(),
                        std::to_array<std::string_view>({"replay", "zch", "pipeline"}),
                        command.place())];
}

/// The command as a study runs it: in silence, and with no output of its own.
Command in_study(const std::string& name) {
  Command command = *std::ranges::find(all_commands(), name, &Command::name);
  command.options =
      without(command.options, {"csv", "timeline", "run", "print_schedule", "print_hardware"});
  command.activity.clear();
  return command;
}

/// A study may spell an option as the command line does, or as release 0.1.0 did.
std::string option_named(const std::string& key) {
  const std::map<std::string, std::string> renamed{{"passes", "num_passes"},
                                                   {"min-pass-size", "min_splitable_pass_size"},
                                                   {"kv-interval", "every_steps"}};
  return renamed.contains(key) ? renamed.at(key) : absl::StrReplaceAll(key, {{"-", "_"}});
}

/// Multiplies the points by each key of a table, in the file's order: by its one value, or in the
/// grid by all of them.
void add_options(const Value& table, bool is_grid, const Command& command,
                 std::vector<Json>& points) {
  for (const auto& [key, given] : table.entries()) {
    const std::string option = option_named(key);
    if (key != "trace" && key != "seed" &&
        std::ranges::count(names_of(command.options), option) == 0)
      throw given.error(
          "is not an option that a study can set",
          fmt::format("see `embsim {} --help`; those for output, import and threads are left out",
                      command.name));
    if (is_grid && !given.json().is_array())
      throw given.error("is not a list", "give the values to try, or move it to [options]");
    const std::vector<Value> values = is_grid ? given.items() : std::vector{given};
    for (const auto& earlier : points.front().items()) {
      if (option_named(earlier.key()) == option) throw given.error("is set twice", "keep one");
    }
    if (points.size() * values.size() > kMostRuns)
      throw given.error(fmt::format("brings the grid past {} runs", with_commas(kMostRuns)),
                        "split the study");
    for (const Json& point : std::exchange(points, {})) {
      for (const Value& value : values) points.emplace_back(point)[key] = value.json();
    }
  }
}

/// A fraction goes on as it is written, so that 1.000 is not taken for a whole number.
Json as_typed(Json value) {
  if (value.is_number_float()) return Value(value, {}).spelling();
  if (value.is_array()) std::ranges::transform(value, value.begin(), as_typed);
  return value;
}

Study::Run run_of(Json point, const Command& command, std::uint64_t seed) {
  if (!point.contains("trace")) throw Error("trace", "is missing", "set it in [options] or [grid]");
  const std::string trace = Value(point["trace"], {.name = "trace", .is_typed = true}).text();
  point.erase("trace");
  Json options{{"threads", 1}, {"seed", seed}};
  for (const auto& [key, value] : point.items()) options[option_named(key)] = as_typed(value);
  point.erase("seed");
  const Call call(command, Value(options, {.is_typed = true}), {});
  return {trace, call.common().stream.seed, point, command.job(call)};
}

}  // namespace

Study read_study(const std::filesystem::path& path, std::uint64_t seed) {
  const Value root = Value::read_toml(path, "docs/how-to/sweeps.md shows a study");
  root.require_version(kVersion);
  root.allow_keys({"version", "command", "options", "grid"});
  Study study{.command = root["command"].text(), .figures = figures_of(root["command"])};
  const Command command = in_study(study.command);
  std::vector<Json> points(1, Json::object());
  if (root.has("options")) add_options(root["options"], /*is_grid=*/false, command, points);
  if (root.has("grid")) add_options(root["grid"], /*is_grid=*/true, command, points);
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
