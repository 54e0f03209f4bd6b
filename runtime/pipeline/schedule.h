#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/pipeline/stage.h"

// A pipeline as data. The executor runs it, the simulator times it, and the hazard checker orders
// it.

namespace embsim {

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
  int batch;  ///< How far it is ahead of the step's own.
  StreamId stream_id;
  std::vector<StreamId>
      awaited_streams{};  ///< It awaits all that is queued on them, for any batch.
  std::vector<Await> awaits{};
  When when = When::always;  ///< By the step's number and `Schedule::start_batch`.
  bool stale_ok = false;
};

struct Schedule {
  static constexpr int kMostDistance = 16;  ///< In batches, for entries and their waits.

  /// The index of a standard stage, whether or not the step has it.
  int stage_of(Role role, bool late = false) const;
  /// Its first entry, or null.
  const Entry* entry_of(int stage) const;
  bool has(Role role) const { return entry_of(stage_of(role)) != nullptr; }
  /// Whether it brings rows into a cache while another batch is in training.
  bool locks_lines() const;
  /// How far ahead it reads.
  int depth() const { return entry_of(stage_of(Role::read))->batch; }
  /// The batches that are in memory at once: those of a step, and the one that is finishing.
  int slots() const { return depth() + 2; }

  std::string name;
  std::vector<Stage> stages = standard_stages();
  std::vector<std::string> shared = standard_shared_data();
  std::vector<std::string> stream_names{"host"};
  std::vector<Entry> step{};
  bool pipeline_postproc = false;
  std::int64_t start_batch = 0;
};

/// The schedule for a model with lookups of those kinds. Late ones depend on a postproc that is not
/// pipelined, so they distribute their input at the start of forward.
Schedule for_lookups(Schedule schedule, bool early, bool late);

/// The same stages in the same order, all on the host's thread.
Schedule serialised(Schedule schedule);

}  // namespace embsim
