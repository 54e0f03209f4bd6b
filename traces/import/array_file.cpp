#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/text.h"
#include "core/portable/half.h"
#include "traces/import/arrays.h"
#include "traces/npy.h"

namespace embsim {
namespace {

/// Calls `use` with a value of the type that NumPy spells so, without the byte order.
template <class Use>
bool with_type(std::string_view code, const Use& use) {
  const auto is = [&](std::string_view name, auto value) {
    return code == name && (use(value), true);
  };
  return is("i1", std::int8_t()) || is("i2", std::int16_t()) || is("i4", std::int32_t()) ||
         is("i8", std::int64_t()) || is("u1", std::uint8_t()) || is("u2", std::uint16_t()) ||
         is("u4", std::uint32_t()) || is("u8", std::uint64_t()) || is("b1", std::uint8_t()) ||
         is("f2", Half()) || is("f4", float()) || is("f8", double());
}

/// A file's bytes. A mapping needs no open file, and outlives a temporary one.
struct Mapping {
  explicit Mapping(const Input& input) {
    const std::size_t size = file_size(input.path);
    const int file = open(input.path.c_str(), O_RDONLY | O_CLOEXEC);
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    if (start == MAP_FAILED)
      throw Error(input.name, "is empty, or cannot be mapped", "copy it to a local disk");
    owner = {start, [size](void* mapped) { munmap(mapped, size); }};
    bytes = {static_cast<const char*>(start), size};
  }

  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

NumberArray array_in(Mapping file, const std::string& name) {
  const NpyHeader header(
      [&](std::size_t count) {
        return std::string(
            std::exchange(file.bytes, file.bytes.substr(std::min(count, file.bytes.size())))
                .substr(0, count));
      },
      name);
  NumberArray array(name, header.descr, header.shape, header.fortran_order, file.bytes, file.owner);
  array.is_mapped = true;
  return array;
}

}  // namespace

NumberArray::NumberArray(std::string place, std::string descr, std::vector<std::int64_t> shape,
                         bool fortran_order, std::string_view bytes,
                         std::shared_ptr<const void> owner)
    : name(std::move(place)),
      descr_(std::move(descr)),
      shape_(std::move(shape)),
      fortran_order_(fortran_order),
      bytes_(bytes),
      owner_(std::move(owner)) {
  std::int64_t element_bytes = 0;
  if (descr_.find_first_of("<>|") != 0 ||
      !with_type(descr_.substr(1), [&](auto value) { element_bytes = sizeof value; }))
    throw Error(name, "has elements of type " + in_quotes(descr_),
                "convert it with astype to integers or floats");
  if (shape_.empty() || shape_.size() > 2)
    throw Error(name, "has " + pluralize(std::ssize(shape_), "dimension"), "give it one or two");
  require_npy_size(size() * element_bytes, std::ssize(bytes), name);
}

TypedColumn NumberArray::read(std::int64_t first, std::int64_t count, std::int64_t stride) const {
  TypedColumn column;
  with_type(std::string_view(descr_).substr(1), [&]<class T>(T value) {
    auto& values = column.values.emplace < std::is_integral_v<T> ? 0 : 1 > (count);
    for (std::int64_t i = 0, at = first; i < count; ++i, at += stride) {
      std::memcpy(
          &value,
          &bytes_[(fortran_order_ ? at % width() * rows() + at / width() : at) * sizeof value],
          sizeof value);
      if (descr_[0] == '>') std::ranges::reverse(std::as_writable_bytes(std::span(&value, 1)));
      if constexpr (std::is_same_v<T, Half>) {
        values[i] = to_float(value);
      } else {
        values[i] = value;  // NOLINT(bugprone-signed-char-misuse): i1 is a number.
      }
    }
    column.exact_below = sizeof value == 2 ? 0x1p11 : sizeof value == 4 ? 0x1p24 : 0x1p53;
  });
  // So memory follows the block, and not the file.
  constexpr std::uintptr_t kWindow = 1 << 21;
  const auto start = reinterpret_cast<std::uintptr_t>(bytes_.data());
  const std::uintptr_t skipped = -start % kWindow;
  const std::uintptr_t passed = size() == 0 ? 0 : bytes_.size() / size() * first;
  if (is_mapped && passed > skipped + 2 * kWindow)
    madvise(
        const_cast<char*>(bytes_.data()) + skipped + ((passed - skipped) / kWindow - 2) * kWindow,
        2 * kWindow, MADV_DONTNEED);
  return column;
}

std::vector<std::int64_t> NumberArray::integers(std::int64_t first, std::int64_t count) const {
  TypedColumn column = read(first, count);
  if (column.values.index() == 0) return std::move(get<0>(column.values));
  std::vector<std::int64_t> whole;
  for (const double value : get<1>(column.values)) {
    if (value != std::floor(value) || !(std::abs(value) < column.exact_below))
      throw Error(name, "has a float that is not whole, or may have lost digits",
                  "save it as integers");
    whole.push_back(static_cast<std::int64_t>(value));
  }
  return whole;
}

ArraySet map_arrays(const Input& input, const Request& request) {
  Mapping file(uncompressed(input));
  if (!file.bytes.starts_with("PK")) return {input.name, {{"", array_in(file, input.name)}}};
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_read_new(), archive_read_free);
  const auto require = [&](std::int64_t status) {
    return status >= 0
               ? status
               : throw Error(input.name, "its zip data is truncated or damaged", "save it again");
  };
  archive_read_support_format_zip_seekable(zip.get());
  require(archive_read_open_memory(zip.get(), file.bytes.data(), file.bytes.size()));
  ArraySet set{input.name};
  for (archive_entry* entry = nullptr;
       require(archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    const std::filesystem::path path =
        archive_entry_pathname(entry) == nullptr ? "?" : archive_entry_pathname(entry);
    if (path.extension() != ".npy")
      throw Error(
          input.name,
          "is a zip archive of other files than NumPy arrays, such as " + in_quotes(path.string()),
          "unpack it; save a workbook as CSV");
    if (!set.takes(path.stem(), request)) continue;
    const std::string name = input.name + ": " + path.string();
    // A member that is not compressed is read where it lies, once its checksum has been checked.
    Mapping member = file;
    if (std::string_view(archive_format_name(zip.get())).find("uncompressed") ==
        std::string_view::npos) {
      member = Mapping(spooled(name, [&](std::span<char> to) {
        return require(archive_read_data(zip.get(), to.data(), to.size()));
      }));
    } else {
      const void* data = nullptr;
      std::size_t size = 0;
      la_int64_t offset = 0;
      require(archive_read_data_block(zip.get(), &data, &size, &offset));
      member.bytes = {static_cast<const char*>(data), size};
      while (require(archive_read_data_block(zip.get(), &data, &size, &offset)) != ARCHIVE_EOF)
        continue;
    }
    set.add(path.stem(), array_in(member, name));
  }
  return set;
}

}  // namespace embsim
