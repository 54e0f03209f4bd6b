#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <atomic>
#include <condition_variable>
#include <nlohmann/json.hpp>
#include <thread>

#include "app/cli/call.h"
#include "core/base/interruption.h"
#include "core/base/ratio.h"
#include "core/base/threads.h"
#include "embsim/mpi.h"
#include "runtime/sharding/ranks/all_to_all.h"
#include "sim/policies/cache_policy.h"

namespace embsim::cli {
namespace {

/// A grid of runs of one command. docs/how-to/sweeps.md describes its file.
struct Study {
  struct Run {
    std::string trace;
    std::uint64_t seed;
    Json options;  ///< The run's options, as the file spells them.
    Job job;
  };

  std::string command;
  std::vector<std::string> options{};  ///< The names of the options that the study sets.
  std::vector<std::string> figures{};  ///< The keys of a result that go into the table.
  std::vector<Run> runs{};
};

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMostRuns = 100'000;

/// Gives the keys of a command's result that go into the table.
std::vector<std::string> figures_of(const Value& command) {
  const std::array<std::vector<std::string>, 3> figures{
      {{"policy", "load_factor", "cache_rows", "lookups", "misses", "hit_rate", "distinct_hit_rate",
        "dram_rows"},
       {"module", "slots", "lookups", "collisions", "evictions", "came_back", "live_ids", "bytes",
        "shard_skew", "lost_lookups", "lost_rate", "auc", "normalized_entropy", "log_loss"},
       {"schedule", "pipeline_postproc", "step_us", "overlap", "extra_bytes", "break_even_us",
        "safe"}}};
  auto chosen =
      figures[choose(command.text(), std::to_array<std::string_view>({"replay", "zch", "pipeline"}),
                     command.place())];
  chosen.insert(chosen.end(), {"dram_hit_rate", "ssd_iops", "ssd_bytes_written_a_day"});
  return chosen;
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

/// Whether a run has a policy that takes only batch turns, as FBGEMM's do. A misspelt one does not.
bool needs_batch_turns(const Json& point, const Plugins& plugins) {
  const std::span kinds = policy_kinds();
  const Json names = point.value("policy", Json(PolicyChoice().name)).flatten();
  return std::any_of(names.begin(), names.end(), [&](const Json& names_in_text) {
    const std::vector<std::string> listed =
        absl::StrSplit(names_in_text.is_string() ? names_in_text.get<std::string>() : "", ',');
    return std::ranges::any_of(listed, [&](const std::string& name) {
      const auto kind = std::ranges::find(kinds, name, &PolicyKind::name);
      return kind != kinds.end() ? kind->by_batch : plugins.batch_policies.contains(name);
    });
  });
}

/// Policies that a grid puts in runs of their own take the turns that they would take in one run.
void make_turns_alike(std::vector<Json>& points, const Plugins& plugins) {
  const auto by_batch = [&](const Json& point) { return needs_batch_turns(point, plugins); };
  if (points.front().contains("turn") || std::ranges::none_of(points, by_batch) ||
      std::ranges::all_of(points, by_batch))
    return;
  for (Json& point : points) point["turn"] = "batch";
}

Study::Run run_of(Json point, const Command& command, const Call& sweep) {
  if (!point.contains("trace")) throw Error("trace", "is missing", "set it in [options] or [grid]");
  const std::string trace = Value(point["trace"], {.name = "trace", .is_typed = true}).text();
  point.erase("trace");
  Json options{{"threads", 1}, {"seed", sweep.common().stream.seed}};
  for (const auto& [key, value] : point.items()) options[option_named(key)] = as_typed(value);
  point.erase("seed");
  const Call call(command, Value(options, {.is_typed = true}), {}, {}, sweep.plugins(),
                  sweep.score());
  return {trace, call.common().stream.seed, point, command.job(call)};
}

/// Every run's options are read here, so that a misspelt one is refused before any work. The runs
/// take their plugins, and their default seed, from the `sweep`.
Study read_study(const std::filesystem::path& path, const Call& sweep) {
  const Value root = Value::read_toml(path, "docs/how-to/sweeps.md shows a study");
  root.require_version(kVersion);
  root.allow_keys({"version", "command", "options", "grid"});
  Study study{.command = root["command"].text(), .figures = figures_of(root["command"])};
  const Command command = in_study(study.command);
  std::vector<Json> points(1, Json::object());
  if (root.has("options")) add_options(root["options"], /*is_grid=*/false, command, points);
  if (root.has("grid")) add_options(root["grid"], /*is_grid=*/true, command, points);
  if (study.command == "replay") make_turns_alike(points, sweep.plugins());
  try {
    for (const Json& point : points) study.runs.push_back(run_of(point, command, sweep));
  } catch (const Error& error) {
    throw error.within(path.string());
  }
  for (const auto& option : study.runs.front().options.items())
    study.options.push_back(option.key());
  return study;
}

/// Does a run, and gives a row for each of its results, or one row with its error.
Json rows_of(const Study& study, std::size_t number, const std::string& digest) {
  const Study::Run& run = study.runs[number];
  Json row{{"run", number},          {"command", study.command}, {"trace", run.trace},
           {"trace_digest", digest}, {"seed", run.seed},         {"version", EMBSIM_VERSION}};
  for (const std::string& option : study.options) row["option." + option] = run.options[option];
  for (const std::string& key : study.figures) row[key] = nullptr;
  row["warnings"] = "";
  row["error"] = "";
  Json rows = Json::array();
  try {
    TraceReader trace(run.trace);
    const Json all = Json::parse(run.job(trace).spelling());
    row["warnings"] = joined(all["warnings"].get<std::vector<std::string>>(), "; ");
    for (Json result : all["results"]) {
      if (const Json quality = result.value("holdout", Json()); quality.is_object())
        result.update(quality);
      for (const Json& tier : result.value("tiers", Json::array())) {
        for (const auto& [key, figure] : tier.items())
          result[tier["name"].get<std::string>() + "_" + key] = figure;
      }
      for (const std::string& key : study.figures) row[key] = result.value(key, Json());
      rows.push_back(row);
    }
  } catch (const std::exception& error) {
    row["error"] = printable(error.what());
    rows.push_back(row);
  }
  return rows;
}

/// Does this rank's runs on several threads.
class Workers {
 public:
  Workers(const Study& study, const Communicator& ranks, int threads) : next_(ranks.rank()) {
    for (const Study::Run& run : study.runs) {
      if (!digests_.contains(run.trace)) digests_[run.trace] = TraceReader(run.trace).digest();
    }
    while (std::ssize(threads_) < threads) {
      threads_.emplace_back([this, &study, stride = ranks.ranks()](const std::stop_token& stop) {
        const InterruptionCheck check([&] {
          if (stop.stop_requested()) throw Error("sweep", "has been stopped");
        });
        for (std::size_t run = 0;
             !stop.stop_requested() && (run = next_.fetch_add(stride)) < study.runs.size();) {
          Json rows = rows_of(study, run, digests_.at(study.runs[run].trace));
          const std::lock_guard lock(mutex_);
          finished_.push_back(std::move(rows));
          changed_.notify_one();
        }
      });
    }
  }

  /// Gives the rows of each run that has finished since the last call. The wait for one is short,
  /// since other ranks may have rows to write.
  Json take_finished() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::milliseconds(50), [&] { return !finished_.empty(); });
    return std::exchange(finished_, Json::array());
  }

 private:
  std::map<std::string, std::string> digests_;
  std::atomic<std::size_t> next_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Json finished_ = Json::array();
  std::vector<std::jthread> threads_;
};

/// What keeps a run from getting as far as its first batch, if anything does.
std::optional<Error> failure_to_start(const Study::Run& run) {
  struct Started : std::exception {};
  try {
    TraceReader trace(run.trace);
    const InterruptionCheck check([] { throw Started(); });
    run.job(trace);
    return std::nullopt;
  } catch (const Started&) {
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

/// A run may fail by its mix of values. A value with which none can start is a slip in the study.
void require_usable_values(const Study& study) {
  using Setting = std::pair<std::string, std::string>;
  std::map<Setting, std::optional<Error>> failures;  // None once a run with the value has started.
  for (const Study::Run& run : study.runs) {
    std::vector<Setting> values{{"trace", run.trace}};
    for (const auto& [key, value] : run.options.items()) values.emplace_back(key, value.dump());
    std::erase_if(
        values, [&](const Setting& value) { return failures.contains(value) && !failures[value]; });
    if (values.empty()) continue;
    const std::optional<Error> failure = failure_to_start(run);
    for (const Setting& value : values) failures[value] = failure;
  }
  for (const auto& [value, failure] : failures) {
    if (failure) throw Error(*failure);
  }
}

/// CSV that can be read while it grows. An older file stays until a run has given a result.
class RowWriter {
 public:
  explicit RowWriter(const Call& call) : prints_(!call.has("output") && !call.has("json")) {
    if (call.has("output") && is_rank_zero())
      file_.emplace(call.path("output"),
                    OutputKind::starting_with("a table that a sweep wrote",
                                              "run,command,trace,trace_digest,"),
                    call.has("overwrite"));
  }

  void write(const Json& row) {
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& [name, value] : row.items()) {
      names.push_back(name);
      cells.push_back(
          value.is_null() ? ""
          : value.is_string() || value.is_array()
              ? report::text_cell(value.is_array() ? value.dump() : value.get<std::string>())
              : value.dump());
    }
    if (std::exchange(is_empty_, false)) unwritten_ = report::csv_line(names);
    unwritten_ += report::csv_line(cells);
    has_result_ |= row["error"].get<std::string>().empty();
    if (prints_) print(std::exchange(unwritten_, ""));
    if (file_ && has_result_) file_->append(std::exchange(unwritten_, ""));
  }

  bool has_result() const { return has_result_; }

 private:
  bool prints_;
  bool is_empty_ = true;
  bool has_result_ = false;
  std::string unwritten_;
  std::optional<GrowingFile> file_;
};

ExitStatus run_sweep(Call& call) {
  if (call.files().size() != 1)
    throw Error("embsim sweep", "needs one study",
                "write it as in `embsim sweep study.toml -o results.csv`");
  if (call.has("report"))
    throw Error("report", "a sweep gives only its table", "leave it out, and plot that");
  const Study study = read_study(call.files().front(), call);
  if (const std::filesystem::path output = call.path("output"); !output.empty()) {
    for (const Study::Run& run : study.runs) {
      require_different_files(run.trace, output);
      for (const Json& value : run.options.flatten()) {
        if (value.is_string()) require_different_files(value.get<std::string>(), output);
      }
    }
  }
  require_usable_values(study);
  RowWriter writer(call);
  const auto progress =
      call.has("output") || call.has("json") ? progress_meter("sweeping") : nullptr;
  Workers workers(study, world(), thread_count(call.common().stream.threads));

  std::map<std::size_t, Json> by_run;
  while (by_run.size() < study.runs.size()) {
    interruption_point();
    for (const std::string& text : all_gather(world(), dump(Value(workers.take_finished(), {})))) {
      for (const Json& rows : Json::parse(text)) {
        for (const Json& row : by_run[rows[0]["run"]] = rows) writer.write(row);
      }
    }
    if (progress) progress(ratio(std::ssize(by_run), std::ssize(study.runs)));
  }

  Json all = Json::array();
  for (const auto& [run, rows] : by_run) all.insert(all.end(), rows.begin(), rows.end());
  report::Document document = report::describe_sweep(all, study.figures);
  if (call.has("output") && writer.has_result())
    document.emplace_back(report::Paragraph{
        fmt::format("All rows and columns are in {}.", call.path("output").string())});
  if (call.has("json")) {
    print(dump(Value({{"runs", study.runs.size()}, {"rows", all}}, {})));
  } else if (call.has("output") && writer.has_result()) {
    print(report::to_text(document));
  }
  console().present(document);
  const auto failed = std::find_if(all.begin(), all.end(), [](const Json& row) {
    return !row["error"].get<std::string>().empty();
  });
  if (failed == all.end() || !is_rank_zero()) return kDone;
  throw Error(fmt::format("run {}", (*failed)["run"].dump()), (*failed)["error"],
              writer.has_result() ? "the table has the other runs, and every error"
                                  : "no run gave a result");
}

}  // namespace

Command sweep_command() {
  return {
      .name = "sweep",
      .summary = "Run a grid of replay, zch or pipeline over threads and ranks, into one table",
      .usage = "STUDY.toml [-o TABLE.csv]",
      .options = {output_field("output",
                               "write the rows there as they finish; by default they are printed")
                      .called("TABLE.csv")},
      .result = {{"runs", 0, "the points of the grid"},
                 {"rows", std::vector<Value>(),
                  "the table's rows, with its columns as their keys"}},
      .run = run_sweep,
      .uses_ranks = true};
}

}  // namespace embsim::cli
