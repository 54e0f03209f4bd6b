#include "traces/recording/share.h"

#include <array>
#include <cstring>
#include <span>

#include "core/base/files.h"
#include "traces/format.h"
#include "traces/xxh3.h"

namespace embsim::recording {
namespace {

constexpr std::string_view kFirstLine = "embsim-share 1\n";

struct FrameStart {
  std::uint64_t bytes;  ///< The size of the arrays that follow.
  std::uint64_t checksum;
};

/// In a frame, each array follows its number of bytes.
template <class... Arrays>
std::string frame_of(const Arrays&... arrays) {
  std::string frame(sizeof(FrameStart), '\0');
  frame.reserve((frame.size() + ... + (sizeof(std::uint64_t) + std::span(arrays).size_bytes())));
  for (const std::span<const std::byte> array :
       {std::span<const std::byte>(std::as_bytes(std::span(arrays)))...}) {
    const std::uint64_t bytes = array.size();
    frame.append(reinterpret_cast<const char*>(&bytes), sizeof bytes);
    frame.append(reinterpret_cast<const char*>(array.data()), bytes);
  }
  const std::string_view content = std::string_view(frame).substr(sizeof(FrameStart));
  const FrameStart start{content.size(), Xxh3().add(content).value()};
  std::memcpy(frame.data(), &start, sizeof start);
  return frame;
}

/// Fills the arrays from a frame's content, and returns whether it had them all.
template <class... Arrays>
bool unpack(std::string_view content, Arrays&... arrays) {
  const auto take = [&](auto& array) {
    std::uint64_t bytes = 0;
    if (content.copy(reinterpret_cast<char*>(&bytes), sizeof bytes) < sizeof bytes) return false;
    content.remove_prefix(sizeof bytes);
    if (bytes > content.size() || bytes % sizeof(array[0]) != 0) return false;
    array.resize(bytes / sizeof(array[0]));
    content.remove_prefix(content.copy(reinterpret_cast<char*>(array.data()), bytes));
    return true;
  };
  return (take(arrays) && ...);
}

}  // namespace

bool is_share(const std::filesystem::path& path) {
  return read_start(path, kFirstLine.size()) == kFirstLine;
}

std::string encode(const ShareHeader& header) {
  return std::string(kFirstLine) +
         frame_of(std::array<std::int64_t, 2>{header.rank, header.world_size},
                  trace_format::schema_to_json(header.schema));
}

std::string encode(std::int64_t step, const TraceBatch& batch) {
  const JaggedBatch& sparse = batch.sparse;
  return frame_of(std::array{step, batch.samples}, trace_format::batch_sizes(sparse.shape),
                  sparse.offsets, sparse.indices, batch.timestamps, sparse.per_sample_weights,
                  batch.labels, batch.dense);
}

ShareReader::ShareReader(std::filesystem::path path)
    : path_(std::move(path)),
      size_(static_cast<std::int64_t>(std::filesystem::file_size(path_))),
      position_(kFirstLine.size()) {}

std::optional<ShareReader> ShareReader::open(const std::filesystem::path& path) {
  if (!is_share(path)) return std::nullopt;
  ShareReader share(path);
  const auto frame = share.next_frame();
  std::vector<std::int64_t> ranks;
  std::string schema;
  if (!frame || !unpack(*frame, ranks, schema) || ranks.size() != 2) return std::nullopt;
  share.header_ = {static_cast<int>(ranks[0]), static_cast<int>(ranks[1]),
                   trace_format::schema_from_json(schema)};
  return share;
}

std::optional<std::int64_t> ShareReader::next(TraceBatch& batch) {
  const auto frame = next_frame();
  JaggedBatch& sparse = batch.sparse;
  std::vector<std::int64_t> numbers;
  std::vector<std::int64_t> sizes;
  if (!frame ||
      !unpack(*frame, numbers, sizes, sparse.offsets, sparse.indices, batch.timestamps,
              sparse.per_sample_weights, batch.labels, batch.dense) ||
      numbers.size() != 2)
    return std::nullopt;
  batch.samples = numbers[1];
  sparse.shape = trace_format::shape_of(static_cast<int>(header_.schema.features.size()),
                                        batch.samples, sizes);
  return numbers[0];
}

std::optional<std::string> ShareReader::next_frame() {
  std::ifstream file = open_input(path_);
  FrameStart start{};
  const std::int64_t left = size_ - position_ - std::int64_t{sizeof start};
  file.seekg(position_).read(reinterpret_cast<char*>(&start), sizeof start);
  if (!file || left < 0 || start.bytes > static_cast<std::uint64_t>(left)) return std::nullopt;
  std::string content(start.bytes, '\0');
  if (!file.read(content.data(), std::ssize(content)) ||
      Xxh3().add(content).value() != start.checksum) {
    is_damaged_ = std::ssize(content) < left;
    return std::nullopt;
  }
  position_ += std::int64_t{sizeof start} + std::ssize(content);
  return content;
}

}  // namespace embsim::recording
