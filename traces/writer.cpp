#include <algorithm>

#include "core/files.h"
#include "core/id_numbering.h"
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
  IdNumbering rows;  ///< For a dense table.
};

TraceSchema checked(TraceSchema schema) {
  trace_format::require_schema(schema, /*may_infer_rows=*/true);
  return schema;
}

/// Then the file is half the size, and quicker to read.
bool ids_fit_int32(const TraceSchema& schema) {
  return std::all_of(schema.tables.begin(), schema.tables.end(), [](const TableSpec& table) {
    return table.ids == IdMode::dense ||
           (table.ids == IdMode::identity && table.rows > 0 && table.rows <= std::int64_t{1} << 31);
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
    const JaggedBatch& sparse = batch.sparse;
    std::uint64_t checksum = 0;
    try {
      trace_format::require_batch(schema_, batch);
      checksum = trace_format::checksum(batch);
      for (int f = 0; f < sparse.shape.features(); ++f) store_ids(sparse, f, checksum);
    } catch (const Error& error) {
      throw error.within(fmt::format("{}: batch {}", file_.name(), checksums_.size()));
    }
    offsets_.append(sparse.offsets);
    weights_.append(sparse.per_sample_weights);
    timestamps_.append(batch.timestamps);
    labels_.append(batch.labels);
    dense_.append(batch.dense);
    for (int f = 0; f < sparse.shape.features(); ++f) {
      for (int r = 0; r < schema_.vbe_ranks; ++r)
        batch_sizes_.append(sparse.shape.batch_size(f, r));
    }
    checksums_.append(static_cast<std::int64_t>(checksum));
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

  /// Checks a feature's ids and writes them. Those of a dense table become rows, in the checksum
  /// too.
  void store_ids(const JaggedBatch& sparse, int f, std::uint64_t& checksum) {
    const FeatureSpec& feature = schema_.features[f];
    const TableSpec& table = schema_.tables[feature.table];
    SeenIds& seen = seen_[feature.table];
    const View<const RawId> ids = sparse.indices_of(f);
    seen.largest = std::max(seen.largest, trace_format::largest_row(schema_, sparse, f));
    if (table.ids != IdMode::dense) return ids_.append(ids);

    keys_.resize(ids.size());
    seen.rows.number(ids, keys_.data());
    seen.largest = std::max(seen.rows.size() - 1, 0);
    if (table.rows > 0 && seen.largest >= table.rows) {
      throw Error("table " + in_quotes(table.name),
                  fmt::format("has more distinct ids than its {}", counted(table.rows, "row")),
                  "raise --rows, or pass --ids modulo to fold the ids into the table");
    }
    rows_.assign(keys_.begin(), keys_.end());
    for (std::int64_t i = 0; i < ids.size(); ++i)
      checksum += rows_[i] - static_cast<std::uint64_t>(ids[i]);
    ids_.append(rows_);
  }

  void finish_table(std::size_t t) {
    TableSpec& table = schema_.tables[t];
    if (table.rows == 0) {
      table.rows = seen_[t].largest + 1;
      table.rows_inferred = true;
    }
    if (table.ids != IdMode::dense) return;
    Integers array(file_, trace_format::raw_ids_array(t), {.checksummed = true});
    array.append(seen_[t].rows.ids());
    array.finish();
  }

  TraceSchema schema_;
  std::vector<SeenIds> seen_;
  std::vector<Key> keys_;
  std::vector<Row> rows_;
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
