#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embsim/batch.h"
#include "embsim/error.h"
#include "embsim/fields.h"
#include "embsim/table.h"

namespace embsim {

struct FeatureSpec {
  std::string name;
  int table = 0;

  bool operator==(const FeatureSpec&) const = default;
};
Fields fields_of(FeatureSpec& feature);

/// What every batch of a trace holds.
struct TraceSchema {
  std::vector<TableSpec> tables{};
  std::vector<FeatureSpec> features{};
  int vbe_ranks = 0;  ///< With variable batch sizes, the number of ranks; otherwise 0.
  bool has_weights = false;
  bool has_timestamps = false;
  bool has_labels = false;
  int dense_features = 0;

  std::vector<int> feature_table_map() const;
  bool operator==(const TraceSchema&) const = default;
};
Fields fields_of(TraceSchema& schema);

struct TraceBatch {
  std::int64_t samples = 0;
  JaggedBatch sparse{};
  std::vector<std::int64_t> timestamps{};  ///< Each sample's time, if the schema has times.
  std::vector<float> labels{};             ///< Each sample's label, if the schema has labels.
  std::vector<float> dense{};              ///< The dense values, as [samples, dense_features].

  bool operator==(const TraceBatch&) const = default;
};

/// Samples that the reading service has put together.
struct SampleBatch : TraceBatch {
  std::vector<std::int64_t> numbers{};  ///< Each sample's number in the trace.
  /// The samples' positions among those of all ranks, counted through all epochs.
  SampleNumbers positions{};
  std::int64_t global_samples = 0;  ///< The samples of this step on all ranks together.
};

/// Reads a trace a batch at a time, in any order. Every batch is checked as it is read.
class TraceReader {
 public:
  /// Opens a trace, or the whole batches of a recording that has not been closed.
  explicit TraceReader(const std::filesystem::path& path);
  TraceReader(TraceReader&& other) noexcept;
  TraceReader& operator=(TraceReader&& other) noexcept;
  ~TraceReader();

  const TraceSchema& schema() const;
  /// What was left out of a recording, such as a last batch that only some ranks have.
  const std::vector<std::string>& warnings() const;
  std::int64_t batches() const;
  std::int64_t samples() const;
  /// The number of ids in all batches, pruned ones included.
  std::int64_t lookups() const;

  /// Fills `batch`, reusing its memory. The batch's indices are rows, or `kPruned`.
  void read(std::int64_t index, TraceBatch& batch);
  /// Fills `batch` with the raw ids that were written, in place of rows.
  void read_raw(std::int64_t index, TraceBatch& batch);
  /// Fills `batch` with raw ids for the tables that `raw` marks, and rows for the others.
  void read(std::int64_t index, TraceBatch& batch, const std::vector<bool>& raw);

  /// Where each batch starts among the samples, and then their number.
  std::vector<std::int64_t> sample_starts();
  /// A short name for the trace's contents, which does not depend on the file's version.
  std::string digest();
  /// The digest that checkpoints of release 0.1 hold, which is blind to the order within a batch.
  std::string digest_v1();

 private:
  class File;
  std::unique_ptr<File> file_;
};

/// Writes a trace a batch at a time. Nothing appears under `path` until `finish` succeeds.
class TraceWriter {
 public:
  /// An identity or dense table may leave `rows` at 0, to have it inferred from the ids.
  /// Without `overwrite`, no file is replaced but a trace that embsim wrote.
  TraceWriter(const std::filesystem::path& path, TraceSchema schema, bool overwrite = false);
  TraceWriter(TraceWriter&& other) noexcept;
  TraceWriter& operator=(TraceWriter&& other) noexcept;
  ~TraceWriter();

  /// Stores a batch of raw ids. In an identity or checked table, -1 is a pruned id. A batch that is
  /// refused leaves the writer as it was, but a writer that has failed to write takes nothing more.
  void append(const TraceBatch& batch);
  /// Stores a batch as `append` does, but returns a refusal. Only a failure to write is thrown.
  std::optional<Error> try_append(const TraceBatch& batch);
  void finish();

 private:
  class File;
  std::unique_ptr<File> take_file();

  std::unique_ptr<File> file_;
};

}  // namespace embsim
