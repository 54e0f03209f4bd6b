#include "runtime/pipeline/schedule.h"

#include <algorithm>

#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

using Names = std::vector<std::string>;

Stage standard(Role role, Names reads, Names writes, Names locks = {}) {
  using enum Role;
  const bool collective = role == exchange_sizes || role == exchange_ids ||
                          role == exchange_output || role == exchange_gradients ||
                          role == all_reduce;
  return {std::string(name_of(role)), role,      std::move(reads), std::move(writes),
          std::move(locks),           collective};
}

Stage late_twin_of(Stage twin) {
  twin.late = true;
  twin.name.insert(0, "late_");
  for (Names* names : {&twin.reads, &twin.writes}) {
    for (std::string& name : *names) name.insert(0, "late_");
  }
  if (twin.role == Role::postproc) twin.reads = {"batch", "features", "dense_weights"};
  return twin;
}

void drop_early_lookups(Schedule& schedule) {
  const auto is_early = [&](const auto& item) {
    const Stage& stage = schedule.stages[item.stage];
    return serves_lookups(stage.role) && !stage.late;
  };
  std::erase_if(schedule.step, is_early);
  for (Entry& entry : schedule.step) std::erase_if(entry.awaits, is_early);
}

/// The entries of the late stages: a chain, in which each awaits the one before.
std::vector<Entry> late_entries(const Schedule& schedule, const Entry& within) {
  using enum Role;
  std::vector<Entry::Await> awaits;
  for (const auto& [role, back] :
       {std::pair(copy, 0), {postproc, 0}, {update, 1}, {optimizer, 1}}) {
    if (schedule.has(role)) awaits.push_back({schedule.stage_of(role), back});
  }
  std::vector<Entry> entries;
  for (int s = 0; s < std::ssize(schedule.stages); ++s) {
    const Stage& stage = schedule.stages[s];
    if (!stage.late || stage.role == prefetch) continue;
    const Entry* early = schedule.entry_of(stage.role);
    if (early == nullptr && stage.role != postproc && stage.role != lookup) continue;
    const bool keeps_stream = stage.collective || stage.role == sizes || stage.role == totals;
    entries.push_back({s,
                       within.batch,
                       keeps_stream ? early->stream_id : within.stream_id,
                       {},
                       std::exchange(awaits, {{s}})});
  }
  return entries;
}

}  // namespace

std::vector<Stage> standard_stages() {
  using enum Role;
  std::vector stages{standard(read, {}, {"host_batch"}),
                     standard(copy, {"host_batch"}, {"batch"}),
                     standard(postproc, {"batch"}, {"features"}),
                     standard(route, {"features"}, {"routed_ids"}),
                     standard(exchange_sizes, {"routed_ids"}, {"sizes"}),
                     standard(sizes, {"sizes"}, {"host_sizes"}),
                     standard(exchange_ids, {"routed_ids", "host_sizes"}, {"received_ids"}),
                     standard(regroup, {"received_ids"}, {"ids"}),
                     standard(totals, {"ids"}, {"host_totals"}),
                     standard(prefetch, {"ids", "host_totals"}, {"cache_lines"}, {"cache"}),
                     standard(lookup, {"ids", "host_totals", "cache_lines", "tables"}, {"pooled"}),
                     standard(exchange_output, {"pooled"}, {"embeddings"})};
  for (const Stage& early : std::vector(stages)) {
    if (early.role >= postproc) stages.push_back(late_twin_of(early));
  }
  stages.insert(
      stages.end(),
      {standard(zero_grad, {}, {"dense_gradients"}),
       standard(forward, {"batch", "embeddings", "late_embeddings", "dense_weights"},
                {"activations"}),
       standard(backward, {"activations", "dense_weights"},
                {"output_gradients", "dense_gradients"}),
       standard(exchange_gradients, {"output_gradients"}, {"pooled_gradients"}),
       standard(all_reduce, {}, {"dense_gradients"}),
       standard(update, {"ids", "late_ids", "pooled_gradients"}, {"tables", "late_tables"},
                {"cache"}),
       standard(optimizer, {"dense_gradients"}, {"dense_weights"}), standard(synchronize, {}, {})});
  return stages;
}

int Schedule::stage_of(Role role, bool late) const {
  const auto is_it = [&](const Stage& stage) { return stage.role == role && stage.late == late; };
  return static_cast<int>(std::ranges::find_if(stages, is_it) - stages.begin());
}

const Entry* Schedule::entry_of(int stage) const {
  const auto entry = std::ranges::find(step, stage, &Entry::stage);
  return entry == step.end() ? nullptr : &*entry;
}

void Schedule::require(int stage, std::string_view why) const {
  if (entry_of(stage) != nullptr) return;
  throw Error(name, fmt::format("has no stage {}, {}", stages[stage].name, why),
              "add it to the step");
}

bool Schedule::locks_lines() const {
  return has(Role::prefetch) || std::ranges::any_of(step, &Entry::stale_ok);
}

void Schedule::accumulate_over(std::optional<int> batches) {
  if (!batches) return;
  if (*batches < 1 || *batches > kMostAccumulated)
    throw Error("accumulate", fmt::format("{} is out of range", *batches),
                fmt::format("give from 1 to {} batches", kMostAccumulated));
  if (!evaluates()) accumulate = *batches;
}

Schedule for_lookups(Schedule schedule, bool early, bool late) {
  if (!late) return schedule;
  const auto forward =
      std::ranges::find(schedule.step, schedule.stage_of(Role::forward), &Entry::stage);
  if (forward == schedule.step.end() || forward->when != Entry::When::always) {
    throw Error(schedule.name,
                "has no one entry for forward, where postprocs run that are not pipelined",
                "add one, or pipeline them all");
  }
  const std::vector<Entry> chain = late_entries(schedule, *forward);
  forward->awaits.push_back({chain.back().stage});
  schedule.step.insert(forward, chain.begin(), chain.end());
  if (!early) drop_early_lookups(schedule);
  return schedule;
}

Schedule serialised(Schedule schedule) {
  schedule.stream_names.resize(1);
  for (Entry& entry : schedule.step) {
    entry.stream_id = kHostStream;
    entry.awaited_streams.clear();
    entry.awaits.clear();
  }
  return schedule;
}

}  // namespace embsim
