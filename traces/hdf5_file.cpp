#include "traces/hdf5_file.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/hdf5_calls.h"

namespace embsim::hdf5 {
namespace {

static_assert(std::is_same_v<hid_t, std::int64_t>);

constexpr std::int64_t kChunkElements = 1 << 16;
constexpr const char* kForeignHint =
    "docs/reference/traces.md and docs/reference/checkpoints.md give the formats";

template <class T>
hid_t native_type() {
  return std::is_same_v<T, float> ? H5T_NATIVE_FLOAT : H5T_NATIVE_INT64;
}

std::atomic<bool> has_failed = false;

/// HDF5's own exit handler crashes on a file that could not be closed, as on a full disk, and
/// complains after a damaged one. So if
/// nobody has started the library yet, one that knows better takes its place.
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

/// Selects part of a dataset, and describes as many elements in memory.
std::pair<Handle, Handle> select(hid_t dataset, hsize_t first, hsize_t count) {
  Handle in_file(H5Dget_space(dataset));
  if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &first, nullptr, &count, nullptr) < 0) return {};
  return {Handle(H5Screate_simple(1, &count, nullptr)), std::move(in_file)};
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

std::string File::text(const char* attribute) const {
  const Quiet quiet;
  const std::string action = fmt::format("read the attribute \"{}\"", attribute);
  const Handle object(require(H5Aopen(handle_, attribute, H5P_DEFAULT), action));
  const Handle type(H5Aget_type(object));
  if (H5Tget_class(type) != H5T_STRING ||
      H5Sget_simple_extent_npoints(Handle(H5Aget_space(object))) != 1) {
    throw Error(name_, fmt::format("the attribute \"{}\" is not a string", attribute),
                kForeignHint);
  }
  if (H5Tis_variable_str(type) > 0) {
    char* characters = nullptr;
    require(H5Aread(object, type, static_cast<void*>(&characters)), action);
    const std::unique_ptr<char, herr_t (*)(void*)> owner(characters, H5free_memory);
    return characters == nullptr ? "" : characters;
  }
  std::string text(H5Tget_size(type), '\0');
  require(H5Aread(object, type, text.data()), action);
  return text.substr(0, text.find('\0'));
}

std::int64_t File::integer(const char* attribute) const {
  const Quiet quiet;
  const std::string action = fmt::format("read the attribute \"{}\"", attribute);
  const Handle object(require(H5Aopen(handle_, attribute, H5P_DEFAULT), action));
  if (H5Tget_class(Handle(H5Aget_type(object))) != H5T_INTEGER ||
      H5Sget_simple_extent_npoints(Handle(H5Aget_space(object))) != 1) {
    throw Error(name_, fmt::format("the attribute \"{}\" is not an integer", attribute),
                kForeignHint);
  }
  std::int64_t value = 0;
  require(H5Aread(object, H5T_NATIVE_INT64, &value), action);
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

template <class T>
ArrayReader<T>::ArrayReader(const File& file, std::string name)
    : file_(&file), name_(std::move(name)) {
  const Quiet quiet;
  const auto fail = [&](const char* cause) {
    throw Error(file.name(), fmt::format("/{} {}", name_, cause),
                "see docs/reference/traces.md for the format");
  };
  if (!file.has_array(name_)) fail("is missing");
  dataset_ = Handle(
      file.require(H5Dopen2(file.handle(), name_.c_str(), uncached_access()), "open /" + name_));

  // HDF5 would clamp or round any other type without a word.
  const Handle type(H5Dget_type(dataset_));
  const bool fits =
      std::is_same_v<T, float>
          ? H5Tget_class(type) == H5T_FLOAT && H5Tget_size(type) <= sizeof(T)
          : H5Tget_class(type) == H5T_INTEGER &&
                H5Tget_size(type) + (H5Tget_sign(type) == H5T_SGN_2 ? 0 : 1) <= sizeof(T);
  if (!fits) fail(std::is_same_v<T, float> ? "is not float32" : "is not int64");
  if (H5Pall_filters_avail(Handle(H5Dget_create_plist(dataset_))) <= 0) {
    throw Error(file.name(),
                fmt::format("/{} is compressed with a filter that HDF5 lacks here", name_),
                "write it with gzip, or without compression");
  }
  narrow_ = H5Tequal(type, H5T_NATIVE_INT32) > 0;
  const Handle space(H5Dget_space(dataset_));
  if (H5Sget_simple_extent_ndims(space) != 1) fail("is not one-dimensional");
  size_ = file.require(H5Sget_simple_extent_npoints(space), "open /" + name_);
}

template <class T>
void ArrayReader<T>::read(std::int64_t first, std::int64_t count, std::vector<T>& values) const {
  const Quiet quiet;
  if (first < 0 || count < 0 || count > size_ - first) {
    throw Error(file_->name(),
                fmt::format("/{} has {}, but {} are wanted from position {}", name_,
                            pluralize(size_, "element"), count, first),
                "if it is damaged or incomplete, copy or import it again");
  }
  values.resize(count);
  if (count == 0) return;
  const auto [in_memory, in_file] = select(dataset_, first, count);
  staging_.resize(narrow_ ? count : 0);
  const hid_t type = narrow_ ? H5T_NATIVE_INT32 : native_type<T>();
  void* target = narrow_ ? static_cast<void*>(staging_.data()) : values.data();
  if (H5Dread(dataset_, type, in_memory, in_file, H5P_DEFAULT, target) < 0) {
    file_->require(-1, "read /" + name_);
  }
  std::copy(staging_.begin(), staging_.end(), values.begin());
}

template <class T>
void ArrayWriter<T>::append(View<const T> values) {
  for (const T* from = values.begin(); from != values.end();) {
    const T* to = from + std::min<std::int64_t>(values.end() - from, kChunkElements - pending());
    if (storage_.narrow) {
      narrow_pending_.insert(narrow_pending_.end(), from, to);
    } else {
      pending_.insert(pending_.end(), from, to);
    }
    from = to;
    if (pending() == kChunkElements) write();
  }
}

template <class T>
void ArrayWriter<T>::finish() {
  write();
  file_->require(dataset_.close() ? 0 : -1, "write it");
}

template <class T>
void ArrayWriter<T>::write() {
  const Quiet quiet;
  const std::int64_t count = pending();
  const hid_t type = storage_.narrow ? H5T_NATIVE_INT32 : native_type<T>();
  const hsize_t size = written_ + count;
  if (!dataset_.is_open()) {
    // An array that ends before its first chunk is full gets a chunk of just its size.
    const hsize_t chunk = std::clamp<std::int64_t>(count, 1, kChunkElements);
    const hsize_t unlimited = H5S_UNLIMITED;
    const Handle space(H5Screate_simple(1, &size, &unlimited));
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(creation, 1, &chunk);
    H5Pset_obj_track_times(creation, false);
    if (storage_.checksummed) H5Pset_fletcher32(creation);
    dataset_ = Handle(file_->require(H5Dcreate2(file_->handle(), name_.c_str(), type, space,
                                                H5P_DEFAULT, creation, uncached_access()),
                                     "write it"));
  }
  if (count == 0) return;
  file_->require(H5Dset_extent(dataset_, &size), "write it");
  const auto [in_memory, in_file] = select(dataset_, written_, count);
  const void* values =
      storage_.narrow ? static_cast<void*>(narrow_pending_.data()) : pending_.data();
  file_->require(H5Dwrite(dataset_, type, in_memory, in_file, H5P_DEFAULT, values), "write it");
  pending_.clear();
  narrow_pending_.clear();
  written_ += count;
}

template class ArrayReader<std::int64_t>;
template class ArrayReader<float>;
template class ArrayWriter<std::int64_t>;
template class ArrayWriter<float>;

}  // namespace embsim::hdf5
