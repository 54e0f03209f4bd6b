#include <map>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "runtime/pipeline/hazards.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

std::vector<std::string> texts_of(const Schedule& schedule) {
  std::vector<std::string> texts;
  for (const Hazard& hazard : find_hazards(schedule)) {
    if (!hazard.intended) texts.push_back(fmt::format("{}: {}", name_of(hazard.kind), hazard.text));
  }
  return texts;
}

Schedule with_step(const std::string& entries, const std::string& more = "") {
  return parse_schedule(
      more + "\nstep = [{ stage = 'read', batch = 1, on = 'host' }, " + entries + "]", "s.toml");
}

/// Those without which the checker finds nothing, as "stage ← what it awaits".
std::set<std::string> redundant_waits(const Schedule& schedule) {
  std::set<std::string> waits;
  for (std::size_t e = 0; e < schedule.step.size(); ++e) {
    const Entry& entry = schedule.step[e];
    const auto try_without = [&](auto list, std::size_t wait, const std::string& name) {
      Schedule fewer = schedule;
      (fewer.step[e].*list).erase((fewer.step[e].*list).begin() + wait);
      if (texts_of(fewer).empty())
        waits.insert(fmt::format(
            "`{}` ← {}{}", schedule.stages[entry.stage].name, name,
            entry.when == Entry::When::before_start && &entry != schedule.entry_of(entry.stage)
                ? " (before the start)"
                : ""));
    };
    for (std::size_t i = 0; i < entry.awaited_streams.size(); ++i)
      try_without(&Entry::awaited_streams, i, schedule.stream_names[entry.awaited_streams[i]]);
    for (std::size_t i = 0; i < entry.awaits.size(); ++i)
      try_without(&Entry::awaits, i, "`" + schedule.stages[entry.awaits[i].stage].name + "`");
  }
  return waits;
}

TEST_CASE("no built-in schedule has a hazard but a stale lookup that it intends", "[schedule]") {
  const std::string name = GENERATE(from_range(built_in_schedules()));
  const auto [early, late] =
      GENERATE(std::pair(true, false), std::pair(true, true), std::pair(false, true));
  CAPTURE(name, early, late);
  const Schedule schedule = for_lookups(load_schedule(name), early, late);
  CHECK(joined(texts_of(schedule)).empty());
  const std::vector<Hazard> hazards = find_hazards(schedule);
  REQUIRE(hazards.size() == ((name == "semi-sync" || name == "staged-lookup") && early ? 1 : 0));
  if (!hazards.empty())
    CHECK(hazards[0].text ==
          "lookup of batch i+1 reads tables before update of batch i has written it");
}

TEST_CASE("semi-sync ends the all-reduce before the embeddings' backward", "[schedule]") {
  const Schedule schedule = load_schedule("semi-sync");
  std::vector<std::string> names;
  for (const Entry& entry : schedule.step) {
    const std::string& name = schedule.stages[entry.stage].name;
    if (name != "all_reduce" && name != "exchange_gradients") continue;
    names.push_back(name + " on " + schedule.stream_names[entry.stream_id]);
  }
  CHECK(joined(names) == "all_reduce on nccl, exchange_gradients on nccl");
}

TEST_CASE("the checker needs every built-in wait but those known to be redundant", "[schedule]") {
  const std::map<std::string, std::string> redundant{
      {"base", ""},
      {"sparse-dist", "`lookup` ← input, `zero_grad` ← input"},
      {"prefetch", "`lookup` ← input, `prefetch` ← input"},
      {"fused", "`forward` ← input, `optimizer` ← input"},
      {"semi-sync",
       "`forward` ← input, `lookup` ← input, `lookup` ← input (before the start), `regroup` ← "
       "`exchange_ids` (before the start), `synchronize` ← compute, `synchronize` ← copy, "
       "`synchronize` ← input, `synchronize` ← nccl"},
      {"staged", "`lookup` ← input, `zero_grad` ← `route`"},
      {"staged-prefetch", "`lookup` ← input, `prefetch` ← input"},
      {"sparse-dist-lite", ""},
      {"staged-lookup",
       "`forward` ← input, `lookup` ← input, `optimizer` ← lookup, `zero_grad` ← `lookup`"},
      {"accumulate", "`lookup` ← input, `zero_grad` ← input"},
      {"eval", "`lookup` ← input"},
      {"eval-fused", "`forward` ← input"},
      {"eval-lookup", "`forward` ← input, `lookup` ← input"}};
  const std::string name = GENERATE(from_range(built_in_schedules()));
  CHECK(joined(redundant_waits(load_schedule(name))) == redundant.at(name));
}

TEST_CASE("the checker names the kind, the stages and the batches", "[schedule]") {
  const auto [entries, hazard] = GENERATE(table<std::string, std::string>({
      {"{ stage = 'copy', on = 'm' }, { stage = 'forward', on = 'c' }",
       "unordered: copy of batch i and forward of batch i both use batch, and neither waits for "
       "the other"},
      {"{ stage = 'lookup', on = 'x' }, { stage = 'update', on = 'c', await = ['lookup'] }",
       "unordered: update of batch i and lookup of batch i+1 both use tables, and neither waits "
       "for the other"},
      {"{ stage = 'lookup', batch = 1, on = 'c' }, { stage = 'update', on = 'c' }",
       "stale_read: lookup of batch i+1 reads tables before update of batch i has written it"},
      {"{ stage = 'forward', on = 'c', stale_ok = true }, { stage = 'lookup', on = 'c' }",
       "stale_read: forward of batch i reads pooled before lookup of batch i has written it"},
      {"{ stage = 'optimizer', on = 'c' }, { stage = 'forward', on = 'c' }",
       "stale_read: optimizer of batch i overwrites dense_weights before forward of batch i has "
       "read it"},
      {"{ stage = 'prefetch', batch = 1, on = 'p' }, { stage = 'update', on = 'c', await = "
       "['prefetch'] }",
       "unordered: update of batch i and prefetch of batch i+1 both use cache, and neither waits "
       "for the other"},
      {"{ stage = 'zero_grad', on = 'c', await = ['copy'] }, { stage = 'copy', on = 'm', "
       "await_streams = ['c'] }",
       "deadlock: zero_grad of batch i awaits copy of batch i, which the host enqueues only after "
       "it"},
      {"{ stage = 'exchange_sizes', on = 'a' }, { stage = 'all_reduce', on = 'b' }",
       "deadlock: exchange_sizes of batch i and all_reduce of batch i are collectives in no fixed "
       "order, so ranks may start them in different ones"},
  }));
  const std::vector<std::string> texts = texts_of(with_step(entries));
  CAPTURE(texts);
  CHECK(std::ranges::count(texts, hazard) == 1);
}

TEST_CASE("a wait that only a later batch brings is missing in the drain", "[schedule]") {
  CHECK(texts_of(with_step("{ stage = 'copy', on = 'm' }, { stage = 'synchronize', batch = 1, on = "
                           "'host', await_streams = ['m'] }, { stage = 'forward', on = 'c' }"))
            .size() == 1);
}

TEST_CASE("a race on the dense gradients is found however rarely the optimizer runs",
          "[schedule]") {
  CHECK(texts_of(with_step("{ stage = 'backward', on = 'c' }, { stage = 'optimizer', on = 'o', "
                           "await = ['backward'] }",
                           "accumulate = 1000")) ==
        std::vector<std::string>{"unordered: optimizer of batch i and backward of batch i+1 both "
                                 "use dense_gradients, and neither waits for the other"});
}

TEST_CASE("a schedule of each version opens whole", "[schedule]") {
  const auto [file, accumulate] =
      GENERATE(std::pair("data/schedule_v1.toml", 1), std::pair("data/schedule_v2.toml", 5));
  const Schedule schedule = load_schedule(source_file(file));
  CHECK(schedule.accumulate == accumulate);
  CHECK(joined(texts_of(schedule)).empty());
  CHECK((schedule.pipeline_postproc && schedule.start_batch == 3 && schedule.depth() == 2));
  const int measure = schedule.stage_of(Role::forward) + 1;
  CHECK((schedule.stages[measure].us == 50 && schedule.stages[measure + 1].collective));
  CHECK(find_hazards(schedule).at(0).intended);
}

TEST_CASE("a bad schedule is refused by its line", "[schedule]") {
  CHECK_ERROR(with_step("{ stage = 'froward', on = 'c' }"),
              "s.toml:2: stage: \"froward\" is not known");
  CHECK_ERROR(with_step("{ stage = 'forward' }"), "s.toml:2: has no \"on\"");
  CHECK_ERROR(with_step("{ stage = 'forward', on = 'c', wait = ['read'] }"),
              "unknown key \"wait\"");
  CHECK_ERROR(with_step("{ stage = 'forward', on = 'c', await = ['copy'] }"),
              "the step has no copy");
  CHECK_ERROR(with_step("{ stage = 'forward', on = 'c', await = ['read-x'] }"), "batches before");
  CHECK_ERROR(with_step("{ stage = 'forward', on = 'c', await_streams = ['d'] }"),
              "\"d\" is not known");
  CHECK_ERROR(with_step("{ stage = 'forward', batch = 2, on = 'c' }"), "before its batch is read");
  CHECK_ERROR(with_step("{ stage = 'forward', on = 'c', when = 'from_start' }"), "exactly once");
  CHECK_ERROR(with_step("{ stage = 'read', on = 'host' }"), "exactly once");
  CHECK_ERROR(with_step("", "stages = [{ name = 'a', after = 'copy', reads = ['bacth'] }]"),
              "no stage writes \"bacth\"");
  CHECK_ERROR(with_step("", "version = 3"), "upgrade embsim");
  CHECK_ERROR(with_step("", "accumulate = 0"), "s.toml:1: accumulate");
  CHECK_ERROR(with_step("", "accumulate = 2"), "s.toml:1: accumulate: needs gradients");
  CHECK_ERROR(parse_schedule("step = [{ stage = 'copy', on = 'm' }]", "s"),
              "does not read on the host");
  CHECK_ERROR(load_schedule("sparse_dist"), "choose from base, sparse-dist");
}

}  // namespace
}  // namespace embsim::test
