#pragma once

#include <vector>

#include "runtime/sharding/input_dist_send.h"

namespace embsim {

/// All ranks' lookups of this rank's shards, in one step. Each group gets them as a variable batch.
/// Without pooling, each id is a bag.
class InputDistRecv {
 public:
  InputDistRecv(const ShardLayout& layout, int rank, const Backend& backend);

  /// Learns from every rank how much it will send.
  void exchange_sizes(Communicator& ranks, InputDistSend& send);
  void exchange_ids(Communicator& ranks, InputDistSend& send);
  /// Joins all ranks' ids into a batch for each group.
  void regroup();

  JaggedView batch(std::size_t group) const { return groups_[group].batch.view(); }
  /// The groups' outputs, and later their gradients, end to end in the backend's memory.
  View<float> rows() const { return rows_.view(); }
  View<float> rows(std::size_t group) const {
    const std::vector<std::int64_t>& starts = groups_[group].starts;
    return rows().subview(starts.front(), starts.back() - starts.front());
  }

  /// Makes room for all groups' rows, by the rank that they are for.
  void size_rows(AllToAllBuffer<float>& buffer) const;
  /// Copies all groups' rows to a buffer that `size_rows` has sized, or back from that buffer.
  void copy_rows(Stream& stream, AllToAllBuffer<float>& buffer, bool to_buffer) const;
  /// Packs a value for each id of each group's batch, by the rank that sent the id.
  void pack_by_id(const std::vector<std::vector<float>>& by_group, AllToAllBuffer<float>& buffer);

 private:
  struct Group {
    JaggedBatch batch;
    /// Where the group's rows for each rank start, within `rows_`.
    std::vector<std::int64_t> starts;
  };

  const ShardLayout& layout_;
  const ShardLayout::Rank& own_;
  AllToAllBuffer<InputDistSend::Sizes> sizes_;
  AllToAllBuffer<std::byte> ids_;
  std::vector<Group> groups_;
  Buffer<float> rows_;
};

}  // namespace embsim
