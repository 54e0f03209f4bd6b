#include <algorithm>
#include <charconv>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "runtime/pipeline/schedule.h"

namespace embsim {

template <>
inline constexpr auto kNames<Entry::When> =
    std::to_array<std::string_view>({"always", "before_start", "from_start"});

namespace {

constexpr std::int64_t kVersion = 2;
constexpr std::size_t kMostEntries = 200;
constexpr const char* kHint = "docs/reference/schedules.md shows a schedule";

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

void append_texts(const Value& table, std::string_view key, std::vector<std::string>& texts) {
  for (const Value& item : table.items_of(key)) texts.push_back(item.text());
}

/// Adds a stage, or adds to what a standard one reads and writes.
void read_stage(const Value& table, Schedule& schedule) {
  const Value name = table["name"];
  auto stage = std::ranges::find(schedule.stages, name.text(), &Stage::name);
  if (stage == schedule.stages.end()) {
    table.allow_keys({"name", "after", "reads", "writes", "locks", "collective", "us"});
    if (name.text().empty() || name.text().find_first_of("-,= ") != std::string::npos)
      throw name.error("is empty, or has a dash, a comma, a space or =",
                       "use letters, digits and _");
    if (!table.has("after"))
      throw table.error(R"(has no "after")", "name the stage that it follows in a serial loop");
    const int before = stage_named(table["after"].text(), table["after"].place(), schedule);
    stage = schedule.stages.insert(schedule.stages.begin() + before + 1, {name.text()});
    table.read_key("collective", stage->collective);
    table.read_key("us", stage->us, {0, 1e12});
  } else {
    table.allow_keys({"name", "reads", "writes", "locks"});
  }
  append_texts(table, "reads", stage->reads);
  append_texts(table, "writes", stage->writes);
  append_texts(table, "locks", stage->locks);
}

/// Some stage must write what a stage reads, since a misspelt name would hide every hazard on it.
void require_written(const Value& table, const Schedule& schedule) {
  for (const Value& data : table.items_of("reads")) {
    const auto writes_it = [&](const Stage& stage) {
      return std::ranges::count(stage.writes, data.text()) > 0;
    };
    if (std::ranges::none_of(schedule.stages, writes_it))
      throw data.error("no stage writes " + in_quotes(data.text()),
                       "docs/reference/schedules.md lists what each stage writes");
  }
}

Entry read_entry(const Value& table, Schedule& schedule) {
  table.allow_keys({"stage", "batch", "on", "await", "await_streams", "when", "stale_ok"});
  const int stage = stage_named(table["stage"].text(), table["stage"].place(), schedule);
  const std::string stream = table["on"].text();
  std::vector<std::string>& streams = schedule.stream_names;
  if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
  Entry entry{stage, 0, static_cast<int>(std::ranges::find(streams, stream) - streams.begin())};
  table.read_key("batch", entry.batch, {0, Schedule::kMostDistance});
  table.read_key("when", entry.when);
  table.read_key("stale_ok", entry.stale_ok);
  return entry;
}

/// Reads a wait such as "update" or "update-2".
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

void read_waits(const Value& table, const Schedule& schedule, Entry& entry) {
  const std::vector<std::string_view> names(schedule.stream_names.begin() + 1,
                                            schedule.stream_names.end());
  for (const Value& name : table.items_of("await_streams"))
    entry.awaited_streams.push_back(1 + static_cast<int>(choose(name.text(), names, name.place())));
  for (const Value& await : table.items_of("await"))
    entry.awaits.push_back(read_await(await.text(), await.place(), schedule));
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
  const Entry* read = schedule.entry_of(Role::read);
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

std::vector<std::string> training_schedules() {
  std::vector<std::string> names = built_in_schedules();
  std::erase_if(names, [](const std::string& name) { return load_schedule(name).evaluates(); });
  return names;
}

std::string schedule_text(const std::string& name) {
  return built_in_or_file(name, kBuiltIn, "schedule");
}

Schedule load_schedule(const std::string& name) {
  return parse_schedule(schedule_text(name), name);
}

Schedule parse_schedule(std::string_view text, const std::string& name) {
  const Value root = Value::parse_toml(text, {name, kHint});
  root.require_version(kVersion);
  root.allow_keys(
      {"version", "pipeline_postproc", "start_batch", "accumulate", "shared", "stages", "step"});
  Schedule schedule{name};
  root.read_key("pipeline_postproc", schedule.pipeline_postproc);
  root.read_key("start_batch", schedule.start_batch, {0, 0x1p60L});
  root.read_key("accumulate", schedule.accumulate, {1, Schedule::kMostAccumulated});
  append_texts(root, "shared", schedule.shared);

  const std::vector<Value> stages = root.items_of("stages");
  const std::vector<Value> entries = root.items_of("step");
  if (entries.empty() || std::max(entries.size(), stages.size()) > kMostEntries)
    throw Error(name, fmt::format("has no step, or over {} entries or stages", kMostEntries),
                kHint);
  for (const Value& table : stages) read_stage(table, schedule);
  for (const Value& table : stages) require_written(table, schedule);
  for (const Value& table : entries) schedule.step.push_back(read_entry(table, schedule));
  for (auto table = entries.begin(); Entry & entry : schedule.step) {
    read_waits(*table, schedule, entry);
    const std::string place = (table++)->place();
    require_once_a_batch(schedule, entry, place);
    require_read_first(schedule, entry, place);
  }
  if (schedule.accumulate > 1 && schedule.evaluates())
    throw root["accumulate"].error("needs gradients, but the step has no backward", "leave it out");
  return schedule;
}

}  // namespace embsim
