#include <algorithm>
#include <bit>
#include <cstring>

#include "core/portable/element_math.h"
#include "gpu/kernels/staging.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// Each upload starts at a multiple of this in the ring, so that it is read in whole sectors.
constexpr std::int64_t kAlignment = 32;

}  // namespace

Staging::Staging(const Backend& backend, cudaStream_t stream)
    : backend_(backend), stream_(stream), ring_(backend) {
  for (EventHandle& event : last_upload_) event = create_event();
  grow(kLeastSegmentBytes);
}

void Staging::upload(View<const std::byte> from, std::byte* to) {
  if (from.size() > segment_bytes()) grow(2 * from.size());
  for (std::int64_t done = 0; done < from.size();) {
    const std::int64_t bytes = std::min(from.size() - done, segment_bytes());
    if (used_ + bytes > segment_bytes()) start_next_segment();
    std::byte* staged = ring_.data() + segment_ * segment_bytes() + used_;
    std::memcpy(staged, from.data() + done, bytes);
    check_status(cudaMemcpyAsync(to + done, staged, bytes, cudaMemcpyDefault, stream_), "copying");
    used_ += ceil_div(bytes, kAlignment) * kAlignment;
    done += bytes;
  }
}

// A download has the whole ring, since the stream runs it after every upload that is queued.
void Staging::download(const std::byte* from, View<std::byte> to) {
  if (to.size() > ring_.size()) grow(to.size() / kSegments + 1);
  for (std::int64_t done = 0; done < to.size(); done += ring_.size()) {
    const std::int64_t bytes = std::min(to.size() - done, ring_.size());
    check_status(cudaMemcpyAsync(ring_.data(), from + done, bytes, cudaMemcpyDefault, stream_),
                 "copying");
    check_status(cudaStreamSynchronize(stream_), "waiting for the GPU");
    std::memcpy(to.data() + done, ring_.data(), bytes);
  }
  used_ = 0;
}

bool Staging::grow(std::int64_t wanted_segment_bytes) {
  const auto bytes = static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::min(wanted_segment_bytes, kMostSegmentBytes)));
  if (bytes <= segment_bytes()) return false;
  Buffer<std::byte> larger(backend_, kSegments * bytes, Residence::host);
  outgrown_.push_back(std::exchange(ring_, std::move(larger)));
  is_in_use_ = {};
  used_ = 0;
  return true;
}

void Staging::start_next_segment() {
  check_status(cudaEventRecord(last_upload_[segment_].get(), stream_), "recording an event");
  is_in_use_[segment_] = true;
  const int next = (segment_ + 1) % kSegments;
  cudaEvent_t last_upload = last_upload_[next].get();
  if (is_in_use_[next] && !is_reached(last_upload) && !grow(2 * segment_bytes()))
    check_status(cudaEventSynchronize(last_upload), "waiting for the GPU");
  segment_ = next;
  used_ = 0;
}

}  // namespace embsim::EMBSIM_GPU
