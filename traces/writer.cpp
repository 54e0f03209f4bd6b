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
  File(const std::filesystem::path& path, TraceSchema schema, bool overwrite)
      : schema_(checked(std::move(schema))),
        seen_(schema_.tables.size()),
        pending_(path, trace_format::output_kind(), overwrite),
        file_(hdf5::File::create(pending_.scratch_path(), path.string())) {
    mark_batch_start();
  }

  /// Says why the batch cannot be stored, if it cannot.
  std::optional<Error> admit(const TraceBatch& batch) {
    std::vector<Row> largest(schema_.tables.size());
    try {
      trace_format::require_batch(schema_, batch);
      for (int f = 0; f < batch.sparse.shape.features(); ++f) {
        Row& row = largest[schema_.features[f].table];
        row = std::max(row, trace_format::largest_row(schema_, batch.sparse, f));
      }
      require_room(batch.sparse);
    } catch (const Error& error) {
      return error;
    }
    for (std::size_t t = 0; t < largest.size(); ++t)
      seen_[t].largest = std::max(seen_[t].largest, largest[t]);
    return std::nullopt;
  }

  void append(const TraceBatch& batch) {
    const JaggedBatch& sparse = batch.sparse;
    const View<const std::int64_t> ids = stored_ids(sparse);
    const std::vector<std::int64_t> sizes = trace_format::batch_sizes(sparse.shape);
    ids_.append(ids);
    offsets_.append(sparse.offsets);
    weights_.append(sparse.per_sample_weights);
    timestamps_.append(batch.timestamps);
    labels_.append(batch.labels);
    dense_.append(batch.dense);
    batch_sizes_.append(sizes);
    checksums_.append(trace_format::checksum(batch, ids));
    samples_ += batch.samples;
    mark_batch_start();
  }

  std::string next_place() const {
    return fmt::format("{}: batch {}", file_.name(), checksums_.size());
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

  /// The batch's indices, with rows in place of the ids of dense tables.
  View<const std::int64_t> stored_ids(const JaggedBatch& sparse) {
    if (std::ranges::count(schema_.tables, IdMode::dense, &TableSpec::ids) == 0)
      return sparse.indices;
    rows_.resize(sparse.indices.size());
    for (int f = 0; f < sparse.shape.features(); ++f) {
      const int t = schema_.features[f].table;
      const View<const RawId> ids = sparse.indices_of(f);
      const auto target = rows_.begin() + sparse.first_index(f);
      if (schema_.tables[t].ids != IdMode::dense) {
        std::ranges::copy(ids, target);
        continue;
      }
      keys_.resize(ids.size());
      seen_[t].rows.number(ids, keys_.data());
      seen_[t].largest = std::max(seen_[t].rows.size() - 1, 0);
      std::ranges::copy(keys_, target);
    }
    return rows_;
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
  std::vector<IdOrdinal> keys_;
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
  std::optional<Error> refusal = file->admit(batch);
  if (!refusal) file->append(batch);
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
