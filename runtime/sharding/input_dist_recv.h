#pragma once

#include <vector>

#include "runtime/sharding/input_dist_send.h"

namespace embsim {

/// All ranks' lookups of this rank's shards in one step, and its own lookups of its replicas. Each
/// group gets them as a variable batch. Without pooling, each id is a bag.
///
/// Segments are numbered in the order of the groups. The replicas' reader is numbered as a rank
/// after the last, like their destination.
class InputDistRecv {
 public:
  /// What one reader looks up in one segment.
  struct Piece {
    std::int64_t first = 0;  ///< Where the piece starts in `rows`.
    std::int64_t count = 0;  ///< The piece's floats in `rows`.
    std::int64_t ids = 0;
  };

  InputDistRecv(const ShardLayout& layout, int rank, const Backend& backend);

  /// Learns from every rank how much it will send. Returns the bytes that this rank sent.
  std::int64_t exchange_sizes(Communicator& ranks, InputDistSend& send);
  /// Takes every rank's ids. Returns the bytes that this rank sent.
  std::int64_t exchange_ids(Communicator& ranks, InputDistSend& send);
  /// Joins all ranks' ids into a batch for each group.
  void regroup();

  const JaggedBatch& batch(std::size_t group) const { return groups_[group].batch; }
  /// The groups' outputs, and later their gradients, end to end in the backend's memory.
  View<float> rows() const { return rows_.view(); }
  /// One group's part of `rows`, or of a copy of those.
  View<float> part_of(View<float> all, std::size_t group) const {
    return all.subview(groups_[group].first, groups_[group].count);
  }
  const Piece& piece(int segment, int reader) const { return pieces_[segment][reader]; }

  /// Packs a value for each id of each group's batch, by the reader that sent the id.
  void pack_by_id(const std::vector<std::vector<float>>& by_group,
                  AllToAllBuffer<float>& buffer) const;

 private:
  struct Group {
    const ShardLayout::Group& layout;
    int first_reader;
    int readers;
    JaggedBatch batch{};
    // The group's floats within `rows_`.
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  /// Finds where each piece's rows lie, once the groups have their batches.
  void place_rows();

  const ShardLayout& layout_;
  int rank_;
  AllToAllBuffer<InputDistSend::Sizes> sizes_;
  AllToAllBuffer<std::byte> ids_;
  std::vector<Group> groups_;
  std::vector<std::vector<Piece>> pieces_;
  Buffer<float> rows_;
};

}  // namespace embsim
