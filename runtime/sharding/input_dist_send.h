#pragma once

#include <vector>

#include "runtime/sharding/layout.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {

/// A batch on the rank that read it: its ids as they go to the shards, and their output as it comes
/// back. Shards only sum, so a mean is taken here, over the whole bag. Pruned ids and padding are
/// not sent.
class InputDistSend {
 public:
  /// What one rank tells a shard of one segment.
  struct Sizes {
    std::int64_t bags;
    std::int64_t ids : 63;
    bool weighted : 1;
  };
  static_assert(sizeof(Sizes) == WireBytes::kSizes);

  explicit InputDistSend(const ShardLayout& layout)
      : layout_(layout), pieces_(layout.features()), scales_(layout.features()) {}

  static std::int64_t output_size(const ShardLayout& layout, const JaggedView& batch);

  /// Takes a batch in the host's memory. A segment's ids are followed by their weights, and then by
  /// its lengths.
  void route(const JaggedView& batch, AllToAllBuffer<Sizes>& sizes, AllToAllBuffer<std::byte>& ids);

  /// Makes room for a row of each segment for each bag, or for each id if there is no pooling.
  void size_rows(AllToAllBuffer<float>& rows) const;
  void assemble(AllToAllBuffer<float>& rows, std::span<float> output) const;
  /// Its derivative.
  void split(std::span<const float> grad_output, AllToAllBuffer<float>& rows) const;
  /// Makes room for a value of each segment for each id that was sent.
  void size_by_id(AllToAllBuffer<float>& values) const;
  /// Adds those values at their ids' places in a weighted batch.
  void add_by_id(AllToAllBuffer<float>& values, std::span<float> sums) const;

  std::int64_t output_size() const { return output_size_; }

 private:
  /// One feature's ids for one block of its table's rows.
  struct Piece {
    std::vector<RawId> ids;
    std::vector<float> weights;
    std::vector<std::int32_t> lengths;
    std::vector<std::int64_t> positions;  ///< In the batch, if it is weighted or not pooled.
  };

  void bucketize(const JaggedView& batch, int feature);
  const Piece& piece_of(const ShardLayout::Segment& segment) const;
  std::int64_t rows_of(const Piece& piece) const {
    return layout_.is_pooled() ? std::ssize(piece.lengths) : std::ssize(piece.ids);
  }
  /// Calls `visit(a shard's row, its place in the output, its width, its scale, whether it adds)`.
  template <class Visit>
  void each_row(AllToAllBuffer<float>& rows, const Visit& visit) const;

  const ShardLayout& layout_;
  std::vector<std::vector<Piece>> pieces_;  ///< By feature.
  std::vector<std::vector<float>> scales_;  ///< By feature and bag, for a mean.
  BatchShape shape_;
  std::int64_t output_size_ = 0;
};

}  // namespace embsim
