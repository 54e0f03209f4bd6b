#include "runtime/tables/checkpoint/reader.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/names.h"

namespace embsim {
namespace {

hdf5::File open_checkpoint(const std::filesystem::path& path) {
  constexpr const char* kHint = "pass a file that a CheckpointWriter made";
  if (!hdf5::has_signature(path))
    throw Error(path.string(), "is not a checkpoint, or its start is damaged", kHint);
  hdf5::File file = hdf5::File::open(path);
  const std::string format = file.has_attribute("format") ? file.text("format") : "";
  if (format != checkpoint::kName) {
    throw Error(path.string(),
                format.empty() ? "is not a checkpoint"
                               : fmt::format("is {}, not a checkpoint", in_quotes(format)),
                kHint);
  }
  if (const std::int64_t version = file.integer("version");
      !in_range(version - 1, checkpoint::kVersion)) {
    throw Error(path.string(),
                fmt::format("has version {}, but this embsim reads up to {}", version,
                            checkpoint::kVersion),
                "use a later release");
  }
  return file;
}

checkpoint::Training read_training(const hdf5::File& file,
                                   const checkpoint::Manifest::TrainingEntry& entry) {
  using checkpoint::Training;
  const hdf5::MatrixReader matrix(file, Training::kArray, Training::kRow);
  Training training{entry.state, {}};
  checkpoint::Digest found;
  if (matrix.rows() == entry.digest.bytes / Training::kRow.bytes()) {
    training.values.resize(matrix.rows());
    matrix.read(0, matrix.rows(), training.values.data());
    found.add({reinterpret_cast<const std::byte*>(training.values.data()),
               matrix.rows() * Training::kRow.bytes()});
  }
  if (found == entry.digest) return training;
  throw Error(file.name(), fmt::format("/{} does not match its checksum", Training::kArray),
              checkpoint::kDamagedHint);
}

}  // namespace

using checkpoint::SavedTable;
using checkpoint::TableReader;

Checkpoint::File::File(const std::filesystem::path& path)
    : file_(std::make_shared<hdf5::File>(open_checkpoint(path))) {
  const std::string text = file_->text("manifest");
  if (file_->integer("manifest_crc32") != checkpoint::digest_of(text).crc32)
    throw Error(name(), "its manifest does not match its checksum", checkpoint::kDamagedHint);
  checkpoint::Manifest manifest;
  try {
    manifest = checkpoint::manifest_from_json(text);
  } catch (const Error& error) {
    throw error.within(name());
  }
  for (const checkpoint::Entry& entry : manifest.tables)
    tables_.emplace_back(*file_, tables_.size(), entry);
  if (manifest.training) training_ = read_training(*file_, *manifest.training);
}

Checkpoint::File::File(const File& whole, const std::string& table, int first_column, int columns)
    : file_(whole.file_), tables_{whole.table(table).columns(first_column, columns)} {}

const TableReader& Checkpoint::File::table(const std::string& name) const {
  std::vector<std::string> names;
  for (const TableReader& reader : tables_) {
    if (reader.table().spec.name == name) return reader;
    names.push_back(in_quotes(reader.table().spec.name));
  }
  throw Error(file_->name(), "has no table " + in_quotes(name), "its tables are " + joined(names));
}

std::vector<const TableReader*> Checkpoint::File::matching(
    const std::vector<SavedTable>& wanted) const {
  std::vector<const TableReader*> readers;
  for (const SavedTable& own : wanted) {
    const SavedTable& saved = readers.emplace_back(&table(own.spec.name))->table();
    const auto require_same = [&](const char* what, const auto& in_file, const auto& in_module) {
      if (in_file == in_module) return;
      throw Error(fmt::format("{}: table {}", name(), in_quotes(own.spec.name)),
                  fmt::format("its {} is {}, but the module's is {}", what, in_file, in_module),
                  "only the parts, the placement and the cache or store may change");
    };
    require_same("module", name_of(saved.spec.module), name_of(own.spec.module));
    require_same("height", saved.spec.rows, own.spec.rows);
    require_same("width", saved.spec.dim, own.spec.dim);
    require_same("type", name_of(saved.spec.dtype), name_of(own.spec.dtype));
    require_same("optimizer", name_of(saved.optimizer), name_of(own.optimizer));
    require_same("number of buckets", saved.buckets, own.buckets);
    require_same("input_hash_size", saved.input_hash_size, own.input_hash_size);
    require_same("max_probe", saved.max_probe, own.max_probe);
    if (const SavedTable& first = readers.front()->table(); saved.step != first.step) {
      throw Error(fmt::format("{}: table {}", name(), in_quotes(own.spec.name)),
                  fmt::format("was saved at step {}, but {} at step {}", saved.step,
                              in_quotes(first.spec.name), first.step),
                  "a module has one step: load them into separate ones");
    }
  }
  return readers;
}

Checkpoint::Checkpoint(const std::filesystem::path& path) : file_(std::make_unique<File>(path)) {}
Checkpoint::Checkpoint(std::unique_ptr<File> file) : file_(std::move(file)) {}
Checkpoint::Checkpoint(Checkpoint&&) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&&) noexcept = default;
Checkpoint::~Checkpoint() = default;

std::vector<TableSpec> Checkpoint::tables() const {
  std::vector<TableSpec> specs;
  for (const TableReader& reader : file_->tables()) specs.push_back(reader.table().spec);
  return specs;
}

}  // namespace embsim
