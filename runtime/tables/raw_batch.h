#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// Consecutive ids of one table.
struct IdRun {
  int table;
  std::int64_t first;
  std::int64_t count;

  bool operator==(const IdRun&) const = default;
};

/// A batch of raw ids on its way to becoming one of rows. Its bags are kept in the backend's
/// memory.
class RawBatch {
 public:
  explicit RawBatch(const Backend& backend) : offsets_(backend), weights_(backend) {}

  /// Checks a batch in the host's memory or the backend's. It has a feature for each entry of the
  /// map.
  void take(Stream& stream, const JaggedView& batch, std::span<const int> feature_table_map);

  /// In either memory. They may be the batch's own, and so not outlive it.
  View<const RawId> ids() const { return ids_; }
  /// By feature.
  const std::vector<IdRun>& runs() const { return runs_; }
  /// The same bags, of other indices.
  JaggedView with(ConstAnyView indices) const {
    return {shape_, indices, offsets_.view(), weights_.view()};
  }

 private:
  BatchShape shape_;
  View<const RawId> ids_;
  std::vector<IdRun> runs_;
  std::vector<RawId> widened_ids_;
  std::vector<std::int64_t> host_offsets_;
  Buffer<std::int64_t> offsets_;
  Buffer<float> weights_;
};

}  // namespace embsim
