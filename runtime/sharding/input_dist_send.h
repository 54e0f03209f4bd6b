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
    std::int64_t bytes() const { return WireBytes::of_ids(ids, bags, weighted); }

    std::int64_t bags;
    std::int64_t ids : 63;
    bool weighted : 1;
  };
  static_assert(sizeof(Sizes) == WireBytes::kSizes);

  InputDistSend(const ShardLayout& layout, int rank)
      : layout_(layout), rank_(rank), router_(layout.routings()), scales_(layout.features()) {}

  /// Checks and copies a batch in either memory, and packs its ids for the shards. A segment's ids
  /// are followed by their weights, and then by its lengths.
  void route(Stream& stream, const JaggedView& batch);
  const JaggedBatch& batch() const { return batch_; }

  /// The segment's bags, or its ids if there is no pooling.
  std::int64_t rows_of(const ShardLayout::Segment& segment) const;
  /// Makes the output from the rows of the segments that reach this rank, which lie end to end by
  /// destination.
  void assemble(const float* rows, std::span<float> output) const;
  /// Turns the output's gradient into those of the shards' rows. This is the derivative of
  /// `assemble`.
  void split(std::span<const float> grad_output, float* rows) const;
  /// Makes room for a value of each segment for each id that was sent.
  void size_by_id(AllToAllBuffer<float>& values) const;
  /// Adds values that `size_by_id` made room for to the sums at their ids' places in the batch.
  void add_by_id(AllToAllBuffer<float>& values, std::span<float> sums) const;

  // What `route` has packed for each destination.
  AllToAllBuffer<Sizes> sizes;
  AllToAllBuffer<std::byte> ids;

 private:
  using Segment = ShardLayout::Segment;

  /// Refuses an id that is outside its dense table, and finds the scales of a mean.
  void prepare_feature(int feature);
  void pack(const Segment& segment, std::byte*& to) const;
  const Router::Piece& piece_of(const Segment& segment) const;
  /// Gives each destination room for `size_of_segment` of each of its segments.
  template <class T, class Size>
  void size_by_segment(AllToAllBuffer<T>& buffer, const Size& size_of_segment) const;
  /// Calls `visit(a shard's row, its place in the output, its width, its scale, whether it adds)`.
  template <class Float, class Visit>
  void each_row(Float* row, const Visit& visit) const;

  const ShardLayout& layout_;
  int rank_;
  JaggedBatch batch_;
  Router router_;
  /// One over the length of each bag, by feature, for the features that pool by mean.
  std::vector<std::vector<float>> scales_;
};

}  // namespace embsim
