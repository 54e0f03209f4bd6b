#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ops/id_run.h"
#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// The run of each feature of a batch with these offsets.
std::vector<IdRun> runs_of(const BatchShape& shape, const std::vector<std::int64_t>& offsets,
                           std::span<const int> feature_table_map);

void widen_to_host(Stream& stream, ConstAnyView from, std::vector<std::int64_t>& to);

/// Checks a batch in the host's memory or the backend's, and copies it with 64-bit integers.
void copy_to_host(Stream& stream, const JaggedView& batch, JaggedBatch& to);

/// A batch of raw ids on its way to becoming one of rows. Its bags are kept in the backend's
/// memory.
class RawBatch {
 public:
  explicit RawBatch(const Backend& backend)
      : offsets_(backend), weights_(backend), device_ids_(backend) {}

  /// Checks and copies a batch, which has a feature for each entry of the map.
  void take(Stream& stream, const JaggedView& batch, std::span<const int> feature_table_map);
  /// Takes a batch that must have the ids of the last one, but may have other bags or weights.
  void take_again(Stream& stream, const JaggedView& batch, std::span<const int> feature_table_map);

  /// The batch's ids, in the host's memory or the backend's.
  ConstRawIdView ids() const { return ids_; }
  /// The run of each feature.
  const std::vector<IdRun>& runs() const { return runs_; }
  /// The batch's bags, with other indices in place of its ids.
  JaggedView with(ConstAnyView indices) const {
    return {shape_, indices, offsets_.view(), weights_.view()};
  }

 private:
  BatchShape shape_;
  ConstRawIdView ids_;
  std::vector<IdRun> runs_;
  std::vector<RawId> host_ids_;
  std::vector<std::int64_t> host_offsets_;
  Buffer<std::int64_t> offsets_;
  Buffer<float> weights_;
  RawIdBuffer device_ids_;
};

/// Copies an array of any type into a buffer of the stream's backend, and returns the copy.
AnyView copy_into(Stream& stream, ConstAnyView values, Buffer<std::byte>& bytes);

}  // namespace embsim
