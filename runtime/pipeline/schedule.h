#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/names.h"
#include "embsim/timeline.h"

// A pipeline as data. The executor runs it, the simulator times it, and the hazard checker orders
// it.

namespace embsim {

/// What a stage does for one batch, in the order of a serial loop.
enum class Role : std::uint8_t {
  read,
  copy,
  postproc,
  route,
  exchange_sizes,
  sizes,
  exchange_ids,
  regroup,
  totals,
  prefetch,
  lookup,
  exchange_output,
  zero_grad,
  forward,
  backward,
  exchange_gradients,
  all_reduce,
  update,
  optimizer,
  synchronize,
  custom,  ///< A stage that a schedule's file declares.
};

template <>
inline constexpr auto kNames<Role> = std::to_array<std::string_view>(
    {"read",           "copy",     "postproc",     "route",
     "exchange_sizes", "sizes",    "exchange_ids", "regroup",
     "totals",         "prefetch", "lookup",       "exchange_output",
     "zero_grad",      "forward",  "backward",     "exchange_gradients",
     "all_reduce",     "update",   "optimizer",    "synchronize"});

/// Whether the role is one of the stages from a postproc's result to the embeddings that forward
/// takes.
constexpr bool serves_lookups(Role role) {
  return role >= Role::route && role <= Role::exchange_output;
}

/// Whether the role is one of the stages that an evaluation leaves out.
constexpr bool serves_training(Role role) {
  return role >= Role::zero_grad && role <= Role::optimizer && role != Role::forward;
}

struct Stage {
  /// Whether a whole step can do without this stage.
  bool is_optional() const { return late || role == Role::prefetch || role == Role::synchronize; }

  std::string name;
  Role role = Role::custom;
  std::vector<std::string> reads{};
  std::vector<std::string> writes{};
  std::vector<std::string> locks{};  ///< Stages may take these in any order, but not at once.
  bool collective = false;
  bool late = false;  ///< The stage works within forward, for what could not be pipelined.
  double us = 0;      ///< A custom stage's time.
};

/// The stages that every schedule knows, in serial order and with their late twins.
std::vector<Stage> standard_stages();

/// Numbers the streams of a schedule. The host's thread counts as the first.
using StreamId = int;
inline constexpr StreamId kHostStream = 0;

/// One thing that the host enqueues in each step.
struct Entry {
  enum class When : std::uint8_t { always, before_start, from_start };

  /// A stage of the same batch, or of one before it.
  struct Await {
    int stage;
    int back = 0;
  };

  int stage;
  int batch;  ///< How far the entry's batch is ahead of the step's own.
  StreamId stream_id;
  /// The entry awaits all that is queued on these streams, for any batch.
  std::vector<StreamId> awaited_streams{};
  std::vector<Await> awaits{};
  When when = When::always;  ///< By the step's number and `Schedule::start_batch`.
  bool stale_ok = false;
};

struct Schedule {
  static constexpr int kMostDistance = 16;  ///< In batches, for entries and their waits.
  static constexpr int kMostAccumulated = 1024;

  /// The index of a standard stage, whether or not the step has it.
  int stage_of(Role role, bool late = false) const;
  /// The first entry of a stage, or null.
  const Entry* entry_of(int stage) const;
  const Entry* entry_of(Role role) const { return entry_of(stage_of(role)); }
  bool has(Role role) const { return entry_of(role) != nullptr; }
  /// Throws unless the step has the stage. `why` completes "has no stage lookup, ...".
  void require(int stage, std::string_view why) const;
  /// Whether the schedule brings rows into a cache while another batch is in training.
  bool locks_lines() const;
  /// Whether the schedule only reads the model, and trains no part of it.
  bool evaluates() const { return !has(Role::backward) && !has(Role::update); }
  /// Replaces `accumulate` with the option of that name, if it is given and the schedule trains.
  void accumulate_over(std::optional<int> batches);
  /// Rounds a number of batches up to whole periods of gradient accumulation.
  std::int64_t in_whole_periods(std::int64_t batches) const {
    return (batches + accumulate - 1) / accumulate * accumulate;
  }
  /// How many batches ahead the schedule reads.
  int depth() const { return entry_of(Role::read)->batch; }
  /// The batches that are in memory at once: those of a step, and the one that is finishing.
  int slots() const { return depth() + 2; }
  /// One run of an entry, as an error names it.
  std::string place_of(const Entry& entry, std::int64_t batch) const {
    return stages[entry.stage].name + " of batch " + std::to_string(batch);
  }
  /// One run of an entry, as a timeline shows it.
  Timeline::Span span_of(const Entry& entry, std::int64_t batch, double start, double end) const {
    return {stages[entry.stage].name, stream_names[entry.stream_id], batch, start, end};
  }

  std::string name;
  std::vector<Stage> stages = standard_stages();
  /// The data that all batches share. Of anything else that the stages name, each has its own.
  std::vector<std::string> shared{"tables", "late_tables", "cache", "dense_weights",
                                  "dense_gradients"};
  std::vector<std::string> stream_names{"host"};
  std::vector<Entry> step{};
  bool pipeline_postproc = false;
  std::int64_t start_batch = 0;
  /// The batches in a period of gradient accumulation. `zero_grad` works for a period's first
  /// batch, and `all_reduce` and `optimizer` for its last. For the others they only wait.
  int accumulate = 1;
};

/// The schedule for a model with lookups of those kinds. Late ones depend on a postproc that is not
/// pipelined, so they distribute their input at the start of forward.
Schedule for_lookups(Schedule schedule, bool early, bool late);

/// The same stages in the same order, all on the host's thread.
Schedule serialised(Schedule schedule);

// A schedule as TOML. docs/reference/schedules.md describes the file.

std::vector<std::string> built_in_schedules();
/// The built-in schedules, without those that evaluate.
std::vector<std::string> training_schedules();

/// `name` is that of a built-in schedule, or a file's path.
std::string schedule_text(const std::string& name);
Schedule load_schedule(const std::string& name);

Schedule parse_schedule(std::string_view text, const std::string& name);

}  // namespace embsim
