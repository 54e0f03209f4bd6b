#include "embsim/train_pipeline.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "runtime/pipeline/hazards.h"
#include "runtime/pipeline/pipelined_tables.h"
#include "runtime/pipeline/postproc_graph.h"
#include "runtime/pipeline/streams.h"

namespace embsim {
namespace {

void require_at_most_one_ahead(const Schedule& schedule) {
  const Entry* update = schedule.entry_of(Role::update);
  for (const Entry& entry : schedule.step) {
    if (update == nullptr || entry.stage != schedule.stage_of(Role::lookup) ||
        entry.batch - update->batch <= (&entry > update ? 2 : 1))
      continue;
    throw Error(schedule.name, "looks up more than one batch ahead of the update",
                "it can be simulated, but tables train at most one batch stale");
  }
}

/// The gradients of the ids' weights come from `update`, which may be on another stream.
void give_optimizer_weight_gradients(Schedule& schedule) {
  if (!schedule.has(Role::update)) return;
  for (Entry& entry : schedule.step) {
    if (entry.stage == schedule.stage_of(Role::optimizer))
      entry.awaits.push_back({schedule.stage_of(Role::update)});
  }
}

Schedule schedule_of(const TrainPipelineOptions& options) {
  using enum Role;
  Schedule schedule = load_schedule(options.schedule);
  schedule.pipeline_postproc = options.pipeline_postproc.value_or(schedule.pipeline_postproc);
  schedule.start_batch = options.start_batch.value_or(schedule.start_batch);
  schedule.accumulate_over(options.accumulate);
  if (schedule.start_batch < 0)
    throw Error("start_batch", "is negative", "give a step's number, from 0");
  if (!options.read)
    throw Error("read", "is not set", "give the function that fills in the next batch");

  const bool looks_up = !options.lookups.empty();
  for (const auto& [role, needed] : {std::pair(copy, looks_up || !options.postprocs.empty()),
                                     {postproc, !options.postprocs.empty()},
                                     {lookup, looks_up}}) {
    if (needed) schedule.require(schedule.stage_of(role), "which this model needs");
  }
  if (looks_up && schedule.has(update) && !options.stages.contains("backward"))
    throw Error("stages", "has no backward, which must give the lookups their gradients",
                "to evaluate, use the schedule eval");
  std::vector<std::string_view> names;
  for (const Stage& stage : schedule.stages) names.push_back(stage.name);
  for (const auto& work : options.stages) {
    const auto stage = static_cast<int>(choose(work.first, names, "stages"));
    if (!schedule.stages[stage].is_optional()) schedule.require(stage, "for which work is given");
  }
  if (looks_up) require_at_most_one_ahead(schedule);
  if (std::ranges::any_of(options.lookups, &PipelineLookup::weight_gradients))
    give_optimizer_weight_gradients(schedule);
  return schedule;
}

/// All that one batch in flight needs.
struct BatchSlot {
  explicit BatchSlot(const Backend& backend) : dense(backend), labels(backend) {}

  PipelineBatch batch;
  Buffer<float> dense, labels;
};

}  // namespace

/// The executor, which enqueues what the `Unroller` gives on the streams. Batch b uses slot b
/// modulo `Schedule::slots()`.
class TrainPipeline::State {
 public:
  State(const Backend& backend, TrainPipelineOptions options)
      : options_(std::move(options)),
        schedule_(schedule_of(options_)),
        graph_(options_.postprocs, schedule_.pipeline_postproc) {
    for (const PipelineLookup& lookup : options_.lookups) {
      const std::string place = fmt::format("lookups[{}]", tables_.size());
      if (lookup.tables == nullptr ||
          std::ranges::count(options_.lookups, lookup.tables, &PipelineLookup::tables) > 1)
        throw Error(place, "has no tables, or those of another lookup",
                    "give each a module of its own");
      tables_.emplace_back(lookup, graph_.is_late(lookup.input, place), schedule_, backend);
    }
    const bool all_late =
        !tables_.empty() && std::ranges::all_of(tables_, &PipelinedTables::is_late);
    schedule_ = for_lookups(schedule_, !all_late, graph_.count(/*late=*/true) > 0);
    if (options_.serial) schedule_ = serialised(schedule_);

    while (std::ssize(slots_) < schedule_.slots()) {
      BatchSlot& slot = slots_.emplace_back(backend);
      slot.batch.ids = graph_.make_results(backend);
      slot.batch.lookups.resize(tables_.size());
    }
    require_safe(schedule_);
    unroller_.emplace(schedule_, /*bounded=*/true);
    const auto make =
        backend.operators().record_event != nullptr ? make_gpu_streams : make_thread_streams;
    streams_ = make(schedule_, backend, options_.stream);
  }

  std::optional<std::int64_t> progress() {
    std::optional<std::int64_t> batch;
    guarded([&] {
      batch = unroller_->advance(std::bind_front(&State::enqueue, this));
      if (!batch) streams_->finish();
    });
    return batch;
  }

  void stop_reading() { unroller_->stop_reading(); }
  const std::vector<std::string>& notes() const { return graph_.notes(); }

  Timeline timeline() {
    guarded([&] { streams_->finish(); });
    Timeline timeline{schedule_.name, streams_->spans};
    std::ranges::stable_sort(timeline.spans, {}, &Timeline::Span::start_us);
    return timeline;
  }

 private:
  /// Once an action has thrown, nothing is running, and every later one throws the same.
  void guarded(const std::function<void()>& action) {
    if (failure_) std::rethrow_exception(failure_);
    try {
      action();
    } catch (...) {
      failure_ = std::current_exception();
      streams_->abandon();
      throw;
    }
  }

  /// Returns false for a read that finds no batch.
  bool enqueue(const Operation& operation) {
    if (operation.only_waits) {
      streams_->enqueue(operation, /*timed=*/false, [](Stream& /*stream*/) {});
      return true;
    }
    bool exists = true;  // Only a read changes it, and that is done on return.
    const Stage& stage = schedule_.stages[operation.entry->stage];
    const auto work = [this, &stage, &exists, entry = operation.entry,
                       batch = operation.batch](Stream& stream) {
      try {
        if (stage.role == Role::read && !(exists = read(batch))) return;
        run(stage, batch % slots_.size(), stream);
      } catch (const Error& error) {
        throw error.within(schedule_.place_of(*entry, batch));
      }
    };
    streams_->enqueue(operation, operation.batch < options_.timeline_batches, work);
    return exists;
  }

  bool read(std::int64_t number) {
    PipelineBatch& batch = slots_[number % slots_.size()].batch;
    batch.host.positions = {samples_};
    if (!options_.read(batch.host)) return false;
    batch.number = number;
    samples_ += batch.host.samples;
    return true;
  }

  void run(const Stage& stage, std::size_t number, Stream& stream) {
    BatchSlot& slot = slots_[number];
    PipelineBatch& batch = slot.batch;
    if (stage.role == Role::copy) {
      if (!batch.host.sparse.keys.empty())
        throw Error("batch", "has keys, but postprocs and pipelines go by position",
                    "give the features in the modules' order, without keys");
      batch.ids.at(kRawBatch).assign(stream, batch.host.sparse);
      batch.dense = slot.dense.assign(stream, batch.host.dense);
      batch.labels = slot.labels.assign(stream, batch.host.labels);
    }
    if (stage.role == Role::postproc)
      graph_.run(stream, stage.late, batch.number, batch.host.positions, batch.ids);
    for (std::size_t l = 0; l < tables_.size(); ++l)
      tables_[l].run(stage, stream, batch, number, batch.lookups[l]);
    auto work = options_.stages.find(stage.name);
    if (work == options_.stages.end() && stage.late && !schedule_.has(stage.role))
      work = options_.stages.find(std::string(name_of(stage.role)));
    if (work != options_.stages.end()) work->second(stream, batch);
  }

  const TrainPipelineOptions options_;
  Schedule schedule_;
  const PostprocGraph graph_;
  std::deque<PipelinedTables> tables_;
  std::deque<BatchSlot> slots_;
  std::int64_t samples_ = 0;
  std::optional<Unroller> unroller_;
  std::exception_ptr failure_;
  std::unique_ptr<Streams> streams_;  ///< The first to go, so that no stage outlives the rest.
};

TrainPipeline::TrainPipeline(const Backend& backend, TrainPipelineOptions options) {
  // A stream's own backend is that of its GPU, where the batches' buffers belong too.
  const Backend& of_streams = backend.make_stream(options.stream)->backend();
  state_ = std::make_unique<State>(of_streams, std::move(options));
}
TrainPipeline::TrainPipeline(TrainPipeline&&) noexcept = default;
TrainPipeline& TrainPipeline::operator=(TrainPipeline&&) noexcept = default;
TrainPipeline::~TrainPipeline() = default;

std::optional<std::int64_t> TrainPipeline::progress() { return state_->progress(); }
const std::vector<std::string>& TrainPipeline::notes() const { return state_->notes(); }
Timeline TrainPipeline::timeline() { return state_->timeline(); }

void TrainPipeline::flush() {
  state_->stop_reading();
  while (progress()) {
  }
}

}  // namespace embsim
