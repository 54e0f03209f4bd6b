#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/checkpoint.h"
#include "embsim/communicator.h"
#include "embsim/fields.h"
#include "embsim/quality.h"
#include "embsim/row_format.h"
#include "embsim/trace.h"

namespace embsim {

struct InferOptions {
  std::optional<RowFormat> format = RowFormat();  ///< If empty, rows stay as they were saved.
  int shards = 1;
  std::int64_t first_batch = 0;
  std::optional<std::int64_t> batches{};  ///< How many to serve; by default all the rest.
  std::string backend = "simd";
  StreamOptions stream{};
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};

  /// Serves the samples that `train` keeps back under the same share, in place of a run of batches.
  std::optional<double> holdout{};
  bool tables_only = false;  ///< Leaves out the checkpoint's postprocs and dense model.
};
Fields fields_of(InferOptions& options);

/// Errors are those of the pooled output, against the same lookup in the saved rows, summed in
/// fp32.
struct ServedCounts {
  std::int64_t lookups = 0;
  std::int64_t unseen = 0;  ///< Lookups of ids that have no row of their own.
  double max_error = 0;
  double relative_error = 0;  ///< The norm of all errors, over the norm of all outputs.
  std::int64_t bytes = 0;
  std::int64_t saved_bytes = 0;  ///< The rows' size before they were quantised.
  double seconds = 0;            ///< The time in routing, remapping, lookup and pooling.

  double unseen_rate() const;
  double lookups_per_second() const;
};
Fields fields_of(const ServedCounts& counts);

struct ServedTable : ServedCounts {
  std::string name;
  Module module = Module::dense;
  std::string unseen_returns{};  ///< What an unseen id reads, in words.
};

struct InferResult : ServedCounts {
  std::string backend;
  std::optional<RowFormat> format{};
  int shards = 1;
  std::int64_t first_batch = 0;
  std::int64_t batches = 0;
  std::int64_t samples = 0;
  std::string output_digest{};  ///< A checksum of all outputs, by batch and then by table.
  std::vector<ServedTable> tables{};
  std::vector<std::string> warnings{};
  /// The whole model's quality with the rows as they are served, if the checkpoint has a model.
  std::optional<Quality> quality{};
  /// The quality with the saved rows, in which a dense or key-value table's unseen ids read zeros.
  std::optional<Quality> saved_quality{};
};
Fields fields_of(const InferResult& result);

/// Serves a trace from a checkpoint's tables of the same names, through a `QuantizedCollection`.
/// If `train` wrote the checkpoint, its postprocs and dense model run too.
/// Several ranks each hold one of the shards. Rank 0 then gives the batches, and has the result.
InferResult infer(const Checkpoint& checkpoint, TraceReader& trace,
                  const InferOptions& options = {}, Communicator& ranks = one_rank());

}  // namespace embsim
