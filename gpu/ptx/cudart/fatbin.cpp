#include "gpu/ptx/cudart/fatbin.h"

#include <zstd.h>

#include <cstdint>

#include "embsim/error.h"

// NVIDIA does not document the container. These layouts are those of CUDA 12 and 13.

namespace embsim::ptx {
namespace {

struct Container {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t bytes;
};

struct Wrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const Container* container;
};

/// The header of one cubin or one text of PTX.
struct Image {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes;
  std::uint32_t unused[2];
  std::uint32_t target;
  std::uint64_t name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t plain_bytes;
};

constexpr std::uint32_t kMagic = 0xba55ed50;
constexpr std::uint16_t kPtx = 1;
constexpr std::uint64_t kLz4 = 0x2000, kZstd = 0x8000;
constexpr const char* kPlace = "the program's device code";

}  // namespace

std::string ptx_of(const void* registered) {
  const Container* container = static_cast<const Wrapper*>(registered)->container;
  if (container->magic != kMagic) throw Error(kPlace, "is in a format that the interpreter lacks");
  const Image* chosen = nullptr;
  const char* first = reinterpret_cast<const char*>(container) + container->header_bytes;
  for (const char* at = first; at < first + container->bytes;) {
    const auto* image = reinterpret_cast<const Image*>(at);
    if (image->kind == kPtx && (chosen == nullptr || image->target > chosen->target))
      chosen = image;
    at += image->header_bytes + image->padded_bytes;
  }
  if (chosen == nullptr) {
    throw Error(kPlace, "has no PTX",
                "compile for a virtual architecture too, as -arch=sm_80 does");
  }
  if ((chosen->flags & kLz4) != 0) {
    throw Error(kPlace, "is compressed with LZ4", "compile with --no-compress");
  }
  const char* payload = reinterpret_cast<const char*>(chosen) + chosen->header_bytes;
  std::string text(payload, chosen->padded_bytes);
  if ((chosen->flags & kZstd) != 0) {
    text.resize(chosen->plain_bytes);
    const auto status =
        ZSTD_decompress(text.data(), text.size(), payload, chosen->compressed_bytes);
    if (ZSTD_isError(status) != 0) throw Error(kPlace, ZSTD_getErrorName(status));
  }
  return text.substr(0, text.find('\0'));
}

}  // namespace embsim::ptx
