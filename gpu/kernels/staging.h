#pragma once

#include <array>
#include <vector>

#include "gpu/kernels/events.h"

namespace embsim::EMBSIM_GPU {

/// The pinned memory through which one stream copies from and to pageable memory. CUDA's own copy
/// of pageable memory may block the host until all the stream's earlier work is done.
///
/// The memory is a ring of segments, which uploads fill in turn. An event marks the last upload
/// from each segment. If the next segment is still being read, the ring is replaced by one twice as
/// large, and only at its largest size does the host wait.
class Staging {
 public:
  /// The stream's GPU must be current, here and in every other call.
  Staging(const Backend& backend, cudaStream_t stream);

  /// Queues a copy to the GPU. The source may be reused on return.
  void upload(View<const std::byte> from, std::byte* to);
  /// Copies from the GPU, and waits for the stream.
  void download(const std::byte* from, View<std::byte> to);

 private:
  static constexpr int kSegments = 8;
  static constexpr std::int64_t kLeastSegmentBytes = 64 << 10;
  static constexpr std::int64_t kMostSegmentBytes = 8 << 20;

  std::int64_t segment_bytes() const { return ring_.size() / kSegments; }
  /// Replaces the ring by one whose segments have at least so many bytes, within the bounds.
  /// Returns false if that ring would be no larger.
  bool grow(std::int64_t wanted_segment_bytes);
  void start_next_segment();

  const Backend& backend_;
  cudaStream_t stream_;
  Buffer<std::byte> ring_;
  /// The earlier rings, which are kept because freeing one would wait for the whole GPU.
  std::vector<Buffer<std::byte>> outgrown_;
  std::array<EventHandle, kSegments> last_upload_;
  std::array<bool, kSegments> is_in_use_{};  ///< Whether the segment's event is of this ring.
  int segment_ = 0;
  std::int64_t used_ = 0;  ///< The bytes that uploads have taken of the present segment.
};

}  // namespace embsim::EMBSIM_GPU
