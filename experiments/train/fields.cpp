// The fields of the options and the result of `train`.

#include <limits>

#include "embsim/train.h"
#include "experiments/shared_fields.h"

namespace embsim {
namespace {

/// The names of `Module`'s values, and then that of a dense table which folds raw ids.
constexpr auto kModules = std::to_array<std::string_view>({"dense", "kv", "mch", "hash", "modulo"});

}  // namespace

std::string_view TrainResult::Table::module_name() const {
  return is_modulo ? kModules.back() : name_of(spec.module);
}

Fields fields_of(TrainOptions::Tables& tables) {
  const auto set_module = [&](const Value& given) {
    const auto chosen = choose(given.text(), kModules, given.place());
    tables.modulo = kModules[chosen] == kModules.back();
    tables.module = tables.modulo ? Module::dense : static_cast<Module>(chosen);
  };
  return {
      Field::through("module", tables.module, set_module,
                     "the kind of every table; by default as in the trace")
          .among(kModules),
      Field("dim", tables.dim, "the tables' width; by default as in the trace").within(1, kMaxDim),
      Field("load_factor", tables.load_factor,
            "cache that share of each table's rows; by default there is no cache")
          .positive(),
      Field("slots", tables.slots,
            "each table's rows over all ranks: kv evicts to keep to them, and dense becomes modulo")
          .within(1, std::numeric_limits<int>::max()),
      {"store", tables.store,
       "for kv: where the rows are; by default resident, or dram below a cache"},
      Field("dram_rows", tables.dram_rows,
            "for kv: keep so many rows of each shard in DRAM, and the rest on an SSD; "
            "`store=rocksdb` is an SSD alone")
          .within(1)};
}

Fields fields_of(TrainOptions& options) {
  constexpr long double kMostSteps = 0x1p40L;
  const auto keep_order = [&](bool keeps) { options.shuffle = !keeps; };
  const auto set_end = [&](bool stops) {
    options.uneven_end = stops ? UnevenEnd::stop_together : UnevenEnd::go_on;
  };
  const Fields general{
      Field("epochs", options.epochs, "the passes over the trace").within(1, 1 << 20),
      Field("steps", options.steps, "stop once so many steps are done in all")
          .within(0, kMostSteps),
      Field("output", options.checkpoint, "save everything there after each epoch, and at the end")
          .output()
          .called("CHECKPOINT"),
      Field("checkpoint_every", options.checkpoint_every,
            "also save every so many steps; 0 is never")
          .within(0, kMostSteps),
      Field("resume", options.resume, "go on from this checkpoint").called("CHECKPOINT"),
      Field("holdout", options.holdout,
            "keep that share of the samples back, at the trace's end, and score the model on it")
          .positive(1)
          .called("SHARE"),
      Field("predictions", options.predictions,
            "write each held-out sample's label and prediction there, as CSV")
          .output(),
      backend_field(options.backend, "where the tables are trained")};
  const Fields model{
      Field("folder", options.folder, "where RocksDB works").called("DIR"),
      {"model", options.model, "TOML with each table's own module and options"},
      Field("bottom", options.bottom, "the widths of the bottom MLP's hidden layers")
          .called("WIDTH,..."),
      Field("top", options.top, "the widths of the top MLP's hidden layers").called("WIDTH,..."),
      {"optimizer", options.optimizer,
       "the tables' optimizer; by default the plan's, or exact_adagrad"},
      {"learning_rate", options.learning_rate,
       "the size of a step; by default 0.02, or less for tables wider than 32, except with "
       "exact_sgd"},
      {"label_threshold", options.label_threshold,
       "turn ratings into labels: 1 from this value up, and 0 below it"},
      {"teacher", options.teacher, "take labels from a seeded model, even if the trace has some"}};
  const Fields reading{
      Field("batch_size", options.batch_size,
            "the samples of all ranks in a step; by default as in the trace")
          .within(1, std::numeric_limits<int>::max()),
      Field::through("no_shuffle", !options.shuffle, keep_order, "keep the trace's order"),
      Field("shuffle_window", options.shuffle_window, "the samples that are shuffled in memory")
          .within(1, kMostSteps),
      Field::through("stop_together", options.uneven_end == UnevenEnd::stop_together, set_end,
                     "end an epoch when the first rank has no sample left"),
      Field("workers", options.workers, "the threads that read ahead").within(0, 256)};
  const Fields pipeline{Field("schedule", options.schedule, "a built-in schedule, or a TOML file")
                            .may_be_path()
                            .called("NAME"),
                        postprocs_field(options.postprocs),
                        Field("pipeline_postproc", options.pipeline_postproc,
                              "whether the postprocs run ahead; by default as in the schedule")
                            .called("on|off"),
                        {"start_batch", options.start_batch,
                         "the step from which semi-sync is stale; by default 900"},
                        accumulate_field(options.accumulate)};
  return general + in_group("Options for the model", fields_of(options.tables) + model) +
         in_group("Options for reading", reading) + in_group("Options for the pipeline", pipeline) +
         without(fields_of(options.sharding), {"ranks"});
}

Fields fields_of(const TrainResult& result) {
  const auto of_table = [](TrainResult::Table table, std::size_t /*number*/) {
    return only(fields_of(table.spec), {"name"}) +
           Fields{Field("module", std::string(table.module_name()), "the kind of table")
                      .among(kModules)} +
           only(fields_of(table.spec), {"rows", "dim", "placement"}) +
           Fields{{"sharding", table.sharding, "how it is split"},
                  {"ranks", table.ranks, "the rank of each shard"}};
  };
  return {
      {"schedule", result.schedule, "the pipeline's schedule"},
      {"ranks", result.ranks, "the ranks that trained"},
      {"batch_size", result.batch_size, "the samples of all ranks in a step"},
      {"labels", std::string(result.teacher ? "teacher" : "trace"), "where the labels came from"},
      {"first_step", result.first_step, "the steps that were done before a resume"},
      {"samples", result.samples, "the samples of this run"},
      {"seconds", result.seconds, "its time, without the start and the checkpoints"},
      {"samples_per_second", result.samples_per_second(), "the rate in that time"},
      {"weights_digest", result.weights_digest, "a checksum of all weights at the end"},
      {"holdout", result.holdout, "the final model's quality on the samples that were kept back"},
      {"dense_parameters", result.dense_parameters, "the size of the dense model"},
      {"collective_bytes", result.collective_bytes, "the bytes between ranks in a mean step"},
      {"cache_rows", result.cache_rows, "the rows of all ranks' caches in HBM"},
      {"tiers", result.tiers, "the counts of the kv tables' caches, and of the tiers below them"},
      Field::each("tables", result.tables, of_table, "the tables as they were trained"),
      notes_field(result.notes),
      {"loss", result.loss, "the mean loss of each step of this run"}};
}

}  // namespace embsim
