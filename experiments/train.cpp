#include "embsim/train.h"

#include <charconv>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/digest.h"
#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/interruption.h"
#include "embsim/backends.h"
#include "experiments/pipeline/postproc_chain.h"
#include "experiments/train/dense_stages.h"
#include "experiments/train/setup.h"
#include "runtime/pipeline/schedule.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/sharded_step.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"

namespace embsim {
namespace {

using Clock = std::chrono::steady_clock;

TrainResult setting_of(TraceReader& trace, const TrainOptions& options, const Communicator& ranks) {
  if (trace.samples() == 0) throw Error("trace", "has no samples", "give one that has some");
  if (options.checkpoint_every > 0 && options.checkpoint.empty())
    throw Error("checkpoint_every", "has no file to write", "name one with `output`");
  if (!options.predictions.empty() && !options.holdout)
    throw Error("predictions", "has no samples to predict", "add `holdout`");
  if (options.label_threshold && (options.teacher || !trace.schema().has_labels))
    throw Error("label_threshold", "would change nothing, since the labels come from a teacher",
                options.teacher ? "leave out `teacher`" : "import the ratings with `label`");
  return {options.schedule, ranks.ranks(), options.batch_size.value_or(usual_batch_size(trace)),
          options.teacher || !trace.schema().has_labels};
}

Schedule schedule_of(const TrainOptions& options) {
  Schedule schedule = load_schedule(options.schedule);
  schedule.accumulate_over(options.accumulate);
  if (!schedule.evaluates()) {
    schedule.require(schedule.stage_of(Role::update), "so no table would learn");
  } else if (!options.checkpoint.empty() || options.accumulate.value_or(1) > 1) {
    throw Error(options.checkpoint.empty() ? "accumulate" : "output",
                fmt::format("is for training, but {} only evaluates", schedule.name),
                "leave it out");
  }
  return schedule;
}

/// Gives each block of rows of a `kv` table an equal share of the table's slots as its limit.
void share_out_slots(const std::vector<ModelTable>& model, ShardingOptions sharding,
                     ShardedEmbeddingOptions& tables) {
  if (std::ranges::none_of(model, &ModelTable::kv_slots)) return;
  sharding.sharding = sharding.sharding.value_or(Sharding::table_wise);
  const ShardingPlan plan = make_sharding_plan(specs_of(tables), sharding, false);
  for (std::size_t t = 0; t < model.size(); ++t) {
    const std::int64_t slots = model[t].kv_slots;
    if (slots == 0) continue;
    const ShardedTable& table = plan.tables[t];
    const std::int64_t blocks = table.row_blocks() - std::ranges::count(table.row_sizes, 0);
    if (slots < blocks)
      throw Error("slots",
                  fmt::format("is {}, but {} has {}", slots, in_quotes(table.spec.name),
                              pluralize(blocks, "shard")),
                  "each shard needs one");
    tables.tables[t].eviction.max_rows = slots / blocks;
  }
}

/// Gives each table the keys of its features, so that a checkpoint can be served by key. A table
/// that only the key of its own name reads needs none.
void name_features(const TraceSchema& schema, ShardedEmbeddingOptions& tables) {
  std::vector<std::vector<std::string>> keys(schema.tables.size());
  for (const FeatureSpec& feature : schema.features) keys[feature.table].push_back(feature.name);
  // Keys cannot say that no feature reads a table, so such a model goes by position.
  if (std::ranges::any_of(keys, [](const auto& own) { return own.empty(); })) return;
  for (std::size_t t = 0; t < keys.size(); ++t) {
    TableSpec& spec = tables.tables[t].spec;
    if (keys[t] != std::vector{spec.name}) spec.features = keys[t];
  }
}

ShardedEmbeddingOptions tables_of(const TraceSchema& schema, const std::vector<ModelTable>& model,
                                  const TrainOptions& options, const Schedule& schedule,
                                  TrainResult& result) {
  ShardedEmbeddingOptions tables{{model.begin(), model.end()},  schema.feature_table_map(),
                                 {.seed = options.stream.seed}, options.sharding,
                                 schedule.locks_lines(),        options.folder,
                                 /*keeps_optimizer=*/true};
  name_features(schema, tables);
  ShardingOptions sharding = options.sharding;
  sharding.ranks = result.ranks;
  share_out_slots(model, sharding, tables);
  const ShardingPlan plan =
      sharding.has_plan() ? make_sharding_plan(specs_of(tables), sharding, false) : ShardingPlan();
  tables.optimizer.type =
      options.optimizer.value_or(plan.optimizer.value_or(OptimizerType::exact_adagrad));
  tables.optimizer.learning_rate = options.learning_rate.value_or(
      default_learning_rate(tables.optimizer.type, model.front().spec.dim));
  for (auto own = tables.tables.begin(); const ShardedTable& planned : plan.tables) {
    const Store used = own++->store;
    if (planned.store && (planned.spec.module != Module::kv || planned.store != used))
      result.notes.push_back(fmt::format(
          "the plan keeps {} in {}, which training does only with `module=kv` and that `store`",
          in_quotes(planned.spec.name), name_of(*planned.store)));
  }
  return tables;
}

std::vector<Timeline> gather_timelines(const Timeline& own, Communicator& ranks) {
  nlohmann::json spans = nlohmann::json::array();
  for (const auto& [name, stream, batch, start, end] : own.spans)
    spans.push_back({name, stream, batch, start, end});
  std::vector<std::vector<std::uint8_t>> bytes(ranks.ranks());
  bytes.front() = nlohmann::json::to_cbor(spans);
  std::vector<Timeline> timelines;
  for (const auto& of_rank : all_to_all(ranks, bytes)) {
    if (of_rank.empty()) continue;
    Timeline& timeline = timelines.emplace_back(Timeline{fmt::format("rank {}", timelines.size())});
    for (const nlohmann::json& span : nlohmann::json::from_cbor(of_rank))
      timeline.spans.push_back({span[0], span[1], span[2], span[3], span[4]});
  }
  return timelines;
}

class Trainer {
 public:
  Trainer(TraceReader& trace, const TrainOptions& options, std::vector<ModelTable> model,
          Communicator& ranks)
      : trace_(trace),
        options_(options),
        ranks_(ranks),
        result_(setting_of(trace, options, ranks)),
        schedule_(schedule_of(options)),
        stream_(find_backend(options.backend).make_stream(options.stream)),
        model_(std::move(model)),
        tables_(*stream_, ranks, tables_of(trace.schema(), model_, options, schedule_, result_)),
        layout_(tables_.state().layout),
        settings_(
            run_settings(trace, options, model_, result_, layout_.options.optimizer.learning_rate)),
        dense_({trace.schema().dense_features, layout_.features(), layout_.table_of(0).dim,
                options.bottom, options.top},
               layout_.options.optimizer, options.stream.threads, ranks),
        postprocs_(postproc_chain(options.postprocs, postproc_schema(trace.schema(), model_),
                                  /*ranks=*/1, *stream_, options.stream.seed)),
        batches_(read_examples(trace, options, model_, result_,
                               {0, held_out(trace, options.holdout).first},
                               {ranks.rank(), ranks.ranks()})) {
    if (batches_.steps() == 0)
      throw Error("stop_together", "leaves no sample, since there are more ranks", "leave it out");
    review_tables();
    if (!options.checkpoint.empty() && ranks.rank() == 0)
      start_checkpoint();  // A bad path is refused before the work.
    if (!options.predictions.empty() && ranks.rank() == 0)
      predictions_file_.emplace(options.predictions, Predictions::csv_kind(), options.overwrite);
    if (!options.resume.empty()) resume();
    require_all_alike();
    stream_->synchronize();
  }

  TrainResult run() && {
    run_steps();
    count_traffic();
    if (options_.holdout) score_holdout();
    sum_up();
    return std::move(result_);
  }

 private:
  void run_steps() {
    const std::int64_t steps =
        std::min(options_.steps.value_or(std::numeric_limits<std::int64_t>::max()),
                 options_.epochs * batches_.steps());
    result_.first_step = step();
    if (!options_.resume.empty() && step() >= steps)
      result_.notes.push_back(
          fmt::format("the checkpoint has done {} already; raise `epochs` or `steps` to go on",
                      pluralize(step(), "step")));
    const auto in_every_step = [](const Entry& entry) { return entry.when == Entry::When::always; };
    if (options_.start_batch && std::ranges::all_of(schedule_.step, in_every_step))
      result_.notes.emplace_back(
          "`start_batch` has no effect: all steps of the schedule are alike");
    TrainPipeline pipeline(stream_->backend(), pipeline_options());
    do {
      pause_at_ = next_pause(steps);
      run_until_pause(pipeline, std::max(steps, pause_at_));
      if (SampleBatch none; batches_.state().step == batches_.steps()) batches_.next(none);
      if (!options_.checkpoint.empty()) save();
    } while (step() < steps);
    if (step() > std::max(steps, result_.first_step))
      result_.notes.push_back(fmt::format(
          "training went on to step {}, to end a period of gradient accumulation", step()));

    result_.notes.insert(result_.notes.end(), pipeline.notes().begin(), pipeline.notes().end());
    if (options_.timeline_steps > 0)
      result_.timelines = gather_timelines(pipeline.timeline(), ranks_);
  }

  void score_holdout() {
    batches_.resume(batches_.state());  // This stops the workers, which would go on reading.
    TrainOptions in_order = options_;
    in_order.shuffle = false;
    in_order.uneven_end = UnevenEnd::go_on;
    Batches batches =
        read_examples(trace_, in_order, model_, result_, held_out(trace_, options_.holdout),
                      {ranks_.rank(), ranks_.ranks()});
    Predictions predictions;
    TrainPipeline pipeline(stream_->backend(),
                           {.schedule = "eval",
                            .read = [&](SampleBatch& batch) { return batches.next(batch); },
                            .postprocs = postprocs_,
                            .lookups = {{&tables_, output_of(postprocs_)}},
                            .stages = dense_.stages(predictions),
                            .stream = options_.stream});
    while (pipeline.progress()) interruption_point();
    predictions.gather(ranks_);
    if (const auto note = why_no_auc(result_.holdout.emplace(predictions.quality())))
      result_.notes.push_back(*note);
    if (predictions_file_) predictions_file_->commit(predictions.csv());
  }

  /// The steps that have been read.
  std::int64_t step() const {
    return batches_.state().epoch * batches_.steps() + batches_.state().step;
  }

  /// The step at which the pipeline next drains, so that the reader, the tables and the dense model
  /// are at one step. Only an epoch's end may cut a period of gradient accumulation short, so a
  /// checkpoint has no gradients to keep, and changes no result.
  std::int64_t next_pause(std::int64_t steps) const {
    const auto next_multiple = [&](std::int64_t of) {
      return of == 0 ? steps : (step() / of + 1) * of;
    };
    const std::int64_t wanted =
        std::clamp(next_multiple(options_.checkpoint_every), step(), std::max(steps, step()));
    return std::min(step() + schedule_.in_whole_periods(wanted - step()),
                    next_multiple(batches_.steps()));
  }

  void review_tables() {
    std::int64_t trained_apart = 0;
    for (int t = 0; t < std::ssize(layout_.shards); ++t) {
      const TableOptions& table = layout_.options.tables[t];
      if (layout_.trains_slices_apart(t)) ++trained_apart;
      if (table.spec.module != Module::dense && std::ranges::count(options_.postprocs, "clamp") > 0)
        throw Error("postproc",
                    fmt::format("clamp would move the raw ids of {} onto a few rows",
                                in_quotes(table.spec.name)),
                    "it is for dense tables");
      if (table.eviction.max_rows > 0 && layout_.shards[t].back().first_row > 0)
        result_.notes.push_back(fmt::format(
            "each shard of {} keeps max_rows of its own, so the result depends on the ranks",
            in_quotes(table.spec.name)));
      if (table.spec.module != Module::dense && !layout_.plan.tables[t].row_sizes.empty())
        result_.notes.push_back(
            fmt::format("{} has raw ids, so the ranks that its row_sizes give any rows share its "
                        "buckets evenly",
                        in_quotes(table.spec.name)));
    }
    if (trained_apart > 0)
      result_.notes.push_back(fmt::format(
          "in {} split by columns, {} takes each slice for a row, as in TorchRec, so the result "
          "depends on the slices",
          pluralize(trained_apart, "table"), name_of(layout_.options.optimizer.type)));
  }

  /// Ranks on different hosts may have been given different files.
  void require_all_alike() {
    RunSettings settings = settings_;
    settings["schedule"] = schedule_text(options_.schedule);
    settings["--accumulate"] = std::to_string(schedule_.accumulate);
    ShortDigest start;
    start.add(dense_.parameters());
    settings["start, or checkpoint to resume,"] = fmt::format("{} {}", step(), start.text());
    settings["length, or interval between checkpoints,"] =
        fmt::format("{} {} {} {}", options_.epochs, options_.steps.value_or(-1),
                    options_.checkpoint_every, options_.checkpoint.empty());
    require_alike(ranks_, settings);
  }

  void resume() {
    const Checkpoint checkpoint(options_.resume);
    const auto& training = checkpoint.file().training();
    if (!training)
      throw Error(options_.resume.string(), "has tables, but no dense model or reader",
                  "give one that `embsim train` wrote");
    RunSettings saved = training->state;
    compare_settings(settings_, saved, options_.resume.string(), trace_, result_.notes);
    std::int64_t done = -1;
    std::from_chars(saved["steps"].data(), saved["steps"].data() + saved["steps"].size(), done);
    if (!schedule_.evaluates()) batches_.resume({done / batches_.steps(), done % batches_.steps()});
    tables_.load(*stream_, checkpoint);
    dense_.load(training->values);
  }

  /// Another run's checkpoint holds work that this one would not bring back.
  CheckpointWriter start_checkpoint() const {
    const auto is_of_this_run = [&](const std::filesystem::path& path) {
      std::error_code is_absent;
      return has_saved_ || std::filesystem::equivalent(path, options_.resume, is_absent);
    };
    if (!options_.overwrite)
      require_replaceable(options_.checkpoint,
                          {"the checkpoint that this run resumes", is_of_this_run});
    return CheckpointWriter(options_.checkpoint, options_.overwrite);
  }

  void save() {
    if (!std::ranges::all_of(dense_.parameters(), [](float value) { return std::isfinite(value); }))
      throw Error(fmt::format("step {}", step()),
                  "training has diverged, so the last checkpoint is kept", "lower `learning_rate`");
    if (ranks_.rank() != 0) return tables_.save(*stream_, nullptr);
    CheckpointWriter checkpoint = start_checkpoint();
    tables_.save(*stream_, &checkpoint);
    checkpoint::Training training{settings_, dense_.values()};
    training.state["steps"] = std::to_string(step());
    add_schema(postproc_schema(trace_.schema(), model_), training.state);
    checkpoint.file().save(training);
    checkpoint.finish();
    has_saved_ = true;
  }

  TrainPipelineOptions pipeline_options() {
    const std::int64_t start_batch = options_.start_batch.value_or(schedule_.start_batch);
    return {
        .schedule = options_.schedule,
        .pipeline_postproc = options_.pipeline_postproc,
        .start_batch = start_batch - std::clamp<std::int64_t>(start_batch, 0, step()),
        .accumulate = options_.accumulate,
        .read = [this](SampleBatch& batch) { return step() < pause_at_ && batches_.next(batch); },
        .postprocs = postprocs_,
        .lookups = {{&tables_, output_of(postprocs_)}},
        .stages = dense_.stages(schedule_.evaluates()),
        .stream = options_.stream,
        .timeline_batches = options_.timeline_steps};
  }

  void run_until_pause(TrainPipeline& pipeline, std::int64_t steps) {
    const auto start = Clock::now();
    const auto seconds = [&] {
      return result_.seconds + std::chrono::duration<double>(Clock::now() - start).count();
    };
    while (const auto batch = pipeline.progress()) {
      interruption_point();
      if (options_.progress && dense_.samples > 0)
        options_.progress({result_.first_step + *batch + 1, steps, dense_.last_loss,
                           static_cast<double>(dense_.samples) / seconds()});
    }
    dense_.reduce_losses();
    result_.seconds = seconds();
  }

  void sum_up() {
    result_.samples = dense_.samples;
    result_.loss = dense_.losses;
    result_.dense_parameters = dense_.parameters().size();
    ShortDigest digest;
    digest.add(tables_.weights_digest(*stream_));
    digest.add(dense_.parameters());
    result_.weights_digest = digest.text();
    for (std::size_t t = 0; t < model_.size(); ++t) {
      const ShardedTable& table = layout_.plan.tables[t];
      result_.tables.push_back(
          {table.spec, table.sharding, table.ranks, model_[t].is_modulo(), model_[t].kv_slots});
      if (table.spec.placement == Placement::cached)
        result_.tables.back().load_factor =
            table.load_factor.value_or(ShardingPlan::kDefaultLoadFactor);
    }
    for (int rank = 0; rank < result_.ranks; ++rank) {
      for (const auto* group : layout_.groups_of(rank))
        result_.cache_rows += layout_.cache_rows_of(*group);
    }
    result_.optimizer = layout_.options.optimizer.type;
    result_.learning_rate = layout_.options.optimizer.learning_rate;
  }

  void count_traffic() {
    result_.tiers = tables_.tiers();
    const std::vector<TierCounts>& tiers = result_.tiers;
    if (!tiers.empty() && tiers.back().tier == Tier::ssd && tiers.back().rows_written == 0)
      result_.notes.emplace_back(
          "no row has reached the SSD, since the tiers above it held them all; the cache's size is "
          "`load_factor`");
    CollectiveBytes& bytes = result_.collective_bytes = tables_.collective_bytes();
    bytes.all_reduce += sum_over(ranks_, dense_.reduced_bytes);
    for (double* total : {&bytes.exchange_sizes, &bytes.exchange_ids, &bytes.exchange_output,
                          &bytes.exchange_gradients, &bytes.all_reduce})
      *total /= static_cast<double>(std::max<std::size_t>(1, dense_.losses.size()));
  }

  TraceReader& trace_;
  const TrainOptions& options_;
  Communicator& ranks_;
  TrainResult result_;
  Schedule schedule_;
  std::unique_ptr<Stream> stream_;
  std::vector<ModelTable> model_;
  ShardedEmbedding tables_;
  const ShardLayout& layout_;
  RunSettings settings_;
  DenseStages dense_;
  std::vector<Postproc> postprocs_;
  Batches batches_;
  std::optional<PendingFile> predictions_file_;
  std::int64_t pause_at_ = 0;
  bool has_saved_ = false;
};

}  // namespace

TrainResult train_tables(TraceReader& trace, const TrainOptions& options,
                         std::vector<ModelTable> tables, Communicator& ranks) {
  return Trainer(trace, options, std::move(tables), ranks).run();
}

TrainResult train(TraceReader& trace, const TrainOptions& options, Communicator& ranks) {
  require_bounds(options);
  std::vector<std::string> notes;
  TrainResult result =
      train_tables(trace, options, model_tables(trace.schema(), options, notes), ranks);
  result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
  return result;
}

}  // namespace embsim
