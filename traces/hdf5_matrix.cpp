#include "traces/hdf5_matrix.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"
#include "traces/hdf5_calls.h"

namespace embsim::hdf5 {
namespace {

constexpr std::int64_t kChunkBytes = 1 << 18;

using Extent = std::array<hsize_t, 2>;

Extent extent(std::int64_t rows, int columns) {
  return {static_cast<hsize_t>(rows), static_cast<hsize_t>(columns)};
}

/// HDF5 has no 16-bit floats built in, but any reader understands one that is spelt out.
Handle type_of(DType dtype) {
  Handle type(H5Tcopy(is_float(dtype) ? H5T_IEEE_F32LE : H5T_STD_I64LE));
  if (size_of(dtype) != 2) return type;
  const std::size_t exponent_bits = dtype == DType::fp16 ? 5 : 8;
  H5Tset_fields(type, 15, 15 - exponent_bits, exponent_bits, 0, 15 - exponent_bits);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, (1 << (exponent_bits - 1)) - 1);
  return type;
}

/// Selects rows of a dataset, and describes as many in memory.
std::pair<Handle, Handle> select_rows(hid_t dataset, std::int64_t first, const Extent& size) {
  Handle in_file(H5Dget_space(dataset));
  if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, extent(first, 0).data(), nullptr, size.data(),
                          nullptr) < 0)
    return {};
  return {Handle(H5Screate_simple(2, size.data(), nullptr)), std::move(in_file)};
}

}  // namespace

MatrixReader::MatrixReader(const File& file, std::string name, const RowType& type)
    : file_(&file), name_(std::move(name)), type_(type) {
  const Quiet quiet;
  dataset_ = Handle(
      file.require(H5Dopen2(file.handle(), name_.c_str(), uncached_access()), "open /" + name_));
  const Handle space(H5Dget_space(dataset_));
  Extent size{};
  if (H5Tequal(Handle(H5Dget_type(dataset_)), type_of(type.dtype)) <= 0 ||
      H5Sget_simple_extent_ndims(space) != 2 ||
      H5Sget_simple_extent_dims(space, size.data(), nullptr) < 0 ||
      size != extent(static_cast<std::int64_t>(size[0]), type.width)) {
    throw Error(file.name(),
                fmt::format("/{} is not {} with {}", name_, name_of(type.dtype),
                            pluralize(type.width, "column")),
                "if it is damaged, copy or make it again");
  }
  rows_ = static_cast<std::int64_t>(size[0]);
}

void MatrixReader::read(std::int64_t first, std::int64_t count, void* to) const {
  if (count == 0) return;
  const Quiet quiet;
  const Handle type = type_of(type_.dtype);
  const auto [in_memory, in_file] = select_rows(dataset_, first, extent(count, type_.width));
  file_->require(H5Dread(dataset_, type, in_memory, in_file, H5P_DEFAULT, to), "read /" + name_);
}

void MatrixWriter::append(View<const std::byte> bytes) {
  const std::int64_t chunk = kChunkBytes / type_.bytes() * type_.bytes();
  for (const std::byte* from = bytes.begin(); from != bytes.end();) {
    const std::byte* to = from + std::min(bytes.end() - from, chunk - std::ssize(pending_));
    pending_.insert(pending_.end(), from, to);
    from = to;
    if (std::ssize(pending_) == chunk) write();
  }
}

void MatrixWriter::finish() {
  write();
  file_->require(dataset_.close() ? 0 : -1, "write it");
}

void MatrixWriter::write() {
  const Quiet quiet;
  const std::int64_t count = std::ssize(pending_) / type_.bytes();
  const Handle type = type_of(type_.dtype);
  if (!dataset_.is_open()) {
    const Handle space(H5Screate_simple(2, extent(0, type_.width).data(),
                                        Extent{H5S_UNLIMITED, hsize_t(type_.width)}.data()));
    const Handle links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(links, 1);
    // An array that ends before its first chunk is full gets a chunk of just its size.
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(creation, 2, extent(std::max<std::int64_t>(count, 1), type_.width).data());
    H5Pset_obj_track_times(creation, false);
    dataset_ = Handle(file_->require(
        H5Dcreate2(file_->handle(), name_.c_str(), type, space, links, creation, uncached_access()),
        "write it"));
  }
  if (count == 0) return;
  file_->require(H5Dset_extent(dataset_, extent(written_ + count, type_.width).data()), "write it");
  const auto [in_memory, in_file] = select_rows(dataset_, written_, extent(count, type_.width));
  file_->require(H5Dwrite(dataset_, type, in_memory, in_file, H5P_DEFAULT, pending_.data()),
                 "write it");
  pending_.clear();
  written_ += count;
}

}  // namespace embsim::hdf5
