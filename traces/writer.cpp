#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "core/files.h"
#include "core/text.h"
#include "embsim/trace.h"
#include "traces/format.h"
#include "traces/hdf5_file.h"

namespace embsim {
namespace {

using Integers = hdf5::ArrayWriter<std::int64_t>;
using Floats = hdf5::ArrayWriter<float>;

/// What a table's ids have shown so far.
struct SeenIds {
  Row largest = 0;
  absl::flat_hash_map<RawId, Row> row_of;  ///< For a dense table.
};

TraceSchema checked(TraceSchema schema) {
  trace_format::require_schema(schema, /*may_infer_rows=*/true);
  return schema;
}

/// Then the file is half the size, and quicker to read.
bool ids_fit_int32(const TraceSchema& schema) {
  return std::all_of(schema.tables.begin(), schema.tables.end(), [](const TableSpec& table) {
    return table.ids != IdMode::modulo && table.rows > 0 && table.rows <= std::int64_t{1} << 31;
  });
}

}  // namespace

class TraceWriter::File {
 public:
  File(const std::filesystem::path& path, TraceSchema schema)
      : schema_(checked(std::move(schema))),
        seen_(schema_.tables.size()),
        pending_(path),
        file_(hdf5::File::create(pending_.scratch_path(), path.string())) {
    mark_batch_start();
  }

  void append(const TraceBatch& batch) {
    try {
      trace_format::require_batch(schema_, batch);
      stored_ = batch;
      for (int f = 0; f < batch.sparse.shape.features(); ++f) store_ids(f);
    } catch (const Error& error) {
      throw error.within(formatted("{}: batch {}", file_.name(), checksums_.size()));
    }
    const JaggedBatch& sparse = stored_.sparse;
    ids_.append(sparse.indices);
    offsets_.append(sparse.offsets);
    weights_.append(sparse.per_sample_weights);
    timestamps_.append(batch.timestamps);
    labels_.append(batch.labels);
    dense_.append(batch.dense);
    for (int f = 0; f < sparse.shape.features(); ++f) {
      for (int r = 0; r < schema_.vbe_ranks; ++r)
        batch_sizes_.append(sparse.shape.batch_size(f, r));
    }
    checksums_.append(trace_format::checksum(stored_));
    samples_ += batch.samples;
    mark_batch_start();
  }

  void finish() {
    for (Integers* array :
         {&sample_starts_, &offset_starts_, &id_starts_, &checksums_, &offsets_, &ids_}) {
      array->finish();
    }
    if (schema_.vbe_ranks > 0) batch_sizes_.finish();
    if (schema_.has_weights) weights_.finish();
    if (schema_.has_timestamps) timestamps_.finish();
    if (schema_.has_labels) labels_.finish();
    if (schema_.dense_features > 0) dense_.finish();
    for (std::size_t t = 0; t < schema_.tables.size(); ++t) finish_table(t);

    file_.set("format", trace_format::kName);
    file_.set("version", trace_format::kVersion);
    file_.set("schema", trace_format::schema_to_json(schema_));
    file_.finish();
    pending_.commit();
  }

 private:
  void mark_batch_start() {
    sample_starts_.append(samples_);
    offset_starts_.append(offsets_.size());
    id_starts_.append(ids_.size());
  }

  /// Checks a feature's ids, and replaces those of a dense table by their rows.
  void store_ids(int f) {
    const FeatureSpec& feature = schema_.features[f];
    const TableSpec& table = schema_.tables[feature.table];
    if (table.ids == IdMode::modulo) return;
    SeenIds& seen = seen_[feature.table];
    const std::int64_t limit = table.rows == 0 ? trace_format::kMaxRows : table.rows;
    JaggedBatch& sparse = stored_.sparse;
    for (std::int64_t i = sparse.first_index(f); i < sparse.first_index(f + 1); ++i) {
      std::int64_t& id = sparse.indices[i];
      if (table.ids == IdMode::dense) {
        id = seen.row_of.try_emplace(id, std::ssize(seen.row_of)).first->second;
        if (id >= limit) {
          throw Error("table " + in_quotes(table.name),
                      formatted("has more distinct ids than its {}", counted(limit, "row")),
                      "raise --rows, or pass --ids modulo to fold the ids into the table");
        }
      }
      if (id < kPruned || id >= limit) throw trace_format::id_beyond_table(feature, table, i, id);
      seen.largest = std::max(seen.largest, id);
    }
  }

  void finish_table(std::size_t t) {
    TableSpec& table = schema_.tables[t];
    if (table.rows == 0) {
      table.rows = seen_[t].largest + 1;
      table.rows_inferred = true;
    }
    if (table.ids != IdMode::dense) return;
    std::vector<RawId> raw_ids(seen_[t].row_of.size());
    for (const auto& [id, row] : seen_[t].row_of) raw_ids[row] = id;
    Integers array(file_, trace_format::raw_ids_array(t), {.checksummed = true});
    array.append(raw_ids);
    array.finish();
  }

  TraceSchema schema_;
  std::vector<SeenIds> seen_;
  TraceBatch stored_;
  std::int64_t samples_ = 0;

  PendingFile pending_;
  hdf5::File file_;
  Integers sample_starts_{file_, "sample_starts"};
  Integers offset_starts_{file_, "offset_starts"};
  Integers id_starts_{file_, "id_starts"};
  Integers checksums_{file_, "checksums"};
  Integers batch_sizes_{file_, "batch_sizes"};
  Integers offsets_{file_, "offsets", {.narrow = true}};
  Integers ids_{file_, "ids", {.narrow = ids_fit_int32(schema_)}};
  Integers timestamps_{file_, "timestamps"};
  Floats weights_{file_, "weights"};
  Floats labels_{file_, "labels"};
  Floats dense_{file_, "dense"};
};

TraceWriter::TraceWriter(const std::filesystem::path& path, TraceSchema schema)
    : file_(std::make_unique<File>(path, std::move(schema))) {}
TraceWriter::TraceWriter(TraceWriter&&) noexcept = default;
TraceWriter& TraceWriter::operator=(TraceWriter&&) noexcept = default;
TraceWriter::~TraceWriter() = default;

void TraceWriter::append(const TraceBatch& batch) {
  std::unique_ptr<File> file = take_file();
  file->append(batch);
  file_ = std::move(file);
}

void TraceWriter::finish() { take_file()->finish(); }

/// The caller holds the file while it works, so that a failure discards it.
std::unique_ptr<TraceWriter::File> TraceWriter::take_file() {
  if (!file_) throw Error("trace writer", "has finished or failed", "start a new one");
  return std::move(file_);
}

}  // namespace embsim
