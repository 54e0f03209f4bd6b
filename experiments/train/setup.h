#pragma once

#include <algorithm>
#include <map>

#include "embsim/sharded_embedding.h"
#include "embsim/train.h"

// What a training run is set up from.

namespace embsim {

/// One of a model's tables, and the ids that it is given.
struct ModelTable : TableOptions {
  bool is_modulo() const {
    return takes_raw_ids && spec.module == Module::dense && spec.ids == IdMode::modulo;
  }

  bool takes_raw_ids = false;  ///< Otherwise the table takes the trace's rows.
  /// The rows that all shards of a `kv` table may keep together, or 0 for any number.
  std::int64_t kv_slots = 0;
};

/// The trace's tables, as the options and then the model's file change them.
std::vector<ModelTable> model_tables(const TraceSchema& schema, const TrainOptions& options,
                                     std::vector<std::string>& notes);

/// Trains as `train` does, but with these tables in place of those that the options describe.
TrainResult train_tables(TraceReader& trace, const TrainOptions& options,
                         std::vector<ModelTable> tables, Communicator& ranks);

/// The learning rate for tables of this width, if the options give none.
float default_learning_rate(OptimizerType optimizer, int dim);

/// The schema in which a model's postprocs work: a dense table has the model's rows.
TraceSchema postproc_schema(TraceSchema schema, const std::vector<ModelTable>& tables);

/// The size of the trace's first batch, and at least 1.
inline std::int64_t usual_batch_size(TraceReader& trace) {
  return std::max<std::int64_t>(1, trace.sample_starts()[1]);
}

/// A run of consecutive samples of a trace.
struct SampleRange {
  std::int64_t first, count;
};

/// The samples at the trace's end that a holdout of this share keeps back.
SampleRange held_out(const TraceReader& trace, std::optional<double> share);

/// This rank's batches as the model takes them: with labels, and with dense features on a
/// logarithmic scale.
Batches read_examples(TraceReader& trace, const TrainOptions& options,
                      const std::vector<ModelTable>& tables, const TrainResult& setting,
                      const SampleRange& range, const Part& part);

/// What a run shares with its other ranks, and with the run that it resumes. The names are those of
/// error messages, and the keys in a checkpoint, so they cannot change.
using RunSettings = std::map<std::string, std::string>;

RunSettings run_settings(TraceReader& trace, const TrainOptions& options,
                         const std::vector<ModelTable>& tables, const TrainResult& setting,
                         float learning_rate);

/// Adds to a checkpoint's settings what `SavedModel` needs to know of the `postproc_schema`.
void add_schema(const TraceSchema& schema, RunSettings& settings);

/// A model as a checkpoint of `train` describes it, for the trace that it is to serve.
struct SavedModel {
  TrainOptions options;  ///< The MLPs' widths, the postprocs, the seed and the rules for labels.
  std::vector<ModelTable> tables;
  TraceSchema postproc_schema;
};

/// Reads the model of a checkpoint that has the `saved` tables. Gives none if the trace has other
/// tables or features than the model takes.
std::optional<SavedModel> saved_model(RunSettings settings, const std::vector<TableSpec>& saved,
                                      const TraceSchema& schema);

/// Throws if a run's order of samples or its dense model would differ from those that the
/// checkpoint `saved`. Adds a note on each other change.
void compare_settings(const RunSettings& own, RunSettings saved, const std::string& checkpoint,
                      TraceReader& trace, std::vector<std::string>& notes);

}  // namespace embsim
