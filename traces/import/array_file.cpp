#include "traces/import/array_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "core/half.h"
#include "core/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr const char* kSaveAgain = "save it again with numpy.save";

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

/// Nothing if `T` cannot hold it, or if it is a float beyond the whole numbers that its type tells
/// apart.
template <class T, class Stored>
std::optional<T> convert(Stored value) {
  if constexpr (std::is_same_v<Stored, Half>) {
    const float wide = to_float(value);
    return std::is_integral_v<T> && std::abs(wide) >= 2048 ? std::nullopt : convert<T>(wide);
  } else if constexpr (std::is_floating_point_v<Stored>) {
    const bool fits =
        std::is_integral_v<T>
            ? value == std::floor(value) &&
                  std::abs(value) < std::ldexp(1.0, std::numeric_limits<Stored>::digits)
            : !(std::abs(value) > std::numeric_limits<float>::max());
    return fits ? std::optional(static_cast<T>(value)) : std::nullopt;
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace

ArrayFile::ArrayFile(Input input)
    : input_(std::move(input)),
      bytes_(open_bytes(input_)),
      header_([&](std::size_t count) { return bytes_->take(count); }, input_.name) {
  const std::string& descr = header_.descr;
  if (descr.find_first_of("<>|") != 0 ||
      !with_type(descr.substr(1), [&](auto value) { element_bytes_ = sizeof value; })) {
    throw Error(name(), "has elements of type " + in_quotes(descr),
                "convert it with astype to integers or floats");
  }
  if (header_.shape.empty() || header_.shape.size() > 2) {
    throw Error(name(), "has " + counted(std::ssize(header_.shape), "dimension"),
                "give it one or two");
  }
  if (!bytes_->seek(header_.bytes)) return;
  const auto present =
      static_cast<std::int64_t>(std::filesystem::file_size(input_.path)) - header_.bytes;
  if (present == size() * element_bytes_) return;
  throw Error(
      name(),
      fmt::format("holds {} of data, which its shape does not match", counted(present, "byte")),
      kSaveAgain);
}

template <class T>
std::vector<T> ArrayFile::read(std::int64_t first, std::int64_t count) {
  std::string bytes =
      header_.fortran_order && !is_flat() ? in_c_order(first, count) : stored(first, count);
  for (auto at = bytes.begin(); header_.descr[0] == '>' && at != bytes.end();
       at += element_bytes_) {
    std::reverse(at, at + element_bytes_);
  }
  std::vector<T> values(count);
  with_type(std::string_view(header_.descr).substr(1), [&](auto value) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(&value, &bytes[i * sizeof value], sizeof value);
      const std::optional<T> converted = convert<T>(value);
      if (!converted) {
        throw Error(fmt::format("{}: element {}", name(), first + i),
                    std::is_integral_v<T>
                        ? "is a float that is not whole, or so large that it may have lost digits"
                        : "is too large for fp32",
                    "save ids, offsets and times as integers, and other values as float32");
      }
      values[i] = *converted;
    }
  });
  return values;
}

void ArrayFile::require_end() {
  if (position_ != size() && position_ > 0) stored(size() - 1, 1);
  if (position_ != size() || bytes_->take(1).empty()) return;
  throw Error(name(), "holds more data than its shape declares", kSaveAgain);
}

std::string ArrayFile::stored(std::int64_t first, std::int64_t count) {
  constexpr std::int64_t kMostAtOnce = 1 << 22;
  const std::int64_t start = header_.bytes + first * element_bytes_;
  if (count > 0 && first != position_ && !bytes_->seek(start)) {
    bytes_ = copy_to_disk(*open_bytes(input_));
    if (!bytes_->seek(start)) throw Error(name(), "ends before its shape says", kSaveAgain);
  }
  std::string bytes;
  for (std::int64_t left = count * element_bytes_; left > 0; left -= kMostAtOnce) {
    const std::string more = bytes_->take(std::min(left, kMostAtOnce));
    if (std::ssize(more) < std::min(left, kMostAtOnce))
      throw Error(name(), "ends before its shape says", kSaveAgain);
    bytes += more;
  }
  if (count > 0) position_ = first + count;
  return bytes;
}

/// Reads the columns that the run crosses, each as far as the run has rows.
std::string ArrayFile::in_c_order(std::int64_t first, std::int64_t count) {
  std::vector<std::string> columns;
  for (std::int64_t i = 0; i < std::min(count, width()); ++i) {
    const std::int64_t element = first + i;
    columns.push_back(stored(element % width() * rows() + element / width(),
                             (count - i + width() - 1) / width()));
  }
  std::string bytes;
  for (std::int64_t i = 0; i < count; ++i)
    bytes.append(columns[i % width()], i / width() * element_bytes_, element_bytes_);
  return bytes;
}

template std::vector<std::int64_t> ArrayFile::read(std::int64_t, std::int64_t);
template std::vector<float> ArrayFile::read(std::int64_t, std::int64_t);

}  // namespace embsim
