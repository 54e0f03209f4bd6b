#include "runtime/tables/checkpoint/reader.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/names.h"

namespace embsim {
namespace checkpoint {
namespace {

constexpr std::int64_t kBytesAtOnce = 1 << 20;
constexpr std::int64_t kMostSteps = std::numeric_limits<std::int32_t>::max();

/// A row of `history_bucket`, and one of `history`.
struct HistorySize {
  std::int64_t count, capacity;
};
struct HistoryEntry {
  RawId id;
  std::int64_t step;
};

std::vector<RowRange> cut(const RowRange& rows, std::int64_t row_bytes) {
  std::vector<RowRange> pieces;
  const std::int64_t most = kBytesAtOnce / row_bytes;
  for (Row first = rows.first; first < rows.end(); first += most)
    pieces.push_back({first, std::min(most, rows.end() - first)});
  return pieces;
}

hdf5::File open_checkpoint(const std::filesystem::path& path) {
  constexpr const char* kHint = "pass a file that a CheckpointWriter made";
  if (!hdf5::has_signature(path))
    throw Error(path.string(), "is not a checkpoint, or its start is damaged", kHint);
  hdf5::File file = hdf5::File::open(path);
  const std::string format = file.has_attribute("format") ? file.text("format") : "";
  if (format != kName) {
    throw Error(path.string(),
                format.empty() ? "is not a checkpoint"
                               : fmt::format("is {}, not a checkpoint", in_quotes(format)),
                kHint);
  }
  if (const std::int64_t version = file.integer("version"); !in_range(version - 1, kVersion)) {
    throw Error(path.string(),
                fmt::format("has version {}, but this embsim reads up to {}", version, kVersion),
                "use a later release");
  }
  return file;
}

Training read_training(const hdf5::File& file, Training training, const Digest& digest) {
  const hdf5::MatrixReader matrix(file, Training::kArray, Training::kRow);
  if (matrix.rows() == digest.bytes / Training::kRow.bytes()) {
    training.values.resize(matrix.rows());
    matrix.read(0, matrix.rows(), training.values.data());
  }
  if (digest_of(training.values) == digest) return training;
  throw Error(file.name(), fmt::format("/{} does not match its checksum", Training::kArray),
              kDamagedHint);
}

}  // namespace

TableReader::TableReader(const hdf5::File& file, std::size_t number, const Entry& entry)
    : file_name_(file.name()),
      number_(number),
      table_(entry.table),
      types_(table_.arrays()),
      stored_types_(types_) {
  for (const auto& [array, type] : types_)
    arrays_[array] = std::make_shared<hdf5::MatrixReader>(file, path_of(number, array), type);
  require_digests(entry);
  require_sizes();
  const Module module = table_.spec.module;
  if (module == Module::kv) starts_ = starts_from(Array::bucket, Array::weight);
  if (module == Module::mch) starts_ = starts_from(Array::history_bucket, Array::history);
  if (module == Module::kv) require_keys_in_order();
  if (module == Module::mch || module == Module::hash) require_sound_map();
}

std::string TableReader::place() const {
  return fmt::format("{}: table {}", file_name_, in_quotes(table_.spec.name));
}

void TableReader::require_like(const SavedTable& own) const {
  const auto require_same = [&](const char* what, const auto& in_file, const auto& in_module) {
    if (in_file == in_module) return;
    throw Error(place(),
                fmt::format("its {} is {}, but the module's is {}", what, in_file, in_module),
                "only the parts, the placement and the cache or store may change");
  };
  require_same("module", name_of(table_.spec.module), name_of(own.spec.module));
  require_same("height", table_.spec.rows, own.spec.rows);
  require_same("width", table_.spec.dim, own.spec.dim);
  require_same("type", name_of(table_.spec.dtype), name_of(own.spec.dtype));
  require_same("optimizer", name_of(table_.optimizer), name_of(own.optimizer));
  require_same("number of buckets", table_.buckets, own.buckets);
  require_same("input_hash_size", table_.input_hash_size, own.input_hash_size);
  require_same("max_probe", table_.max_probe, own.max_probe);
}

TableReader TableReader::columns(int first, int count) const {
  TableReader some = *this;
  some.table_.spec.dim = count;
  some.types_ = some.table_.arrays();
  some.first_column_ = first;
  return some;
}

void TableReader::read_into(Array array, const RowRange& rows, std::byte* to) const {
  const hdf5::RowType& stored = stored_types_.at(array);
  const std::int64_t bytes = types_.at(array).bytes();
  if (bytes == stored.bytes()) return arrays_.at(array)->read(rows.first, rows.count, to);
  std::vector<std::byte> whole(rows.count * stored.bytes());
  arrays_.at(array)->read(rows.first, rows.count, whole.data());
  for (Row row = 0; row < rows.count; ++row)
    std::copy_n(&whole[row * stored.bytes() + std::int64_t{first_column_} * size_of(stored.dtype)],
                bytes, to + row * bytes);
}

RowRange TableReader::rows_of(const Part& part) const {
  if (table_.spec.module == Module::dense)
    return RowRange::block(table_.spec.rows, part.index, part.count);
  const OwnedBuckets owned(table_.id_buckets(), part);
  const auto start = [&](int bucket) {
    return table_.spec.module == Module::kv
               ? starts_[bucket]
               : EvenSplit{table_.spec.rows, table_.buckets}.first(bucket);
  };
  return {start(owned.first), start(owned.end) - start(owned.first)};
}

std::vector<RowRange> TableReader::chunks(const RowRange& rows) const {
  return cut(rows, stored_types_.at(Array::weight).bytes() + sizeof(Usage));
}

void TableReader::read_rows(Stream& stream, const RowRange& range, const TrainedTable& rows) const {
  for (const auto& [array, values] : {std::pair(Array::weight, rows.weights),
                                      {Array::momentum1, rows.momentum1},
                                      {Array::momentum2, rows.momentum2}}) {
    auto* to = static_cast<std::byte*>(values.data());
    for (const RowRange& chunk : chunks(range)) {
      const auto bytes = read<std::byte>(array, chunk);
      stream.copy(bytes, View(to, std::ssize(bytes), values.memory()));
      to += bytes.size();
    }
  }
}

MapState TableReader::read_map(const Part& part) const {
  const RowRange rows = rows_of(part);
  MapState state{table_.map_step, read<RawId>(Array::weight_id, rows),
                 read<Usage>(Array::metadata, rows)};
  const OwnedBuckets owned(table_.id_buckets(), part);
  for (int bucket = owned.first; const HistorySize size : read<HistorySize>(
                                     Array::history_bucket, {owned.first, owned.size()})) {
    BucketHistory& history = state.histories.emplace_back();
    history.capacity = size.capacity;
    for (const HistoryEntry entry :
         read<HistoryEntry>(Array::history, {starts_[bucket++], size.count})) {
      history.ids.push_back(entry.id);
      history.steps.push_back(static_cast<std::int32_t>(entry.step));
    }
  }
  return state;
}

void TableReader::require_digests(const Entry& entry) const {
  for (const auto& [array, matrix] : arrays_) {
    const Digest& expected = entry.digests.at(array);
    const std::int64_t row_bytes = types_.at(array).bytes();
    if (matrix->rows() != expected.bytes / row_bytes)
      fail(array, fmt::format("has {}, not {}", pluralize(matrix->rows(), "row"),
                              with_commas(expected.bytes / row_bytes)));
    Digest found;
    for (const RowRange& chunk : cut({0, matrix->rows()}, row_bytes))
      found.add(bytes_of(read<std::byte>(array, chunk)));
    if (found != expected) fail(array, "does not match its checksum");
  }
}

void TableReader::require_sizes() const {
  const std::int64_t rows =
      table_.spec.module == Module::kv ? arrays_.at(Array::weight)->rows() : table_.spec.rows;
  for (const auto& [array, matrix] : arrays_) {
    const bool is_by_bucket =
        array == Array::bucket || array == Array::history_bucket || array == Array::paused_until;
    const std::int64_t expected = is_by_bucket ? table_.buckets : rows;
    if (array != Array::history && matrix->rows() != expected)
      fail(array, fmt::format("has {}, but its table needs {}", pluralize(matrix->rows(), "row"),
                              with_commas(expected)));
  }
}

std::vector<std::int64_t> TableReader::starts_from(Array counts, Array counted) const {
  const std::int64_t total = arrays_.at(counted)->rows();
  const auto values = read<std::int64_t>(counts, {0, table_.buckets});
  std::vector<std::int64_t> starts{0};
  for (std::size_t at = 0; at < values.size() && in_range(values[at], total + 1);
       at += types_.at(counts).width)
    starts.push_back(starts.back() + values[at]);
  if (std::ssize(starts) <= table_.buckets || starts.back() != total)
    fail(counts, "does not add up to the rows that it counts");
  return starts;
}

void TableReader::require_keys_in_order() const {
  const Buckets buckets = table_.id_buckets();
  for (int bucket = 0; bucket < buckets.count; ++bucket) {
    std::optional<RawId> before;
    for (const RowRange& chunk :
         cut({starts_[bucket], starts_[bucket + 1] - starts_[bucket]}, sizeof(RawId))) {
      for (const RawId key : read<RawId>(Array::weight_id, chunk)) {
        if (buckets.of(key) != bucket || before >= key)
          fail(Array::weight_id, fmt::format("has key {} twice, or out of order", key));
        before = key;
      }
    }
  }
}

void TableReader::require_sound_map() const {
  const MapConfig config = table_.map_config({});
  if (config.slots < table_.buckets || table_.map_step >= kMostSteps)
    fail(Array::weight_id, "has too few slots, or too many steps");
  const Buckets buckets = config.buckets();
  for (int bucket = 0; bucket < buckets.count; ++bucket) {
    std::vector<RawId> ids = read<RawId>(Array::weight_id, rows_of({bucket, buckets.count}));
    if (config.module == Module::mch && ids.back() != kMchEmpty)
      fail(Array::weight_id, fmt::format("gives id {} a fallback row", ids.back()));
    std::erase(ids, config.empty());
    std::ranges::sort(ids);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (buckets.of(ids[i]) != bucket || (i > 0 && ids[i - 1] == ids[i]))
        fail(Array::weight_id, fmt::format("has id {} twice, or in the wrong bucket", ids[i]));
    }
  }
  for (const HistorySize size : read<HistorySize>(Array::history_bucket, {0, buckets.count})) {
    if (size.capacity < size.count || size.capacity > kMostSteps)
      fail(Array::history_bucket, fmt::format("has a capacity of {}", size.capacity));
  }
}

void TableReader::fail(Array array, const std::string& cause) const {
  throw Error(place(), fmt::format("/{} {}", path_of(number_, array), cause), kDamagedHint);
}

}  // namespace checkpoint

Checkpoint::File::File(const std::filesystem::path& path)
    : file_(checkpoint::open_checkpoint(path)) {
  const std::string text = file_.text("manifest");
  if (file_.integer("manifest_crc32") != checkpoint::digest_of(text).crc32)
    throw Error(name(), "its manifest does not match its checksum", checkpoint::kDamagedHint);
  checkpoint::Manifest manifest;
  try {
    manifest = checkpoint::manifest_from_json(text);
  } catch (const Error& error) {
    throw error.within(name());
  }
  for (const checkpoint::Entry& entry : manifest.tables)
    tables_.emplace_back(file_, tables_.size(), entry);
  if (manifest.training)
    training_ = checkpoint::read_training(file_, *manifest.training, manifest.training_digest);
}

const checkpoint::TableReader& Checkpoint::File::table(const std::string& name) const {
  std::vector<std::string> names;
  for (const checkpoint::TableReader& reader : tables_) {
    if (reader.table().spec.name == name) return reader;
    names.push_back(in_quotes(reader.table().spec.name));
  }
  throw Error(file_.name(), "has no table " + in_quotes(name), "its tables are " + joined(names));
}

Checkpoint::Checkpoint(const std::filesystem::path& path) : file_(std::make_shared<File>(path)) {}

std::vector<TableSpec> Checkpoint::tables() const {
  std::vector<TableSpec> specs;
  for (const checkpoint::TableReader& reader : file_->tables())
    specs.push_back(reader.table().spec);
  return specs;
}

}  // namespace embsim
