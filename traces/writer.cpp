#include <algorithm>
#include <map>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/id_numbering.h"
#include "embsim/trace.h"
#include "traces/format.h"
#include "traces/hdf5_file.h"

namespace embsim {
namespace {

using Array = hdf5::MatrixWriter;

/// What a table's ids have shown so far.
struct SeenIds {
  Row largest = 0;
  IdNumbering rows;  ///< The row of each id, if the table is dense.
};

TraceSchema checked(TraceSchema schema) {
  trace_format::require_schema(schema, /*may_infer_rows=*/true);
  return schema;
}

/// Gives int32 if all stored ids are known to fit, which halves the file and speeds up reading.
DType type_of_ids(const TraceSchema& schema) {
  const auto is_narrow = [](const TableSpec& table) {
    return table.ids == IdMode::dense ||
           (table.ids == IdMode::identity && table.rows > 0 && table.rows <= std::int64_t{1} << 31);
  };
  return std::ranges::all_of(schema.tables, is_narrow) ? DType::int32 : DType::int64;
}

}  // namespace

class TraceWriter::File {
 public:
  File(const std::filesystem::path& path, TraceSchema schema, bool overwrite)
      : schema_(checked(std::move(schema))),
        seen_(schema_.tables.size()),
        pending_(path, trace_format::output_kind(), overwrite),
        file_(hdf5::File::create(pending_.scratch_path(), path.string())) {
    mark_batch_start();
  }

  /// Stores the batch, or else says why it cannot be stored.
  std::optional<Error> try_append(const TraceBatch& batch) {
    const JaggedBatch& sparse = batch.sparse;
    try {
      trace_format::require_batch(schema_, batch);
      require_room(sparse);
    } catch (const Error& error) {
      return error;
    }
    const View<const std::int64_t> ids = stored_ids(sparse);
    ids_.append_integers(ids);
    offsets_.append_integers(sparse.offsets);
    weights_.append_floats(sparse.per_sample_weights);
    timestamps_.append_integers(batch.timestamps);
    labels_.append_floats(batch.labels);
    dense_.append_floats(batch.dense);
    batch_sizes_.append_integers(trace_format::batch_sizes(sparse.shape));
    append_one(checksums_, trace_format::checksum(batch, ids));
    samples_ += batch.samples;
    mark_batch_start();
    return std::nullopt;
  }

  std::string next_place() const {
    return fmt::format("{}: batch {}", file_.name(), checksums_.rows());
  }

  void finish() {
    for (Array* array :
         {&sample_starts_, &offset_starts_, &id_starts_, &checksums_, &offsets_, &ids_})
      array->finish();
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
  static void append_one(Array& array, std::int64_t value) { array.append_integers({&value, 1}); }

  void mark_batch_start() {
    append_one(sample_starts_, samples_);
    append_one(offset_starts_, offsets_.rows());
    append_one(id_starts_, ids_.rows());
  }

  /// Throws if the batch has more new ids than a dense table has free rows.
  void require_room(const JaggedBatch& sparse) const {
    std::map<int, IdNumbering> newcomers;
    for (int f = 0; f < sparse.shape.features(); ++f) {
      const int t = schema_.features[f].table;
      const TableSpec& table = schema_.tables[t];
      const IdNumbering& known = seen_[t].rows;
      if (table.ids != IdMode::dense || table.rows == 0 ||
          known.size() + std::ssize(sparse.indices) <= table.rows)
        continue;
      std::vector<RawId> ids;
      std::ranges::copy_if(sparse.indices_of(f), std::back_inserter(ids),
                           [&](RawId id) { return known.find(id) < 0; });
      newcomers[t].number(ids, std::vector<IdOrdinal>(ids.size()).data());
      if (known.size() + newcomers[t].size() <= table.rows) continue;
      throw Error("table " + in_quotes(table.name),
                  fmt::format("has more distinct ids than its {}", pluralize(table.rows, "row")),
                  "raise `rows`, or pass `ids=modulo` to fold the ids into the table");
    }
  }

  /// The batch's indices, with rows in place of the ids of dense tables. Updates `seen_`.
  View<const std::int64_t> stored_ids(const JaggedBatch& sparse) {
    const bool has_dense = std::ranges::count(schema_.tables, IdMode::dense, &TableSpec::ids) > 0;
    rows_.clear();
    for (int f = 0; f < sparse.shape.features(); ++f) {
      const TableSpec& table = schema_.tables[schema_.features[f].table];
      SeenIds& seen = seen_[schema_.features[f].table];
      const ConstRawIdView ids = sparse.indices_of(f);
      if (table.ids == IdMode::dense) {
        keys_.resize(ids.size());
        seen.rows.number(ids, keys_.data());
        seen.largest = std::max(seen.rows.size() - 1, 0);
        rows_.insert(rows_.end(), keys_.begin(), keys_.end());
        continue;
      }
      if (table.rows == 0 && !ids.empty())
        seen.largest = std::max(seen.largest, std::ranges::max(ids));
      if (has_dense) rows_.insert(rows_.end(), ids.begin(), ids.end());
    }
    return has_dense ? rows_ : sparse.indices;
  }

  void finish_table(std::size_t t) {
    TableSpec& table = schema_.tables[t];
    if (table.rows == 0) {
      table.rows = seen_[t].largest + 1;
      table.rows_inferred = true;
    }
    if (table.ids != IdMode::dense) return;
    Array array(file_, trace_format::raw_ids_array(t), {DType::int64}, /*checksummed=*/true);
    array.append_integers(seen_[t].rows.ids());
    array.finish();
  }

  TraceSchema schema_;
  std::vector<SeenIds> seen_;
  std::vector<IdOrdinal> keys_;
  std::vector<Row> rows_;
  std::int64_t samples_ = 0;

  PendingFile pending_;
  hdf5::File file_;
  Array sample_starts_{file_, "sample_starts", {DType::int64}};
  Array offset_starts_{file_, "offset_starts", {DType::int64}};
  Array id_starts_{file_, "id_starts", {DType::int64}};
  Array checksums_{file_, "checksums", {DType::int64}};
  Array batch_sizes_{file_, "batch_sizes", {DType::int64}};
  Array offsets_{file_, "offsets", {DType::int32}};
  Array ids_{file_, "ids", {type_of_ids(schema_)}};
  Array timestamps_{file_, "timestamps", {DType::int64}};
  Array weights_{file_, "weights", {DType::fp32}};
  Array labels_{file_, "labels", {DType::fp32}};
  Array dense_{file_, "dense", {DType::fp32}};
};

TraceWriter::TraceWriter(const std::filesystem::path& path, TraceSchema schema, bool overwrite)
    : file_(std::make_unique<File>(path, std::move(schema), overwrite)) {}
TraceWriter::TraceWriter(TraceWriter&&) noexcept = default;
TraceWriter& TraceWriter::operator=(TraceWriter&&) noexcept = default;
TraceWriter::~TraceWriter() = default;

void TraceWriter::append(const TraceBatch& batch) {
  if (const auto refusal = try_append(batch)) throw refusal->within(file_->next_place());
}

std::optional<Error> TraceWriter::try_append(const TraceBatch& batch) {
  std::unique_ptr<File> file = take_file();
  std::optional<Error> refusal = file->try_append(batch);
  file_ = std::move(file);
  return refusal;
}

void TraceWriter::finish() { take_file()->finish(); }

/// The caller holds the file while it works, so that a failure discards it.
std::unique_ptr<TraceWriter::File> TraceWriter::take_file() {
  if (!file_) throw Error("trace writer", "has finished or failed", "start a new one");
  return std::move(file_);
}

}  // namespace embsim
