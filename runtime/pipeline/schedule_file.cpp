#include "runtime/pipeline/schedule_file.h"

#include <algorithm>
#include <charconv>

#include "core/base/text.h"
#include "traces/toml_file.h"

namespace embsim {

template <>
inline constexpr auto kNames<Entry::When> =
    std::to_array<std::string_view>({"always", "before_start", "from_start"});

namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMostEntries = 200;
constexpr const char* kHint = "docs/schedules.md shows a schedule";

constexpr BuiltInFile kBuiltIn[] = {
#include "schedules.inc"
};

int stage_named(std::string_view name, const std::string& place, const Schedule& schedule) {
  std::vector<std::string_view> names;
  for (const Stage& stage : schedule.stages) {
    if (!stage.late) names.push_back(stage.name);
  }
  choose(name, names, place);
  return static_cast<int>(std::ranges::find(schedule.stages, name, &Stage::name) -
                          schedule.stages.begin());
}

void append(const toml::table& table, std::string_view key, std::vector<std::string>& names) {
  if (const auto setting = find(table, key))
    std::ranges::copy(setting->texts(), std::back_inserter(names));
}

/// Adds a stage, or adds to what a standard one reads and writes.
void read_stage(const toml::table& table, Schedule& schedule) {
  const Setting name = require(table, "name", kHint);
  auto stage = std::ranges::find(schedule.stages, name.text(), &Stage::name);
  if (stage == schedule.stages.end()) {
    require_keys(table, {"name", "after", "reads", "writes", "locks", "collective", "us"});
    if (name.text().empty() || name.text().find_first_of("-,= ") != std::string::npos)
      throw Error(name.place(),
                  "is empty, or has a dash, a comma, a space or =", "use letters, digits and _");
    const Setting after =
        require(table, "after", "name the stage that it follows in a serial loop");
    stage = schedule.stages.insert(
        schedule.stages.begin() + stage_named(after.text(), after.place(), schedule) + 1,
        {name.text()});
    if (const auto collective = find(table, "collective")) stage->collective = collective->flag();
    if (const auto us = find(table, "us")) stage->us = us->amount();
  } else {
    require_keys(table, {"name", "reads", "writes", "locks"});
  }
  append(table, "reads", stage->reads);
  append(table, "writes", stage->writes);
  append(table, "locks", stage->locks);
}

/// A misspelt name would hide every hazard on it.
void require_written(const toml::table& table, const Schedule& schedule) {
  const auto reads = find(table, "reads");
  if (!reads) return;
  for (const std::string& data : reads->texts()) {
    const auto writes_it = [&](const Stage& stage) {
      return std::ranges::count(stage.writes, data) > 0;
    };
    if (std::ranges::none_of(schedule.stages, writes_it))
      throw Error(reads->place(), "no stage writes " + in_quotes(data),
                  "docs/schedules.md lists what each stage writes");
  }
}

Entry read_entry(const toml::table& table, Schedule& schedule) {
  require_keys(table, {"stage", "batch", "on", "await", "await_streams", "when", "stale_ok"});
  const Setting stage = require(table, "stage", kHint);
  const std::string stream = require(table, "on", R"(name its stream, or "host")").text();
  if (std::ranges::count(schedule.stream_names, stream) == 0)
    schedule.stream_names.push_back(stream);
  Entry entry{stage_named(stage.text(), stage.place(), schedule), 0,
              static_cast<int>(std::ranges::find(schedule.stream_names, stream) -
                               schedule.stream_names.begin())};
  if (const auto batch = find(table, "batch"))
    entry.batch = static_cast<int>(batch->integer(0, Schedule::kMostDistance));
  if (const auto when = find(table, "when")) entry.when = when->choice<Entry::When>();
  if (const auto stale_ok = find(table, "stale_ok")) entry.stale_ok = stale_ok->flag();
  return entry;
}

/// "update" or "update-2".
Entry::Await read_await(std::string_view text, const std::string& place, const Schedule& schedule) {
  const std::size_t dash = text.find('-');
  Entry::Await await{stage_named(text.substr(0, dash), place, schedule)};
  if (schedule.entry_of(await.stage) == nullptr)
    throw Error(place, fmt::format("the step has no {}", text.substr(0, dash)),
                "add it, or take out the wait");
  if (dash == std::string_view::npos) return await;
  const auto [end, problem] = std::from_chars(text.begin() + dash + 1, text.end(), await.back);
  if (problem == std::errc() && end == text.end() && await.back >= 0 &&
      await.back <= Schedule::kMostDistance)
    return await;
  throw Error(place,
              fmt::format("{} does not name one of the {} batches before", in_quotes(text),
                          Schedule::kMostDistance),
              R"(write "update-1" for the batch before the entry's own)");
}

void read_waits(const toml::table& table, const Schedule& schedule, Entry& entry) {
  if (const auto streams = find(table, "await_streams")) {
    const std::vector<std::string_view> names(schedule.stream_names.begin() + 1,
                                              schedule.stream_names.end());
    for (const std::string& name : streams->texts())
      entry.awaited_streams.push_back(1 + static_cast<int>(choose(name, names, streams->place())));
  }
  if (const auto awaits = find(table, "await")) {
    for (const std::string& text : awaits->texts())
      entry.awaits.push_back(read_await(text, awaits->place(), schedule));
  }
}

void require_once_a_batch(const Schedule& schedule, const Entry& entry, const std::string& place) {
  const Stage& stage = schedule.stages[entry.stage];
  const auto entries = std::ranges::count(schedule.step, entry.stage, &Entry::stage);
  const bool has_twin = std::ranges::any_of(schedule.step, [&](const Entry& other) {
    return other.stage == entry.stage && other.batch == entry.batch && other.when != entry.when &&
           other.when != Entry::When::always;
  });
  if (entry.when == Entry::When::always
          ? entries == 1
          : (entries == 2 && has_twin) || (entries == 1 && stage.writes.empty()))
    return;
  throw Error(place, fmt::format("{} would not run exactly once for each batch", stage.name),
              R"(give it one entry, or two for the same batch: "before_start" and "from_start")");
}

void require_read_first(const Schedule& schedule, const Entry& entry, const std::string& place) {
  const Entry* read = schedule.entry_of(schedule.stage_of(Role::read));
  if (read == nullptr || read->stream_id != kHostStream || read->when != Entry::When::always)
    throw Error(schedule.name, "does not read on the host in every step",
                R"(give it { stage = "read", on = "host" })");
  if (entry.batch < read->batch || (entry.batch == read->batch && &entry >= read)) return;
  throw Error(place,
              fmt::format("{} comes before its batch is read", schedule.stages[entry.stage].name),
              "put read first, or give it a later batch");
}

}  // namespace

std::vector<std::string> built_in_schedules() {
  std::vector<std::string> names;
  for (const BuiltInFile& file : kBuiltIn) names.emplace_back(file.name);
  return names;
}

std::string schedule_text(const std::string& name) {
  return built_in_or_file(name, kBuiltIn, "--schedule");
}

Schedule load_schedule(const std::string& name) {
  return parse_schedule(schedule_text(name), name);
}

Schedule parse_schedule(std::string_view text, const std::string& name) {
  const toml::table root = parse_toml(text, name, kHint);
  require_version(root, kVersion);
  require_keys(root, {"version", "pipeline_postproc", "start_batch", "shared", "stages", "step"});
  Schedule schedule{name};
  if (const auto pipelined = find(root, "pipeline_postproc"))
    schedule.pipeline_postproc = pipelined->flag();
  if (const auto start = find(root, "start_batch"))
    schedule.start_batch = start->integer(0, std::int64_t{1} << 60);
  append(root, "shared", schedule.shared);

  const auto stages = tables_in(root, "stages", kHint);
  const auto entries = tables_in(root, "step", kHint);
  if (entries.empty() || std::max(entries.size(), stages.size()) > kMostEntries)
    throw Error(name, fmt::format("has no step, or over {} entries or stages", kMostEntries),
                kHint);
  for (const toml::table* table : stages) read_stage(*table, schedule);
  for (const toml::table* table : stages) require_written(*table, schedule);
  for (const toml::table* table : entries) schedule.step.push_back(read_entry(*table, schedule));
  for (auto table = entries.begin(); Entry & entry : schedule.step) {
    read_waits(**table, schedule, entry);
    const std::string place = place_of((*table++)->source());
    require_once_a_batch(schedule, entry, place);
    require_read_first(schedule, entry, place);
  }
  return schedule;
}

}  // namespace embsim
