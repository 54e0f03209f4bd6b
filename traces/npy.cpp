#include "traces/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "core/files.h"
#include "core/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr const char* kSaveAgain = "save it again with numpy.save";
/// By `DType`.
constexpr std::array<std::string_view, 5> kDescrs{"<f4", "<f2", "<V2", "<i4", "<i8"};

/// The Python dictionary at the start of the file.
class Header {
 public:
  Header(std::istream& file, std::string place) : place_(std::move(place)) {
    std::array<char, 8> start{};
    file.read(start.data(), start.size());
    if (std::string_view(start.data(), 6) != "\x93NUMPY" || start[6] < 1 || start[6] > 3) {
      throw Error(place_, "is not a .npy file", kSaveAgain);
    }
    std::uint32_t length = 0;
    file.read(reinterpret_cast<char*>(&length), start[6] == 1 ? 2 : 4);
    text_.resize(std::min<std::uint32_t>(length, 1 << 16));
    if (!file.read(text_.data(), std::ssize(text_)) || text_.size() != length) fail();
  }

  DType dtype() const {
    const std::string_view descr = between("'descr'", '\'', '\'');
    if (descr == "|V2") return DType::bf16;
    const auto* known = std::find(kDescrs.begin(), kDescrs.end(), descr);
    if (known != kDescrs.end()) return static_cast<DType>(known - kDescrs.begin());
    throw Error(place_, formatted("has elements of type {}", in_quotes(descr)),
                "convert it with astype to float32, float16, bfloat16, int32 or int64");
  }

  std::vector<std::int64_t> shape() const {
    if (between("'fortran_order'", ':', ',').find("False") == std::string_view::npos) {
      throw Error(place_, "is in Fortran order", "save numpy.ascontiguousarray of it");
    }
    std::vector<std::int64_t> shape;
    for (std::string part : split(between("'shape'", '(', ')'), ',')) {
      std::erase(part, ' ');
      if (part.empty()) continue;
      const char* last = part.data() + part.size();
      const auto [end, problem] = std::from_chars(part.data(), last, shape.emplace_back());
      if (problem != std::errc() || end != last || shape.back() < 0) fail();
    }
    return shape;
  }

 private:
  [[noreturn]] void fail() const { throw Error(place_, "has a damaged header", kSaveAgain); }

  /// What lies between the first `open` after `key` and the next `close`.
  std::string_view between(std::string_view key, char open, char close) const {
    const std::size_t at = text_.find(key);
    if (at == std::string::npos) fail();
    const std::size_t first = text_.find(open, at + key.size());
    if (first == std::string::npos) fail();
    const std::size_t last = text_.find(close, first + 1);
    if (last == std::string::npos) fail();
    return std::string_view(text_).substr(first + 1, last - first - 1);
  }

  std::string place_;
  std::string text_;
};

}  // namespace

HostArray read_npy(const std::filesystem::path& path) {
  std::ifstream file = open_input(path);
  const Header header(file, path.string());
  const DType dtype = header.dtype();
  const std::vector<std::int64_t> shape = header.shape();

  // The file's size is checked first, so that a wrong header cannot ask for any amount of memory.
  std::int64_t declared = size_of(dtype);
  bool overflows = false;
  for (const std::int64_t extent : shape) {
    overflows |= __builtin_mul_overflow(declared, extent, &declared);
  }
  const auto present = static_cast<std::int64_t>(std::filesystem::file_size(path)) - file.tellg();
  if (overflows || declared != present) {
    throw Error(
        path.string(),
        formatted("holds {} of data, which its shape does not match", counted(present, "byte")),
        kSaveAgain);
  }
  HostArray array(dtype, shape);
  if (!file.read(reinterpret_cast<char*>(array.bytes().data()), declared)) {
    throw Error(path.string(), "cannot be read to its end", kSaveAgain);
  }
  return array;
}

std::string to_npy(const HostArray& array) {
  std::string shape;
  for (const std::int64_t extent : array.shape()) shape += formatted("{},", extent);
  std::string header = formatted("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                                 kDescrs[static_cast<int>(array.dtype())], shape);
  // With the ten bytes before it and a newline, it fills whole blocks of 64.
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  std::string bytes("\x93NUMPY\x01\x00", 8);
  bytes += {static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return bytes.append(header).append(static_cast<const char*>(array.view().data()),
                                     array.view().bytes());
}

}  // namespace embsim
