#include "traces/npy.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr const char* kSaveAgain = "save it again with numpy.save";
constexpr std::int64_t kMostElements = std::int64_t{1} << 56;
constexpr std::uint32_t kMostHeaderText = 1 << 16;
/// NumPy's name for each `DType`.
constexpr std::array<std::string_view, 6> kDescrs{"<f4", "<f2", "<V2", "<i4", "<i8", "|u1"};

[[noreturn]] void fail_on_header(const std::string& place) {
  throw Error(place, "has a damaged header", kSaveAgain);
}

/// In the header's Python dictionary, what lies between the first `open` after `key` and the next
/// `close`.
std::string between(const std::string& text, std::string_view key, char open, char close,
                    const std::string& place) {
  const std::size_t at = text.find(key);
  const std::size_t first = at == std::string::npos ? at : text.find(open, at + key.size());
  const std::size_t last = first == std::string::npos ? first : text.find(close, first + 1);
  if (last == std::string::npos) fail_on_header(place);
  return text.substr(first + 1, last - first - 1);
}

DType dtype_of(const NpyHeader& header, const std::string& place) {
  if (header.descr == "|V2") return DType::bf16;
  const auto* known = std::find(kDescrs.begin(), kDescrs.end(), header.descr);
  if (known != kDescrs.end()) return static_cast<DType>(known - kDescrs.begin());
  throw Error(place, fmt::format("has elements of type {}", in_quotes(header.descr)),
              "convert it with astype to float32, float16, bfloat16, int32 or int64");
}

}  // namespace

NpyHeader::NpyHeader(std::string_view start, const std::string& place) {
  if (start.size() < 8 || !start.starts_with("\x93NUMPY") || start[6] < 1 || start[6] > 3) {
    throw Error(place, "is not a .npy file", kSaveAgain);
  }
  std::uint32_t length = 0;
  bytes = 8 + start.copy(reinterpret_cast<char*>(&length), start[6] == 1 ? 2 : 4, 8);
  const std::string text(start.substr(bytes, std::min(length, kMostHeaderText)));
  if (text.size() != length) fail_on_header(place);
  bytes += length;

  const bool has_fields = between(text, "'descr'", ':', '\'', place).find('[') != std::string::npos;
  descr = has_fields ? "record" : between(text, "'descr'", '\'', '\'', place);
  const std::string order = between(text, "'fortran_order'", ':', ',', place);
  fortran_order = order.find("True") != std::string::npos;
  if (!fortran_order && order.find("False") == std::string::npos) fail_on_header(place);
  for (const absl::string_view extent :
       absl::StrSplit(between(text, "'shape'", '(', ')', place), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &shape.emplace_back()) || shape.back() < 0) fail_on_header(place);
    if (__builtin_mul_overflow(elements, shape.back(), &elements) || elements > kMostElements) {
      throw Error(place, "declares more than 2^56 elements", kSaveAgain);
    }
  }
}

void require_npy_size(std::int64_t declared, std::int64_t present, const std::string& place) {
  if (declared == present) return;
  throw Error(
      place,
      fmt::format("holds {} of data, which its shape does not match", pluralize(present, "byte")),
      kSaveAgain);
}

std::string npy_header(DType dtype, const std::vector<std::int64_t>& shape) {
  std::string extents;
  for (const std::int64_t extent : shape) extents += fmt::format("{},", extent);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                                   kDescrs[static_cast<int>(dtype)], extents);
  // With the ten bytes before it and a newline, it fills whole blocks of 64.
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  std::string bytes("\x93NUMPY\x01\x00", 8);
  bytes += {static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return bytes + header;
}

HostArray read_npy(const std::filesystem::path& path) {
  const NpyHeader header(read_start(path, std::size_t{2} * kMostHeaderText), path.string());
  const DType dtype = dtype_of(header, path.string());
  if (header.fortran_order)
    throw Error(path.string(), "is in Fortran order", "save numpy.ascontiguousarray of it");

  // The file's size is checked first, so that a wrong header cannot ask for any amount of memory.
  const auto present = static_cast<std::int64_t>(std::filesystem::file_size(path)) - header.bytes;
  require_npy_size(header.elements * size_of(dtype), present, path.string());
  HostArray array(dtype, header.shape);
  char* elements = reinterpret_cast<char*>(array.bytes().data());
  if (!open_input(path).seekg(header.bytes).read(elements, present)) {
    throw Error(path.string(), "cannot be read to its end", kSaveAgain);
  }
  return array;
}

std::string to_npy(const HostArray& array) {
  return npy_header(array.dtype(), array.shape())
      .append(static_cast<const char*>(array.view().data()), array.view().bytes());
}

}  // namespace embsim
