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

using Integers = hdf5::ArrayReader<std::int64_t>;
using Floats = hdf5::ArrayReader<float>;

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
    return schema;
  } catch (const Error& error) {
    throw error.within(file.name());
  }
}

template <class Array>
std::optional<Array> open_if(bool declared, const hdf5::File& file, const char* name) {
  if (declared) return std::optional<Array>(std::in_place, file, name);
  if (!file.has_array(name)) return std::nullopt;
  throw Error(file.name(), fmt::format("has /{}, but its schema does not say so", name),
              "declare it there as docs/reference/traces.md describes, or delete it");
}

struct Range {
  std::int64_t first;
  std::int64_t count;
};

template <class T>
void read_range(const std::optional<hdf5::ArrayReader<T>>& array, Range range,
                std::vector<T>& values) {
  if (array) return array->read(range.first, range.count, values);
  values.clear();
}

std::int64_t checksum_of(const TraceBatch& stored, std::int64_t version) {
  return version == 1 ? trace_format::checksum_v1(stored)
                      : trace_format::checksum(stored, stored.sparse.indices);
}

/// Whether every id is in [low, high], by a loop that vectorises. Both bounds are within ±2^62.
bool all_between(View<const std::int64_t> ids, std::int64_t low, std::int64_t high) {
  std::uint64_t signs = 0;
  for (const std::uint64_t id : ids) signs |= (id - low) | (high - id);
  return signs >> 63 == 0;
}

}  // namespace

class TraceReader::File {
 public:
  explicit File(const std::filesystem::path& path)
      : file_(open_trace(path)),
        version_(file_.integer("version")),
        schema_(read_schema(file_)),
        sample_starts_(file_, "sample_starts"),
        offset_starts_(file_, "offset_starts"),
        id_starts_(file_, "id_starts"),
        offsets_(file_, "offsets"),
        ids_(file_, "ids"),
        checksums_(open_if<Integers>(file_.has_array("checksums"), file_, "checksums")),
        batch_sizes_(open_if<Integers>(schema_.vbe_ranks > 0, file_, "batch_sizes")),
        timestamps_(open_if<Integers>(schema_.has_timestamps, file_, "timestamps")),
        weights_(open_if<Floats>(schema_.has_weights, file_, "weights")),
        labels_(open_if<Floats>(schema_.has_labels, file_, "labels")),
        dense_(open_if<Floats>(schema_.dense_features > 0, file_, "dense")),
        raw_ids_(schema_.tables.size()),
        batches_(sample_starts_.size() - 1),
        samples_(total_of(sample_starts_, nullptr)),
        lookups_(total_of(id_starts_, &ids_)) {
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
    read_range(
        dense_,
        {sample_range.first * schema_.dense_features, batch.samples * schema_.dense_features},
        batch.dense);
    read_range(checksums_, {index, 1}, checksum_);
    read_range(batch_sizes_, {index * sizes, sizes}, scratch_);

    try {
      batch.sparse.shape = trace_format::shape_of(static_cast<int>(schema_.features.size()),
                                                  batch.samples, scratch_);
      trace_format::require_batch(schema_, batch);
      require_rows(batch.sparse);
      if (checksums_ && checksum_.front() != checksum_of(batch, version_)) {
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
    if (version == version_) read_range(checksums_, {0, batches_}, all);
    for (TraceBatch batch; std::ssize(all) < batches_; all.push_back(checksum_of(batch, version)))
      read_stored(std::ssize(all), batch);
    return all;
  }

  RawId raw_id(Row row, int table) {
    std::vector<RawId>& ids = raw_ids_[table];
    if (row >= std::ssize(ids)) {
      // The first use of this table; or a row with no id, for which the second read throws.
      const Integers array(file_, trace_format::raw_ids_array(table));
      array.read(0, array.size(), ids);
      array.read(row, 1, scratch_);
    }
    return ids[row];
  }

 private:
  /// The last of `starts`, which must run from 0 to the size of the array that they divide.
  std::int64_t total_of(const Integers& starts, const Integers* array) {
    if (starts.size() > 0 && starts.size() == batches_ + 1) {
      starts.read(0, 1, scratch_);
      const std::int64_t first = scratch_.front();
      starts.read(batches_, 1, scratch_);
      if (first == 0 && (array == nullptr || scratch_[0] == array->size())) return scratch_[0];
    }
    throw Error(
        file_.name(),
        fmt::format("/{} must have an entry for each batch and one more, from 0 to the total",
                    starts.name()),
        kDamaged);
  }

  Range range_of(const Integers& starts, std::int64_t index) {
    constexpr std::int64_t kMaxTotal = std::int64_t{1} << 46;
    starts.read(index, 2, scratch_);
    const std::int64_t first = scratch_[0];
    const std::int64_t last = scratch_[1];
    if (first < 0 || last < first || last > kMaxTotal ||
        last - first > trace_format::kMaxPerBatch) {
      throw Error(fmt::format("{}: batch {}", file_.name(), index),
                  fmt::format("/{} has it run from {} to {}", starts.name(), first, last),
                  kDamaged);
    }
    return {first, last - first};
  }

  void require_rows(const JaggedBatch& batch) const {
    for (int f = 0; f < batch.shape.features(); ++f) {
      const TableSpec& table = schema_.tables[schema_.features[f].table];
      const std::int64_t low = table.ids == IdMode::identity ? kPruned : 0;
      if (table.ids == IdMode::modulo || table.ids == IdMode::checked ||
          all_between(batch.indices_of(f), low, table.rows - 1)) {
        continue;
      }
      std::int64_t i = batch.first_index(f);
      while (batch.indices[i] >= low && batch.indices[i] < table.rows) ++i;
      throw trace_format::id_beyond_table(schema_.features[f], table, i, batch.indices[i]);
    }
  }

  friend TraceReader;

  hdf5::File file_;
  std::int64_t version_;
  TraceSchema schema_;
  std::vector<std::string> warnings_;
  Integers sample_starts_, offset_starts_, id_starts_, offsets_, ids_;
  std::optional<Integers> checksums_, batch_sizes_, timestamps_;
  std::optional<Floats> weights_, labels_, dense_;
  std::vector<std::vector<RawId>> raw_ids_;
  std::vector<std::int64_t> scratch_, checksum_;
  std::int64_t batches_, samples_, lookups_;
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
    // Or else its last rank has closed it meanwhile, and has put the trace in its place.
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
  hash.add(trace_format::schema_to_json(schema()));
  hash.add(file_->checksums(trace_format::kVersion));
  std::vector<RawId> ids;
  for (std::size_t t = 0; t < schema().tables.size(); ++t) {
    if (!file_->file_.has_array(trace_format::raw_ids_array(t))) continue;
    const Integers array(file_->file_, trace_format::raw_ids_array(t));
    array.read(0, array.size(), ids);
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
