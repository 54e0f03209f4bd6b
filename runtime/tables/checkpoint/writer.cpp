#include "runtime/tables/checkpoint/writer.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/staging.h"

namespace embsim {
namespace checkpoint {

void TableWriter::append_rows(Stream& stream, const TrainedTable& rows) {
  constexpr std::int64_t kBytesAtOnce = 1 << 22;
  for (const auto& [array, values] : {std::pair(Array::weight, rows.weights),
                                      {Array::momentum1, rows.momentum1},
                                      {Array::momentum2, rows.momentum2}}) {
    const View bytes(static_cast<const std::byte*>(values.data()), values.bytes(), values.memory());
    for (std::int64_t first = 0; first < bytes.size(); first += kBytesAtOnce) {
      const std::vector some =
          to_host(stream, bytes.subview(first, std::min(kBytesAtOnce, bytes.size() - first)));
      append(array, some);
    }
  }
}

}  // namespace checkpoint

namespace {

using checkpoint::SavedTable;

bool is_checkpoint(const std::filesystem::path& path) {
  return hdf5::has_format(path, checkpoint::kName);
}

/// A float is infinite or NaN if all the bits of its exponent are set.
template <class Bits>
bool are_finite(View<const std::byte> bytes, Bits exponent) {
  int found = 0;
  for (std::int64_t at = 0; at + std::int64_t{sizeof(Bits)} <= bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    found |= (bits & exponent) == exponent ? 1 : 0;
  }
  return found == 0;
}

bool are_finite(View<const std::byte> bytes, DType dtype) {
  if (dtype == DType::fp32) return are_finite<std::uint32_t>(bytes, 0x7f800000);
  return are_finite<std::uint16_t>(bytes, dtype == DType::fp16 ? 0x7c00 : 0x7f80);
}

class Hdf5Writer final : public CheckpointWriter::File {
 public:
  Hdf5Writer(const std::filesystem::path& path, bool overwrite)
      : pending_(path, {"a checkpoint", is_checkpoint}, overwrite), file_(start_file(path)) {}

  void save(const SavedTable& table, const Part& part,
            const checkpoint::WriteTable& write) override {
    start_writing();
    Table& own = table_for(table, part);
    checkpoint::TableWriter writer([&](checkpoint::Array array, View<const std::byte> bytes) {
      own.arrays.at(array).append(bytes);
      own.entry.digests[array].add(bytes);
      if (array <= checkpoint::Array::momentum2)
        own.has_diverged |=
            !are_finite(bytes, array == checkpoint::Array::weight ? table.spec.dtype : DType::fp32);
    });
    write(writer);
    if (++own.parts_saved == own.parts) {
      for (auto& [array, matrix] : own.arrays) matrix.finish();
      own.arrays.clear();
    }
    failed_ = false;
  }

  void save(const checkpoint::Training& training) override {
    start_writing();
    const View bytes = checkpoint::bytes_of(training.values);
    hdf5::MatrixWriter matrix(file_, checkpoint::Training::kArray, checkpoint::Training::kRow);
    matrix.append(bytes);
    matrix.finish();
    manifest_.training = {training.state};
    manifest_.training_digest = checkpoint::digest_of(training.values);
    failed_ = false;
  }

  void finish() override {
    require_sound();
    if (tables_.empty()) throw Error(file_.name(), "has no table", "call a module's save first");
    manifest_.tables.clear();
    for (const Table& table : tables_) {
      manifest_.tables.push_back(table.entry);
      if (table.parts_saved < table.parts)
        fail(table.entry.table,
             fmt::format("has only {} of its {} parts", table.parts_saved, table.parts),
             "save the others first");
      // Alone, such tables may be worth a look; but nobody can train on from them.
      if (table.has_diverged && (manifest_.training || std::filesystem::exists(file_.name())))
        fail(table.entry.table, "has diverged to infinity or NaN, so the last checkpoint is kept",
             "lower the learning rate");
    }
    start_writing();
    const std::string manifest = manifest_to_json(manifest_);
    file_.set("format", checkpoint::kName);
    file_.set("version", checkpoint::kVersion);
    file_.set("manifest", manifest);
    file_.set("manifest_crc32", checkpoint::digest_of(manifest).crc32);
    file_.finish();
    pending_.commit();
  }

 private:
  struct Table {
    checkpoint::Entry entry;
    int parts;
    int parts_saved = 0;
    bool has_diverged = false;
    std::map<checkpoint::Array, hdf5::MatrixWriter> arrays{};
  };

  /// What a killed writer left may be what fills the disk, so it goes first.
  hdf5::File start_file(const std::filesystem::path& path) const {
    pending_.remove_abandoned();
    return hdf5::File::create(pending_.scratch_path(), path.string());
  }

  [[noreturn]] void fail(const SavedTable& table, const std::string& cause,
                         const char* hint) const {
    throw Error(fmt::format("{}: table {}", file_.name(), in_quotes(table.spec.name)), cause, hint);
  }

  void require_sound() const {
    if (failed_)
      throw Error(file_.name(), "an earlier write to it failed", "start again with a new writer");
  }

  /// It counts as failed until the write has ended.
  void start_writing() {
    require_sound();
    failed_ = true;
  }

  Table& add(const SavedTable& table, int parts) {
    Table& added = tables_.emplace_back(Table{{table}, parts});
    for (const auto& [array, type] : table.arrays()) {
      added.arrays.try_emplace(array, file_, path_of(tables_.size() - 1, array), type);
      added.entry.digests[array] = {};
    }
    return added;
  }

  Table& table_for(const SavedTable& table, const Part& part) {
    const std::string& name = table.spec.name;
    if (name.empty() || !is_utf8(name))
      fail(table, "needs a name, in UTF-8", "tables are loaded by name");
    const auto earlier = std::ranges::find(
        tables_, name, [](const Table& other) { return other.entry.table.spec.name; });
    Table& own = earlier != tables_.end() ? *earlier : add(table, part.count);
    if (own.parts_saved == own.parts)
      fail(table, "has been saved already", "give each table a name of its own");
    if (part.index != own.parts_saved || part.count != own.parts) {
      fail(table,
           fmt::format("part {} of {} came in place of part {} of {}", part.index, part.count,
                       own.parts_saved, own.parts),
           "save the parts in order");
    }
    if (table != own.entry.table)
      fail(table, fmt::format("part {} differs from part 0 in its options or its step", part.index),
           "give every part each batch, even an empty one");
    return own;
  }

  PendingFile pending_;
  hdf5::File file_;
  std::deque<Table> tables_;
  checkpoint::Manifest manifest_;
  bool failed_ = false;
};

}  // namespace

CheckpointWriter::CheckpointWriter(const std::filesystem::path& path, bool overwrite)
    : file_(std::make_unique<Hdf5Writer>(path, overwrite)) {}
CheckpointWriter::CheckpointWriter(CheckpointWriter&&) noexcept = default;
CheckpointWriter& CheckpointWriter::operator=(CheckpointWriter&&) noexcept = default;
CheckpointWriter::~CheckpointWriter() = default;

void CheckpointWriter::finish() {
  file().finish();
  file_.reset();
}

CheckpointWriter::File& CheckpointWriter::file() {
  if (!file_) throw Error("checkpoint", "is finished", "make a new writer for each one");
  return *file_;
}

}  // namespace embsim
