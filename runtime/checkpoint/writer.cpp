#include "runtime/checkpoint/writer.h"

#include <algorithm>

#include "core/staging.h"
#include "core/text.h"

namespace embsim {
namespace checkpoint {

TableWriter::TableWriter(hdf5::File& file, std::size_t number, const SavedTable& table, int parts)
    : entry_{table}, parts_(parts) {
  for (const auto& [array, type] : table.arrays()) {
    arrays_.try_emplace(array, file, path_of(number, array), type);
    entry_.digests[array] = {};
  }
}

void TableWriter::append(Array array, View<const std::byte> bytes) {
  if (bytes.empty()) return;
  arrays_.at(array).append(bytes);
  entry_.digests[array].add(bytes);
}

void TableWriter::append_row(Array array, std::initializer_list<std::int64_t> row) {
  const std::span bytes = std::as_bytes(std::span(row));
  append(array, {bytes.data(), std::ssize(bytes)});
}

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

using checkpoint::SavedTable;
using checkpoint::TableWriter;

namespace {

/// What a killed writer left may be what fills the disk, so it goes first.
hdf5::File start_file(const PendingFile& pending, const std::filesystem::path& path) {
  pending.remove_abandoned();
  return hdf5::File::create(pending.scratch_path(), path.string());
}

}  // namespace

CheckpointWriter::File::File(const std::filesystem::path& path)
    : pending_(path), file_(start_file(pending_, path)) {}

void CheckpointWriter::File::save(const SavedTable& table, const Part& part,
                                  const std::function<void(TableWriter&)>& write) {
  require_sound();
  failed_ = true;
  TableWriter& writer = writer_for(table, part);
  write(writer);
  if (++writer.parts_saved_ == writer.parts_) {
    for (auto& [array, matrix] : writer.arrays_) matrix.finish();
    writer.arrays_.clear();
  }
  failed_ = false;
}

TableWriter& CheckpointWriter::File::writer_for(const SavedTable& table, const Part& part) {
  const std::string& name = table.spec.name;
  const auto fail = [&](const std::string& cause, const char* hint) {
    throw Error(formatted("{}: table {}", file_.name(), in_quotes(name)), cause, hint);
  };
  if (name.empty() || !is_utf8(name)) fail("needs a name, in UTF-8", "tables are loaded by name");
  const auto has_name = [&](const TableWriter& other) {
    return other.entry_.table.spec.name == name;
  };
  const auto earlier = std::find_if(tables_.begin(), tables_.end(), has_name);
  TableWriter& writer = earlier != tables_.end()
                            ? *earlier
                            : tables_.emplace_back(file_, tables_.size(), table, part.count);
  if (writer.parts_saved_ == writer.parts_)
    fail("has been saved already", "give each table a name of its own");
  if (part.index != writer.parts_saved_ || part.count != writer.parts_) {
    fail(formatted("part {} of {} came in place of part {} of {}", part.index, part.count,
                   writer.parts_saved_, writer.parts_),
         "save the parts in order");
  }
  if (table != writer.entry_.table)
    fail(formatted("part {} differs from part 0 in its options or its step", part.index),
         "give every part each batch, even an empty one");
  return writer;
}

void CheckpointWriter::File::finish() {
  require_sound();
  if (tables_.empty()) throw Error(file_.name(), "has no table", "call a module's save first");
  std::vector<checkpoint::Entry> entries;
  for (const TableWriter& table : tables_) {
    entries.push_back(table.entry_);
    if (table.parts_saved_ == table.parts_) continue;
    throw Error(formatted("{}: table {}", file_.name(), in_quotes(table.entry_.table.spec.name)),
                formatted("has only {} of its {} parts", table.parts_saved_, table.parts_),
                "save the others first");
  }
  failed_ = true;
  const std::string manifest = manifest_to_json(entries);
  file_.set("format", checkpoint::kName);
  file_.set("version", checkpoint::kVersion);
  file_.set("manifest", manifest);
  file_.set("manifest_crc32", checkpoint::digest_of(manifest).crc32);
  file_.finish();
  pending_.commit();
}

void CheckpointWriter::File::require_sound() const {
  if (failed_)
    throw Error(file_.name(), "an earlier write to it failed", "start again with a new writer");
}

CheckpointWriter::CheckpointWriter(const std::filesystem::path& path)
    : file_(std::make_unique<File>(path)) {}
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
