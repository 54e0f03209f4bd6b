#include "runtime/sharding/input_dist_send.h"

#include <cstring>

#include "core/base/text.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

template <class T>
void put(T value, std::byte*& to) {
  std::memcpy(std::exchange(to, to + sizeof(T)), &value, sizeof(T));
}

}  // namespace

void InputDistSend::prepare_feature(int feature) {
  const TableSpec& table = layout_.table_of(feature);
  const ConstRawIdView given = batch_.indices_of(feature);
  for (std::int64_t i = 0; table.module == Module::dense && i < given.size(); ++i) {
    if (given[i] == kPruned || in_range(given[i], table.rows)) continue;
    throw Error(fmt::format("indices[{}]", batch_.first_index(feature) + i),
                fmt::format("is {}, but table {} has {}", given[i], in_quotes(table.name),
                            pluralize(table.rows, "row")),
                "hash or clamp the ids first, or choose a module for raw ids");
  }
  scales_[feature].clear();
  if (table.pooling != Pooling::mean) return;
  const BatchShape& shape = batch_.shape;
  const auto counts = [padding = table.padding_row()](RawId id) { return id != padding; };
  for (auto bag = shape.first_bag(feature); bag < shape.first_bag(feature + 1); ++bag) {
    const auto length = std::count_if(batch_.indices.begin() + batch_.offsets[bag],
                                      batch_.indices.begin() + batch_.offsets[bag + 1], counts);
    scales_[feature].push_back(1.0F / static_cast<float>(std::max<std::int64_t>(1, length)));
  }
}

const Router::Piece& InputDistSend::piece_of(const Segment& segment) const {
  return router_.pieces(segment.feature)[segment.piece];
}

std::int64_t InputDistSend::rows_of(const Segment& segment) const {
  return layout_.is_pooled() ? batch_.shape.batch_size(segment.feature, 0)
                             : piece_of(segment).count;
}

template <class T, class Size>
void InputDistSend::size_by_segment(AllToAllBuffer<T>& buffer, const Size& size_of_segment) const {
  buffer.resize(layout_.plan.ranks + 1, [&](int destination) {
    return total_of(layout_.destinations[destination].segments, size_of_segment);
  });
}

void InputDistSend::pack(const Segment& segment, std::byte*& to) const {
  const bool dense = layout_.table_of(segment.feature).module == Module::dense;
  const Row first_row = dense ? segment.shard.first_row : 0;
  for (const RawId id : piece_of(segment).of(router_.ids())) put(id - first_row, to);
  const View positions = piece_of(segment).of(router_.positions());
  if (!batch_.per_sample_weights.empty()) {
    for (const std::int32_t position : positions) put(batch_.per_sample_weights[position], to);
  }
  const BatchShape& shape = batch_.shape;
  std::int32_t end = 0;
  for (auto bag = shape.first_bag(segment.feature), last = shape.first_bag(segment.feature + 1);
       bag < last; ++bag) {
    const std::int32_t start = end;
    while (end < positions.size() && positions[end] < batch_.offsets[bag + 1]) ++end;
    put(end - start, to);
  }
}

void InputDistSend::route(Stream& stream, const JaggedView& batch) {
  copy_to_host(stream, batch, batch_);
  require_features(batch.shape, layout_.features());
  if (batch.shape.ranks() > 1)
    throw Error("batch", "has the bags of several ranks", "give each rank its own");
  if (!layout_.is_pooled() && !batch.per_sample_weights.empty())
    throw Error("per_sample_weights", "are given, but the tables do not pool", "leave them out");
  for (int f = 0; f < layout_.features(); ++f) prepare_feature(f);
  router_.route(batch_.indices,
                runs_of(batch_.shape, batch_.offsets, layout_.options.feature_table_map));

  const auto sizes_of = [&](const Segment& segment) {
    return Sizes{batch_.shape.batch_size(segment.feature, 0), piece_of(segment).count,
                 !batch_.per_sample_weights.empty()};
  };
  size_by_segment(sizes, [](const Segment& /*segment*/) { return 1; });
  size_by_segment(ids, [&](const Segment& segment) { return sizes_of(segment).bytes(); });
  for (int d = 0; d < std::ssize(layout_.destinations); ++d) {
    const std::vector<Segment>& segments = layout_.destinations[d].segments;
    std::ranges::transform(segments, sizes[d].begin(), sizes_of);
    for (std::byte* to = ids[d].data(); const Segment& segment : segments) pack(segment, to);
  }
}

template <class Float, class Visit>
void InputDistSend::each_row(Float* row, const Visit& visit) const {
  const bool pooled = layout_.is_pooled();
  const BatchShape& shape = batch_.shape;
  std::vector<std::int64_t> starts{0};  // Of each feature: its column, or under VBE its place.
  for (int f = 0; f < layout_.features(); ++f)
    starts.push_back(starts.back() +
                     (shape.is_variable() ? shape.batch_size(f, 0) : 1) * layout_.table_of(f).dim);
  for (const ShardLayout::Destination& destination : layout_.destinations) {
    for (const Segment& segment : destination.segments) {
      if (!segment.reaches(rank_)) continue;
      const View positions = piece_of(segment).of(router_.positions());
      const std::vector<float>& scales = scales_[segment.feature];
      const std::int64_t first =
          segment.shard.first_column + (pooled ? starts[segment.feature] : 0);
      const std::int64_t stride =
          pooled && !shape.is_variable() ? starts.back() : layout_.table_of(segment.feature).dim;
      for (std::int64_t r = 0, rows = rows_of(segment); r < rows; ++r, row += segment.shard.dim)
        visit(row, first + (pooled ? r : positions[r]) * stride, segment.shard.dim,
              scales.empty() ? 1.0F : scales[r], pooled && segment.adds);
    }
  }
}

void InputDistSend::assemble(const float* rows, std::span<float> output) const {
  if (!layout_.is_pooled()) std::ranges::fill(output, 0);  // For pruned ids.
  each_row(rows, [&](const float* row, std::int64_t place, int dim, float scale, bool adds) {
    float* to = &output[place];
    for (int c = 0; c < dim; ++c) to[c] = adds ? to[c] + scale * row[c] : scale * row[c];
  });
}

void InputDistSend::split(std::span<const float> grad_output, float* rows) const {
  each_row(rows, [&](float* row, std::int64_t place, int dim, float scale, bool /*adds*/) {
    for (int c = 0; c < dim; ++c) row[c] = scale * grad_output[place + c];
  });
}

void InputDistSend::size_by_id(AllToAllBuffer<float>& values) const {
  size_by_segment(values, [&](const Segment& segment) { return piece_of(segment).count; });
}

void InputDistSend::add_by_id(AllToAllBuffer<float>& values, std::span<float> sums) const {
  const float* next = values[0].data();
  for (const ShardLayout::Destination& destination : layout_.destinations) {
    for (const Segment& segment : destination.segments) {
      for (const std::int32_t position : piece_of(segment).of(router_.positions()))
        sums[position] += *next++;
    }
  }
}

}  // namespace embsim
