#include "runtime/tables/checkpoint/reader.h"

#include "core/base/text.h"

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

using checkpoint::TableReader;

Checkpoint::File::File(const std::filesystem::path& path) : file_(open_checkpoint(path)) {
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
  if (manifest.training) training_ = read_training(file_, *manifest.training);
}

const TableReader& Checkpoint::File::table(const std::string& name) const {
  std::vector<std::string> names;
  for (const TableReader& reader : tables_) {
    if (reader.table().spec.name == name) return reader;
    names.push_back(in_quotes(reader.table().spec.name));
  }
  throw Error(file_.name(), "has no table " + in_quotes(name), "its tables are " + joined(names));
}

Checkpoint::Checkpoint(const std::filesystem::path& path) : file_(std::make_shared<File>(path)) {}

std::vector<TableSpec> Checkpoint::tables() const {
  std::vector<TableSpec> specs;
  for (const TableReader& reader : file_->tables()) specs.push_back(reader.table().spec);
  return specs;
}

}  // namespace embsim
