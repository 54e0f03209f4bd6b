#include <algorithm>
#include <optional>

#include "core/base/digest.h"
#include "core/base/interruption.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"
#include "embsim/trace.h"
#include "traces/format.h"
#include "traces/hdf5_file.h"
#include "traces/recording/recording.h"
#include "traces/xxh3.h"

namespace embsim {
namespace {

using Array = hdf5::MatrixReader;
using trace_format::all_between;

constexpr hdf5::RowType kInteger{DType::int64};
constexpr hdf5::RowType kFloat{DType::fp32};
constexpr const char* kDamaged = "if it is damaged or incomplete, copy or import it again";

hdf5::File open_trace(const std::filesystem::path& path) {
  constexpr const char* kHint =
      "make a trace with `embsim trace import` or `embsim trace generate`";
  if (!hdf5::has_signature(path)) throw Error(path.string(), "is not an HDF5 file", kHint);
  hdf5::File file = hdf5::File::open(path);
  if (!file.has_attribute("format") || file.text("format") != trace_format::kName) {
    throw Error(file.name(), "is an HDF5 file, but not an embsim trace", kHint);
  }
  if (const std::int64_t version = file.integer("version");
      !in_range(version - 1, trace_format::kVersion)) {
    throw Error(file.name(),
                fmt::format("has format version {}, but this embsim reads up to version {}",
                            version, trace_format::kVersion),
                "upgrade embsim");
  }
  return file;
}

TraceSchema read_schema(const hdf5::File& file) {
  const std::string text = file.text("schema");
  try {
    TraceSchema schema = trace_format::schema_from_json(text);
    trace_format::require_schema(schema, /*may_infer_rows=*/false);
    // Tables are grouped by `weighted`, so either all of them say it or none does.
    const auto says = [](const TableSpec& table) { return table.weighted.has_value(); };
    if (std::ranges::any_of(schema.tables, says)) {
      for (TableSpec& table : schema.tables)
        table.weighted = table.weighted.value_or(schema.has_weights);
    }
    return schema;
  } catch (const Error& error) {
    throw error.within(file.name());
  }
}

struct Range {
  std::int64_t first;
  std::int64_t count;
};

template <class T>
void read_range(const std::optional<Array>& array, Range range, std::vector<T>& values) {
  if (array) return array->read(range.first, range.count, values);
  values.clear();
}

/// An array with an entry for each batch. A read from HDF5 costs as much as thousands of ids do, so
/// this reads many entries at once.
class BatchArray : public Array {
 public:
  BatchArray(const hdf5::File& file, const char* name) : Array(file, name, kInteger) {}

  std::int64_t at(std::int64_t index) {
    constexpr std::int64_t kWindow = 1024;
    if (!in_range(index - first_, std::ssize(window_))) {
      std::vector<std::int64_t> window;
      read(index, std::clamp<std::int64_t>(rows() - index, 1, kWindow), window);
      window_ = std::move(window);
      first_ = index;
    }
    return window_[index - first_];
  }

 private:
  std::int64_t first_ = 0;
  std::vector<std::int64_t> window_;
};

std::int64_t checksum_of(const TraceBatch& stored, std::int64_t version) {
  return version == 1 ? trace_format::checksum_v1(stored)
                      : trace_format::checksum(stored, stored.sparse.indices);
}

}  // namespace

class TraceReader::File {
 public:
  explicit File(const std::filesystem::path& path) : file_(open_trace(path)) {
    total_of(offset_starts_, &offsets_);
  }

  /// Reads a batch as it is stored: rows for dense tables, raw ids for the others.
  void read_stored(std::int64_t index, TraceBatch& batch) {
    if (index < 0 || index >= batches_) {
      throw Error(
          file_.name(), fmt::format("has no batch {}", index),
          fmt::format("it has {}, numbered from 0", pluralize(batches_, "batch", "batches")));
    }
    const Range sample_range = range_of(sample_starts_, index);
    const Range offset_range = range_of(offset_starts_, index);
    const Range id_range = range_of(id_starts_, index);
    const std::int64_t sizes = std::ssize(schema_.features) * schema_.vbe_ranks;
    batch.samples = sample_range.count;
    offsets_.read(offset_range.first, offset_range.count, batch.sparse.offsets);
    ids_.read(id_range.first, id_range.count, batch.sparse.indices);
    read_range(weights_, id_range, batch.sparse.per_sample_weights);
    read_range(timestamps_, sample_range, batch.timestamps);
    read_range(labels_, sample_range, batch.labels);
    const std::int64_t width = schema_.dense_features;
    read_range(dense_, {sample_range.first * width, batch.samples * width}, batch.dense);
    const std::int64_t checksum = checksums_ ? checksums_->at(index) : 0;
    read_range(batch_sizes_, {index * sizes, sizes}, scratch_);

    try {
      batch.sparse.shape = trace_format::shape_of(static_cast<int>(schema_.features.size()),
                                                  batch.samples, scratch_);
      trace_format::require_batch(schema_, batch);
      trace_format::require_rows(schema_, batch.sparse, IdMode::dense);
      if (checksums_ && checksum != checksum_of(batch, version_)) {
        throw Error("checksum", "does not match, so the batch has changed since it was written",
                    "copy or import the trace again; if you edited it, delete /checksums");
      }
    } catch (const Error& error) {
      throw error.within(fmt::format("{}: batch {}", file_.name(), index));
    }
  }

  template <class IsRaw>
  void read(std::int64_t index, TraceBatch& whole, const IsRaw& is_raw) {
    interruption_point();
    read_stored(index, whole);
    JaggedBatch& batch = whole.sparse;
    for (int f = 0; f < batch.shape.features(); ++f) {
      const int table = schema_.features[f].table;
      const TableSpec& spec = schema_.tables[table];
      const bool raw = is_raw(table);
      const View<std::int64_t> ids(batch.indices.data() + batch.first_index(f),
                                   batch.indices_of(f).size());
      if (raw && spec.ids == IdMode::dense) {
        for (std::int64_t& id : ids) id = raw_id(id, table);
      } else if (!raw && spec.ids == IdMode::modulo) {
        for (std::int64_t& id : ids) id = fold(id, spec.rows);
      } else if (!raw && spec.ids == IdMode::checked && !all_between(ids, kPruned, spec.rows - 1)) {
        for (std::int64_t& id : ids) id = id < kPruned || id >= spec.rows ? 0 : id;
      }
    }
  }

  /// The checksums that a file of that version has.
  std::vector<std::int64_t> checksums(std::int64_t version) {
    std::vector<std::int64_t> all;
    if (version == version_ && checksums_) checksums_->read(0, batches_, all);
    for (TraceBatch batch; std::ssize(all) < batches_; all.push_back(checksum_of(batch, version)))
      read_stored(std::ssize(all), batch);
    return all;
  }

  RawId raw_id(Row row, int table) {
    std::vector<RawId>& ids = raw_ids_[table];
    if (row >= std::ssize(ids)) {
      // The first use of this table; or a row with no id, for which the second read throws.
      const Array array(file_, trace_format::raw_ids_array(table), kInteger);
      array.read(0, array.rows(), ids);
      array.read(row, 1, scratch_);
    }
    return ids[row];
  }

 private:
  std::optional<Array> open_if(bool declared, const char* name, hdf5::RowType type) const {
    if (declared) return Array(file_, name, type);
    if (!file_.has_array(name)) return std::nullopt;
    throw Error(file_.name(), fmt::format("has /{}, but its schema does not say so", name),
                "declare it there as docs/reference/traces.md describes, or delete it");
  }

  /// The last of `starts`, which must run from 0 to the size of the array that they divide.
  std::int64_t total_of(BatchArray& starts, const Array* array) {
    if (starts.rows() > 0 && starts.rows() == batches_ + 1 && starts.at(0) == 0) {
      const std::int64_t total = starts.at(batches_);
      if (array == nullptr || total == array->rows()) return total;
    }
    throw Error(
        file_.name(),
        fmt::format("/{} must have an entry for each batch and one more, from 0 to the total",
                    starts.name()),
        kDamaged);
  }

  Range range_of(BatchArray& starts, std::int64_t index) {
    constexpr std::int64_t kMaxTotal = std::int64_t{1} << 46;
    const std::int64_t first = starts.at(index);
    const std::int64_t last = starts.at(index + 1);
    if (first < 0 || last < first || last > kMaxTotal ||
        last - first > trace_format::kMaxPerBatch) {
      throw Error(fmt::format("{}: batch {}", file_.name(), index),
                  fmt::format("/{} has it run from {} to {}", starts.name(), first, last),
                  kDamaged);
    }
    return {first, last - first};
  }

  friend TraceReader;

  hdf5::File file_;
  std::int64_t version_ = file_.integer("version");
  TraceSchema schema_ = read_schema(file_);
  BatchArray sample_starts_{file_, "sample_starts"};
  BatchArray offset_starts_{file_, "offset_starts"};
  BatchArray id_starts_{file_, "id_starts"};
  Array offsets_{file_, "offsets", kInteger};
  Array ids_{file_, "ids", kInteger};
  std::optional<BatchArray> checksums_ =
      file_.has_array("checksums") ? std::optional(BatchArray(file_, "checksums")) : std::nullopt;
  std::optional<Array> batch_sizes_ = open_if(schema_.vbe_ranks > 0, "batch_sizes", kInteger);
  std::optional<Array> timestamps_ = open_if(schema_.has_timestamps, "timestamps", kInteger);
  std::optional<Array> weights_ = open_if(schema_.has_weights, "weights", kFloat);
  std::optional<Array> labels_ = open_if(schema_.has_labels, "labels", kFloat);
  std::optional<Array> dense_ = open_if(schema_.dense_features > 0, "dense", kFloat);
  /// The raw id of each row of each dense table, which is read on first use.
  std::vector<std::vector<RawId>> raw_ids_{schema_.tables.size()};
  std::vector<std::int64_t> scratch_;
  std::vector<std::string> warnings_;
  std::int64_t batches_ = sample_starts_.rows() - 1;
  std::int64_t samples_ = total_of(sample_starts_, nullptr);
  std::int64_t lookups_ = total_of(id_starts_, &ids_);
};

TraceReader::TraceReader(const std::filesystem::path& path) {
  try {
    if (recording::is_recording(path)) {
      const TemporaryFile merged(".h5");  // The reader keeps it open, so its name can go at once.
      std::vector<std::string> warnings = recording::merge(path, merged.path());
      file_ = std::make_unique<File>(merged.path());
      file_->warnings_ = std::move(warnings);
      return;
    }
  } catch (const std::runtime_error&) {
    // The last rank may have closed the recording meanwhile, and put the trace in its place.
    if (recording::is_recording(path)) throw;
  }
  file_ = std::make_unique<File>(path);
}

TraceReader::TraceReader(TraceReader&&) noexcept = default;
TraceReader& TraceReader::operator=(TraceReader&&) noexcept = default;
TraceReader::~TraceReader() = default;

const TraceSchema& TraceReader::schema() const { return file_->schema_; }
const std::vector<std::string>& TraceReader::warnings() const { return file_->warnings_; }
std::int64_t TraceReader::batches() const { return file_->batches_; }
std::int64_t TraceReader::samples() const { return file_->samples_; }
std::int64_t TraceReader::lookups() const { return file_->lookups_; }

void TraceReader::read(std::int64_t index, TraceBatch& batch) {
  file_->read(index, batch, [](int /*table*/) { return false; });
}

void TraceReader::read_raw(std::int64_t index, TraceBatch& batch) {
  file_->read(index, batch, [](int /*table*/) { return true; });
}

void TraceReader::read(std::int64_t index, TraceBatch& batch, const std::vector<bool>& raw) {
  require_size(std::ssize(raw), std::ssize(schema().tables), "raw");
  file_->read(index, batch, [&](int table) { return raw[table]; });
}

std::vector<std::int64_t> TraceReader::sample_starts() {
  std::vector<std::int64_t> starts;
  file_->sample_starts_.read(0, batches() + 1, starts);
  if (!std::ranges::is_sorted(starts))
    throw Error(file_->file_.name(), "/sample_starts does not rise", kDamaged);
  return starts;
}

std::string TraceReader::digest() {
  Xxh3 hash;
  hash.add(trace_format::schema_to_json(schema()), file_->checksums(trace_format::kVersion));
  std::vector<RawId> ids;
  for (std::size_t t = 0; t < schema().tables.size(); ++t) {
    if (!file_->file_.has_array(trace_format::raw_ids_array(t))) continue;
    const Array array(file_->file_, trace_format::raw_ids_array(t), kInteger);
    array.read(0, array.rows(), ids);
    hash.add(ids);
  }
  return fmt::format("{:016x}", hash.value());
}

std::string TraceReader::digest_v1() {
  ShortDigest digest;
  digest.add(trace_format::schema_to_json(schema()));
  for (const std::int64_t checksum : file_->checksums(1)) digest.add_word(checksum);
  return digest.text();
}

}  // namespace embsim
