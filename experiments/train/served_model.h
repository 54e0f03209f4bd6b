#pragma once

#include <memory>
#include <string>
#include <vector>

#include "embsim/checkpoint.h"
#include "experiments/train/predictions.h"
#include "experiments/train/setup.h"
#include "runtime/dlrm/dlrm.h"
#include "runtime/pipeline/postproc_graph.h"

namespace embsim {

/// All of a trained model but its tables: the reading, the postprocs and the dense model.
class ServedModel {
 public:
  /// Gives the checkpoint's model, if it has one that can score the trace. Warns of one that
  /// cannot.
  static std::unique_ptr<ServedModel> open(const Checkpoint& checkpoint, const TraceSchema& schema,
                                           Stream& stream, int threads,
                                           std::vector<std::string>& warnings);
  ServedModel(SavedModel saved, Stream& stream, int threads);

  bool has_postprocs() const { return !postprocs_.empty(); }
  /// Reads some samples as training read them, but in the trace's order.
  Batches read(TraceReader& trace, const SampleRange& range) const;
  /// The ids that the tables look up for a batch.
  JaggedBatch postprocess(Stream& stream, std::int64_t number, const SampleBatch& batch);
  /// Adds the batch to `predictions`. `pooled` has each table's output, as [samples, its features,
  /// dim], or nothing for a table that no feature reads.
  void predict(const SampleBatch& batch, const std::vector<std::vector<float>>& pooled,
               Predictions& predictions);

 private:
  SavedModel saved_;
  std::vector<Postproc> postprocs_;
  PostprocGraph graph_;
  PostprocGraph::Results ids_;
  Dlrm dense_;
};

}  // namespace embsim
