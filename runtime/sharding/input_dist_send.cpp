#include "runtime/sharding/input_dist_send.h"

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {
namespace {

template <class T>
void put(const std::vector<T>& values, std::byte*& to) {
  to = std::ranges::copy(std::as_bytes(std::span(values)), to).out;
}

}  // namespace

std::int64_t InputDistSend::output_size(const ShardLayout& layout, const JaggedView& batch) {
  require_features(batch.shape, layout.features());
  if (batch.shape.ranks() > 1)
    throw Error("batch", "has the bags of several ranks", "give each rank its own");
  if (!layout.is_pooled()) {
    if (!batch.per_sample_weights.empty())
      throw Error("per_sample_weights", "are given, but the tables do not pool", "leave them out");
    return batch.indices.size() * layout.table_of(0).dim;
  }
  std::int64_t size = 0;
  for (int f = 0; f < layout.features(); ++f)
    size += batch.shape.batch_size(f, 0) * layout.table_of(f).dim;
  return size;
}

void InputDistSend::bucketize(const JaggedView& batch, int feature) {
  const int t = layout_.options.feature_table_map[feature];
  const ShardedTable& table = layout_.plan.tables[t];
  const CollisionOptions& collision = layout_.options.tables[t].collision;
  const bool dense = table.spec.module == Module::dense;
  const std::int64_t blocks =
      table.sharding == Sharding::row_wise ? std::ssize(layout_.shards[t]) : 1;
  const std::int64_t block_rows = table.block_rows();
  const Buckets buckets = MapConfig{table.spec.module, table.spec.rows, collision}.buckets();
  const std::int64_t bags = batch.shape.batch_size(feature, 0);
  const bool pooled = layout_.is_pooled();
  const std::optional<Row> padding = table.spec.padding_row();

  std::vector<Piece>& pieces = pieces_[feature];
  pieces.resize(blocks);
  for (Piece& piece : pieces) {
    piece.ids.clear();
    piece.weights.clear();
    piece.positions.clear();
    piece.lengths.assign(bags, 0);
  }
  scales_[feature].clear();
  const IntArray indices(batch.indices);
  const IntArray offsets(batch.offsets);
  for (std::int64_t bag = 0, at = batch.shape.first_bag(feature); bag < bags; ++bag, ++at) {
    std::int64_t length = offsets[at + 1] - offsets[at];
    for (std::int64_t i = offsets[at]; i < offsets[at + 1]; ++i) {
      const RawId id = indices[i];
      length -= id == padding ? 1 : 0;
      if (dense && (id == kPruned || id == padding)) continue;
      if (dense && !in_range(id, table.spec.rows)) {
        throw Error(fmt::format("indices[{}]", i),
                    fmt::format("is {}, but table {} has {}", id, in_quotes(table.spec.name),
                                pluralize(table.spec.rows, "row")),
                    "hash or clamp the ids first, or choose a module for raw ids");
      }
      const std::int64_t block = blocks == 1 ? 0
                                 : dense     ? id / block_rows
                                         : EvenSplit{buckets.count, blocks}.part_of(buckets.of(id));
      Piece& piece = pieces[block];
      piece.ids.push_back(dense ? id - block * block_rows : id);
      ++piece.lengths[bag];
      if (!batch.per_sample_weights.empty()) piece.weights.push_back(batch.per_sample_weights[i]);
      if (!pooled || !batch.per_sample_weights.empty()) piece.positions.push_back(i);
    }
    if (table.spec.pooling == Pooling::mean)
      scales_[feature].push_back(1.0F / static_cast<float>(std::max<std::int64_t>(1, length)));
  }
}

const InputDistSend::Piece& InputDistSend::piece_of(const ShardLayout::Segment& segment) const {
  const std::vector<Piece>& pieces = pieces_[segment.feature];
  return pieces[pieces.size() == 1 ? 0 : segment.shard.part.index];
}

void InputDistSend::route(const JaggedView& batch, AllToAllBuffer<Sizes>& sizes,
                          AllToAllBuffer<std::byte>& ids) {
  output_size_ = output_size(layout_, batch);
  shape_ = batch.shape;
  for (int f = 0; f < layout_.features(); ++f) bucketize(batch, f);

  const int ranks = layout_.plan.ranks;
  const bool weighted = !batch.per_sample_weights.empty();
  sizes.resize(ranks, [&](int rank) { return std::ssize(layout_.ranks[rank].segments); });
  ids.resize(ranks, [&](int rank) {
    std::int64_t bytes = 0;
    for (auto next = sizes[rank].begin();
         const ShardLayout::Segment& segment : layout_.ranks[rank].segments) {
      const Piece& piece = piece_of(segment);
      *next++ = {std::ssize(piece.lengths), std::ssize(piece.ids), weighted};
      bytes += WireBytes::of_ids(std::ssize(piece.ids), std::ssize(piece.lengths), weighted);
    }
    return bytes;
  });
  for (int rank = 0; rank < ranks; ++rank) {
    for (std::byte* next = ids[rank].data();
         const ShardLayout::Segment& segment : layout_.ranks[rank].segments) {
      put(piece_of(segment).ids, next);
      put(piece_of(segment).weights, next);
      put(piece_of(segment).lengths, next);
    }
  }
}

void InputDistSend::size_rows(AllToAllBuffer<float>& rows) const {
  rows.resize(layout_.plan.ranks, [&](int rank) {
    std::int64_t size = 0;
    for (const ShardLayout::Segment& segment : layout_.ranks[rank].segments)
      size += rows_of(piece_of(segment)) * segment.shard.dim;
    return size;
  });
}

template <class Visit>
void InputDistSend::each_row(AllToAllBuffer<float>& rows, const Visit& visit) const {
  const bool pooled = layout_.is_pooled();
  std::vector<std::int64_t> starts{0};  // Of each feature: its column, or under VBE its place.
  for (int f = 0; f < layout_.features(); ++f)
    starts.push_back(starts.back() + (shape_.is_variable() ? shape_.batch_size(f, 0) : 1) *
                                         layout_.table_of(f).dim);
  for (int rank = 0; rank < layout_.plan.ranks; ++rank) {
    float* row = rows[rank].data();
    for (const ShardLayout::Segment& segment : layout_.ranks[rank].segments) {
      const Piece& piece = piece_of(segment);
      const std::vector<float>& scales = scales_[segment.feature];
      const std::int64_t first =
          segment.shard.first_column + (pooled ? starts[segment.feature] : 0);
      const std::int64_t stride =
          pooled && !shape_.is_variable() ? starts.back() : layout_.table_of(segment.feature).dim;
      for (std::int64_t r = 0; r < rows_of(piece); ++r, row += segment.shard.dim)
        visit(row, first + (pooled ? r : piece.positions[r]) * stride, segment.shard.dim,
              scales.empty() ? 1.0F : scales[r], pooled && segment.adds);
    }
  }
}

void InputDistSend::assemble(AllToAllBuffer<float>& rows, std::span<float> output) const {
  if (!layout_.is_pooled()) std::ranges::fill(output, 0);  // For pruned ids.
  each_row(rows, [&](const float* row, std::int64_t place, int dim, float scale, bool adds) {
    float* to = &output[place];
    for (int c = 0; c < dim; ++c) to[c] = adds ? to[c] + scale * row[c] : scale * row[c];
  });
}

void InputDistSend::split(std::span<const float> grad_output, AllToAllBuffer<float>& rows) const {
  size_rows(rows);
  each_row(rows, [&](float* row, std::int64_t place, int dim, float scale, bool /*adds*/) {
    for (int c = 0; c < dim; ++c) row[c] = scale * grad_output[place + c];
  });
}

void InputDistSend::size_by_id(AllToAllBuffer<float>& values) const {
  values.resize(layout_.plan.ranks, [&](int rank) {
    std::int64_t ids = 0;
    for (const ShardLayout::Segment& segment : layout_.ranks[rank].segments)
      ids += std::ssize(piece_of(segment).ids);
    return ids;
  });
}

void InputDistSend::add_by_id(AllToAllBuffer<float>& values, std::span<float> sums) const {
  for (int rank = 0; rank < layout_.plan.ranks; ++rank) {
    const float* next = values[rank].data();
    for (const ShardLayout::Segment& segment : layout_.ranks[rank].segments) {
      for (const std::int64_t position : piece_of(segment).positions) sums[position] += *next++;
    }
  }
}

}  // namespace embsim
