#include "traces/hdf5_file.h"

#include <hdf5.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <type_traits>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"

namespace embsim::hdf5 {
namespace {

static_assert(std::is_same_v<hid_t, std::int64_t>);

/// While a `Quiet` lives, HDF5 prints no errors; and if HDF5 has no lock of its own, no other
/// thread calls it. A program that links embsim keeps its own setting.
class Quiet {
 public:
  Quiet() : turn_(take_turn()) {
    H5Eget_auto2(H5E_DEFAULT, &printer_, &argument_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet() { H5Eset_auto2(H5E_DEFAULT, printer_, argument_); }

 private:
  static std::unique_lock<std::recursive_mutex> take_turn() {
#ifdef H5_HAVE_THREADSAFE
    return {};
#else
    // The mutex is never destroyed, since files may be closed as the program ends.
    static auto* const kMutex = new std::recursive_mutex;
    return std::unique_lock(*kMutex);
#endif
  }

  std::unique_lock<std::recursive_mutex> turn_;
  H5E_auto2_t printer_ = nullptr;
  void* argument_ = nullptr;
};

std::atomic<bool> has_failed = false;

/// HDF5's own exit handler crashes on a file that could not be closed, as on a full disk, and
/// complains after a damaged one. So if nobody has started the library yet, a handler that knows
/// better takes its place.
void replace_exit_handler() {
  if (H5dont_atexit() < 0) return;
  std::atexit([] {
    if (!has_failed) H5close();
  });
}

/// The root of the library's latest failure, in its own words.
std::string last_failure() {
  has_failed = true;
  std::string cause = "unknown HDF5 error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);

  // A failed system call comes with a page of details around the one that matters.
  constexpr std::string_view kSystem = "error message = '";
  if (const std::size_t at = cause.find(kSystem); at != std::string::npos) {
    cause.erase(0, at + kSystem.size());
    cause.erase(std::min(cause.find('\''), cause.size()));
  }
  return cause.starts_with("truncated file") ? "the file is truncated" : printable(cause);
}

/// A new file needs no lock, since nobody else knows its name, and a forked child would keep one.
Handle access_without_locks() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
  return access;
}

/// Moves chunks straight between the file and the caller, with no copy in HDF5's cache.
Handle uncached_access() {
  Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  H5Pset_chunk_cache(access, 0, 0, 1);
  return access;
}

/// HDF5 has no 16-bit floats built in, but any reader understands one that is spelt out.
Handle type_of(DType dtype) {
  const hid_t integer = dtype == DType::int32 ? H5T_STD_I32LE : H5T_STD_I64LE;
  Handle type(H5Tcopy(is_float(dtype) ? H5T_IEEE_F32LE : integer));
  if (size_of(dtype) != 2) return type;
  const std::size_t exponent_bits = dtype == DType::fp16 ? 5 : 8;
  H5Tset_fields(type, 15, 15 - exponent_bits, exponent_bits, 0, 15 - exponent_bits);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, (1 << (exponent_bits - 1)) - 1);
  return type;
}

/// Whether int64 or float32 holds every value of a type. HDF5 would clamp or round in silence.
bool fits(hid_t type, DType dtype) {
  if (is_float(dtype)) return H5Tget_class(type) == H5T_FLOAT && H5Tget_size(type) <= 4;
  return H5Tget_class(type) == H5T_INTEGER &&
         H5Tget_size(type) + (H5Tget_sign(type) == H5T_SGN_2 ? 0 : 1) <= 8;
}

/// Rows and columns. For a flat array, HDF5 reads only the first.
using Extent = std::array<hsize_t, 2>;

/// Describes `count` rows in memory, and selects as many of a dataset.
std::pair<Handle, Handle> select_rows(hid_t dataset, hsize_t first, hsize_t count) {
  Handle in_file(H5Dget_space(dataset));
  Extent size{};
  const int rank = H5Sget_simple_extent_dims(in_file, size.data(), nullptr);
  size[0] = count;
  const Extent start{first, 0};
  if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, size.data(), nullptr) < 0)
    return {};
  return {Handle(H5Screate_simple(rank, size.data(), nullptr)), std::move(in_file)};
}

std::string reading_of(const char* attribute) {
  return fmt::format("read the attribute \"{}\"", attribute);
}

}  // namespace

bool Handle::close() {
  if (!is_open()) return true;
  const Quiet quiet;
  const bool closed = H5Idec_ref(std::exchange(id_, -1)) >= 0;
  if (!closed) has_failed = true;
  return closed;
}

bool has_signature(const std::filesystem::path& path) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  return read_start(path, kSignature.size()) == kSignature;
}

bool has_format(const std::filesystem::path& path, std::string_view format,
                const std::string& array) {
  if (!has_signature(path)) return false;
  try {
    const File file = File::open(path);
    return file.text("format") == format && (array.empty() || file.has_array(array));
  } catch (const Error&) {
    return false;
  }
}

File::File(std::string name, bool writing) : name_(std::move(name)), writing_(writing) {
  replace_exit_handler();
}

File File::open(const std::filesystem::path& path) {
  File file(path.string(), false);
  const Quiet quiet;
  // The lock keeps out a file that is being written. NFS and the like may have no locks.
  const Handle unlocked = access_without_locks();
  hid_t id = H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  if (id < 0 && last_failure() != std::strerror(EAGAIN))
    id = H5Fopen(path.c_str(), H5F_ACC_RDONLY, unlocked);
  file.handle_ = Handle(file.require(id, "open it"));
  return file;
}

File File::create(const std::string& path, std::string name) {
  File file(std::move(name), true);
  const Quiet quiet;
  // The layout of HDF5 1.10 checksums all metadata, and every later library reads it.
  const Handle access = access_without_locks();
  file.require(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "create it");
  // Without times, the same content gives the same bytes.
  const Handle creation(H5Pcreate(H5P_FILE_CREATE));
  H5Pset_obj_track_times(creation, false);
  file.handle_ =
      Handle(file.require(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access), "create it"));
  return file;
}

bool File::has_array(const std::string& array) const {
  const Quiet quiet;
  return require(H5Lexists(handle_, array.c_str(), H5P_DEFAULT), "look for /" + array) > 0;
}

bool File::has_attribute(const char* attribute) const {
  const Quiet quiet;
  return require(H5Aexists(handle_, attribute), "read its attributes") > 0;
}

Handle File::open_attribute(const char* attribute, bool is_text) const {
  Handle object(require(H5Aopen(handle_, attribute, H5P_DEFAULT), reading_of(attribute)));
  if (H5Tget_class(Handle(H5Aget_type(object))) == (is_text ? H5T_STRING : H5T_INTEGER) &&
      H5Sget_simple_extent_npoints(Handle(H5Aget_space(object))) == 1)
    return object;
  const char* kind = is_text ? "a string" : "an integer";
  throw Error(name_, fmt::format("the attribute \"{}\" is not {}", attribute, kind),
              "docs/reference/traces.md and docs/reference/checkpoints.md give the formats");
}

std::string File::text(const char* attribute) const {
  const Quiet quiet;
  const Handle object = open_attribute(attribute, /*is_text=*/true);
  const Handle type(H5Aget_type(object));
  if (H5Tis_variable_str(type) > 0) {
    char* characters = nullptr;
    require(H5Aread(object, type, static_cast<void*>(&characters)), reading_of(attribute));
    const std::unique_ptr<char, herr_t (*)(void*)> owner(characters, H5free_memory);
    return characters == nullptr ? "" : characters;
  }
  std::string text(H5Tget_size(type), '\0');
  require(H5Aread(object, type, text.data()), reading_of(attribute));
  return text.substr(0, text.find('\0'));
}

std::int64_t File::integer(const char* attribute) const {
  const Quiet quiet;
  const Handle object = open_attribute(attribute, /*is_text=*/false);
  std::int64_t value = 0;
  require(H5Aread(object, H5T_NATIVE_INT64, &value), reading_of(attribute));
  return value;
}

void File::set(const char* attribute, const std::string& text) {
  // A string of fixed length is stored with the metadata, under its checksum.
  const Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, text.size() + 1);
  H5Tset_cset(type, H5T_CSET_UTF8);
  write_attribute(attribute, type, text.c_str());
}

void File::set(const char* attribute, std::int64_t integer) {
  write_attribute(attribute, H5T_NATIVE_INT64, &integer);
}

void File::write_attribute(const char* attribute, hid_t type, const void* value) {
  const Quiet quiet;
  const Handle scalar(H5Screate(H5S_SCALAR));
  const Handle object(
      require(H5Acreate2(handle_, attribute, type, scalar, H5P_DEFAULT, H5P_DEFAULT), "write it"));
  require(H5Awrite(object, type, value), "write it");
}

void File::finish() {
  const Quiet quiet;
  require(H5Fflush(handle_, H5F_SCOPE_LOCAL), "write it");
  require(handle_.close() ? 0 : -1, "write it");
}

std::int64_t File::require(std::int64_t status, const std::string& action) const {
  if (status >= 0) return status;
  const std::string cause = last_failure();
  if (cause == std::strerror(EAGAIN)) {
    throw Error(name_, "another program has it open for writing", "close it there first");
  }
  throw Error(name_, fmt::format("cannot {}: {}", action, cause),
              writing_ ? "choose a folder that is writable and has room"
                       : "if it is damaged or incomplete, copy or make it again");
}

MatrixReader::MatrixReader(const File& file, std::string name, const RowType& type)
    : file_(&file), name_(std::move(name)) {
  const Quiet quiet;
  const auto fail = [&](const std::string& cause,
                        const char* hint = "see docs/reference/traces.md for the format") {
    throw Error(file.name(), fmt::format("/{} {}", name_, cause), hint);
  };
  const bool is_flat = type.width == 0;
  if (is_flat && !file.has_array(name_)) fail("is missing");
  dataset_ = Handle(
      file.require(H5Dopen2(file.handle(), name_.c_str(), uncached_access()), "open /" + name_));
  const Handle stored(H5Dget_type(dataset_));
  is_int32_ = is_flat && H5Tequal(stored, H5T_NATIVE_INT32) > 0;
  type_ = type_of(is_int32_ ? DType::int32 : type.dtype);
  std::array<hsize_t, H5S_MAX_RANK> size{};
  const int rank = H5Sget_simple_extent_dims(Handle(H5Dget_space(dataset_)), size.data(), nullptr);
  rows_ = static_cast<std::int64_t>(size[0]);

  if (is_flat) {
    if (!fits(stored, type.dtype)) fail(is_float(type.dtype) ? "is not float32" : "is not int64");
    if (H5Pall_filters_avail(Handle(H5Dget_create_plist(dataset_))) <= 0)
      fail("is compressed with a filter that HDF5 lacks here",
           "write it with gzip, or without compression");
    if (rank != 1) fail("is not one-dimensional");
    file.require(rows_, "open /" + name_);
  } else if (H5Tequal(stored, type_) <= 0 || rank != 2 || std::cmp_not_equal(size[1], type.width)) {
    fail(fmt::format("is not {} with {}", name_of(type.dtype), pluralize(type.width, "column")),
         "if it is damaged, copy or make it again");
  }
}

void MatrixReader::read(std::int64_t first, std::int64_t count, void* to) const {
  if (count == 0) return;
  const Quiet quiet;
  const auto [in_memory, in_file] = select_rows(dataset_, first, count);
  file_->require(H5Dread(dataset_, type_, in_memory, in_file, H5P_DEFAULT, to), "read /" + name_);
}

template <class T>
void MatrixReader::read(std::int64_t first, std::int64_t count, std::vector<T>& values) const {
  if (first < 0 || count < 0 || count > rows_ - first) {
    throw Error(file_->name(),
                fmt::format("/{} has {}, but {} are wanted from position {}", name_,
                            pluralize(rows_, "element"), count, first),
                "if it is damaged or incomplete, copy or import it again");
  }
  values.resize(count);
  if (!is_int32_) return read(first, count, values.data());
  staging_.resize(count);
  read(first, count, staging_.data());
  std::ranges::copy(staging_, values.begin());
}

template void MatrixReader::read(std::int64_t, std::int64_t, std::vector<std::int64_t>&) const;
template void MatrixReader::read(std::int64_t, std::int64_t, std::vector<float>&) const;

template <class Stored, class T>
void MatrixWriter::append_as(View<const T> values) {
  constexpr std::int64_t kSize = sizeof(Stored);
  // A chunk has 2^16 rows of a flat array, and up to 256 KiB of any other.
  const std::int64_t full =
      type_.bytes() * (type_.width == 0 ? 1 << 16 : (1 << 18) / type_.bytes());
  for (const T* from = values.begin(); from != values.end();) {
    const std::int64_t count = std::min(values.end() - from, (full - held_) / kSize);
    chunk_.resize(std::max(std::ssize(chunk_), held_ + count * kSize));
    std::copy_n(from, count, reinterpret_cast<Stored*>(&chunk_[held_]));
    from += count;
    held_ += count * kSize;
    if (held_ == full) write();
  }
}

void MatrixWriter::append(View<const std::byte> bytes) { append_as<std::byte>(bytes); }
void MatrixWriter::append_floats(View<const float> floats) { append_as<float>(floats); }

void MatrixWriter::append_integers(View<const std::int64_t> integers) {
  // HDF5 itself is slow to narrow.
  if (type_.dtype == DType::int32) {
    append_as<std::int32_t>(integers);
  } else {
    append_as<std::int64_t>(integers);
  }
}

void MatrixWriter::finish() {
  write();
  file_->require(dataset_.close() ? 0 : -1, "write it");
}

void MatrixWriter::write() {
  const Quiet quiet;
  const hsize_t count = held_ / type_.bytes();
  const hsize_t width = type_.width;
  const Extent size{written_ + count, width};
  const Handle type = type_of(type_.dtype);
  if (!dataset_.is_open()) {
    const int rank = width == 0 ? 1 : 2;
    const Handle space(H5Screate_simple(rank, size.data(), Extent{H5S_UNLIMITED, width}.data()));
    const Handle links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(links, 1);
    // An array that ends before its first chunk is full gets a chunk of just its size.
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(creation, rank, Extent{std::max<hsize_t>(count, 1), width}.data());
    H5Pset_obj_track_times(creation, false);
    if (checksummed_) H5Pset_fletcher32(creation);
    dataset_ = Handle(file_->require(
        H5Dcreate2(file_->handle(), name_.c_str(), type, space, links, creation, uncached_access()),
        "write it"));
  }
  if (count == 0) return;
  file_->require(H5Dset_extent(dataset_, size.data()), "write it");
  const auto [in_memory, in_file] = select_rows(dataset_, written_, count);
  file_->require(H5Dwrite(dataset_, type, in_memory, in_file, H5P_DEFAULT, chunk_.data()),
                 "write it");
  written_ = rows();
  held_ = 0;
}

}  // namespace embsim::hdf5
