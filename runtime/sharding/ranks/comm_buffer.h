#pragma once

#include <cstdint>
#include <vector>

#include "embsim/sharding.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {

/// One side of an all-to-all of floats, which may travel in narrower types. They are rounded as by
/// FBGEMM's `QuantizedCommCodec`: clamped to the type's range, and then to nearest even.
class CommBuffer {
 public:
  /// Consecutive floats that go to one rank, or come from it, in one type.
  struct Run {
    int rank;
    std::int64_t count;
    CommDtype dtype;
  };

  void clear() { runs_.clear(); }
  /// Adds a run after those of lower ranks. The rank after the last takes no part in the
  /// collective.
  void add(const Run& run) { runs_.push_back(run); }
  /// Makes room for the runs' floats, which are left unspecified.
  void allocate(int ranks);
  /// The runs' floats, end to end.
  float* data() { return floats_[0].data(); }

  /// Sends each rank its runs, as `AllToAllBuffer::exchange` does. Returns the bytes that were
  /// sent.
  std::int64_t exchange(Communicator& ranks, CommBuffer& received);

 private:
  bool is_narrow() const;
  /// Gives each rank room for `size_of_run` of each of its runs.
  template <class T, class Size>
  void size_by_run(AllToAllBuffer<T>& buffer, int ranks, const Size& size_of_run) const;

  std::vector<Run> runs_;
  AllToAllBuffer<float> floats_;
  AllToAllBuffer<std::byte> encoded_;
};

}  // namespace embsim
