#pragma once

#include <vector>

#include "runtime/sharding/input_dist_send.h"

namespace embsim {

/// All ranks' lookups of this rank's shards, in one step. Each group gets them as a variable batch.
/// Without pooling, each id is a bag.
class InputDistRecv {
 public:
  InputDistRecv(const ShardLayout& layout, int rank, const Backend& backend);

  /// Makes room for what the ranks have told of.
  void expect(AllToAllBuffer<InputDistSend::Sizes>& sizes, AllToAllBuffer<std::byte>& ids) const;
  void regroup(AllToAllBuffer<InputDistSend::Sizes>& sizes, AllToAllBuffer<std::byte>& ids);

  JaggedView batch(std::size_t group) const { return groups_[group].batch.view(); }
  /// The groups' outputs, and later their gradients, end to end in the backend's memory.
  View<float> rows() const { return rows_.view(); }
  View<float> rows(std::size_t group) const {
    const std::vector<std::int64_t>& starts = groups_[group].starts;
    return rows().subview(starts.front(), starts.back() - starts.front());
  }

  /// Makes room for all groups' rows, by the rank that they are for.
  void size_rows(AllToAllBuffer<float>& buffer) const;
  void pack_rows(Stream& stream, AllToAllBuffer<float>& buffer) const;
  void unpack_rows(Stream& stream, AllToAllBuffer<float>& buffer) const;
  /// Packs a value for each id of each group's batch, by the rank that sent the id.
  void pack_by_id(AllToAllBuffer<InputDistSend::Sizes>& sizes,
                  const std::vector<std::vector<float>>& by_group,
                  AllToAllBuffer<float>& buffer) const;

 private:
  struct Group {
    JaggedBatch batch;
    std::vector<std::int64_t> starts;  ///< Of its rows for each rank, within `rows_`.
  };

  /// Calls `visit(some of a group's rows, their place in the buffer)`.
  template <class Visit>
  void each_run(AllToAllBuffer<float>& buffer, const Visit& visit) const;

  const ShardLayout& layout_;
  const ShardLayout::Rank& own_;
  std::vector<Group> groups_;
  Buffer<float> rows_;
};

}  // namespace embsim
