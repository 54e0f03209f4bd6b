#include "embsim/train_pipeline.h"

#include <algorithm>
#include <deque>

#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/pipeline/executor.h"
#include "runtime/pipeline/pipelined_tables.h"
#include "runtime/pipeline/postproc_graph.h"
#include "runtime/pipeline/schedule_file.h"

namespace embsim {
namespace {

void require_at_most_one_ahead(const Schedule& schedule) {
  const Entry* update = schedule.entry_of(schedule.stage_of(Role::update));
  for (const Entry& entry : schedule.step) {
    if (update == nullptr || entry.stage != schedule.stage_of(Role::lookup) ||
        entry.batch - update->batch <= (&entry > update ? 2 : 1))
      continue;
    throw Error(schedule.name, "looks up more than one batch ahead of the update",
                "it can be simulated, but tables train at most one batch stale");
  }
}

/// They come from `update`, which may be on another stream.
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
  if (schedule.start_batch < 0)
    throw Error("start_batch", "is negative", "give a step's number, from 0");
  if (!options.read)
    throw Error("read", "is not set", "give the function that fills in the next batch");

  const bool looks_up = !options.lookups.empty();
  for (const auto& [role, needed] : {std::pair(copy, looks_up || !options.postprocs.empty()),
                                     {postproc, !options.postprocs.empty()},
                                     {lookup, looks_up}}) {
    if (needed && !schedule.has(role))
      throw Error(schedule.name,
                  fmt::format("has no stage {}, which this model needs", name_of(role)),
                  "add it to the step");
  }
  if (looks_up && schedule.has(update) && !options.stages.contains("backward"))
    throw Error("stages", "has no backward, which must give the lookups their gradients",
                "to evaluate, use a schedule without update");
  std::vector<std::string_view> names;
  for (const Stage& stage : schedule.stages) names.push_back(stage.name);
  for (const auto& work : options.stages) {
    const auto stage = static_cast<int>(choose(work.first, names, "stages"));
    if (schedule.entry_of(stage) == nullptr && !schedule.stages[stage].is_optional())
      throw Error(schedule.name,
                  fmt::format("has no stage {}, for which work is given", work.first),
                  "add it to the step");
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

class TrainPipeline::State {
 public:
  State(const Backend& backend, TrainPipelineOptions options)
      : options_(std::move(options)),
        schedule_(schedule_of(options_)),
        graph(options_.postprocs, schedule_.pipeline_postproc) {
    for (const PipelineLookup& lookup : options_.lookups) {
      const std::string place = fmt::format("lookups[{}]", tables_.size());
      if (lookup.tables == nullptr ||
          std::ranges::count(options_.lookups, lookup.tables, &PipelineLookup::tables) > 1)
        throw Error(place, "has no tables, or those of another lookup",
                    "give each a module of its own");
      tables_.push_back(
          PipelinedTables::make(lookup, graph.is_late(lookup.input, place), schedule_, backend));
    }
    const bool all_late =
        !tables_.empty() && std::ranges::all_of(tables_, &PipelinedTables::is_late);
    schedule_ = for_lookups(schedule_, !all_late, graph.any_is_late());
    if (options_.serial) schedule_ = serialised(schedule_);

    while (std::ssize(slots_) < schedule_.slots()) {
      BatchSlot& slot = slots_.emplace_back(backend);
      slot.batch.ids = graph.make_results(backend);
      slot.batch.lookups.resize(tables_.size());
    }
    executor.emplace(schedule_, backend, options_.stream,
                     Executor::Work{[this](std::int64_t batch) { return read(batch); },
                                    [this](const Entry& entry, std::int64_t batch, Stream& stream) {
                                      run(entry, batch % slots_.size(), stream);
                                    }},
                     options_.timeline_batches);
  }

 private:
  bool read(std::int64_t batch) {
    BatchSlot& slot = slots_[batch % slots_.size()];
    slot.batch.host.positions = {samples_};
    if (!options_.read(slot.batch.host)) return false;
    slot.batch.number = batch;
    samples_ += slot.batch.host.samples;
    return true;
  }

  void run(const Entry& entry, std::size_t number, Stream& stream) {
    BatchSlot& slot = slots_[number];
    const Stage& stage = schedule_.stages[entry.stage];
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
      graph.run(stream, stage.late, batch.number, batch.host.positions, batch.ids);
    for (std::size_t l = 0; l < tables_.size(); ++l) {
      PipelinedTables& tables = *tables_[l];
      const bool takes_gradients =
          stage.role == Role::exchange_gradients || stage.role == Role::update;
      if (takes_gradients || (serves_lookups(stage.role) && stage.late == tables.is_late()))
        tables.run(stage.role, stream, batch.ids.at(tables.input()), number, batch.lookups[l]);
    }
    auto work = options_.stages.find(stage.name);
    if (work == options_.stages.end() && stage.late && !schedule_.has(stage.role))
      work = options_.stages.find(std::string(name_of(stage.role)));
    if (work != options_.stages.end()) work->second(stream, batch);
  }

  const TrainPipelineOptions options_;
  Schedule schedule_;
  std::vector<std::unique_ptr<PipelinedTables>> tables_;
  std::deque<BatchSlot> slots_;
  std::int64_t samples_ = 0;

 public:
  const PostprocGraph graph;
  std::optional<Executor> executor;  ///< The first to go, so that no stage outlives the rest.
};

TrainPipeline::TrainPipeline(const Backend& backend, TrainPipelineOptions options)
    : state_(std::make_unique<State>(backend, std::move(options))) {}
TrainPipeline::TrainPipeline(TrainPipeline&&) noexcept = default;
TrainPipeline& TrainPipeline::operator=(TrainPipeline&&) noexcept = default;
TrainPipeline::~TrainPipeline() = default;

std::optional<std::int64_t> TrainPipeline::progress() { return state_->executor->progress(); }
void TrainPipeline::flush() { state_->executor->flush(); }
const std::vector<std::string>& TrainPipeline::notes() const { return state_->graph.notes(); }
Timeline TrainPipeline::timeline() { return state_->executor->timeline(); }

}  // namespace embsim
