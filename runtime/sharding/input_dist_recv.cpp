#include "runtime/sharding/input_dist_recv.h"

#include <cstring>
#include <numeric>

namespace embsim {
namespace {

using Sizes = InputDistSend::Sizes;

template <class T>
void take(const std::byte*& from, std::int64_t count, std::vector<T>& values) {
  if (count == 0) return;
  values.resize(values.size() + count);
  std::memcpy(&values[values.size() - count], std::exchange(from, from + count * sizeof(T)),
              count * sizeof(T));
}

void append(const Sizes& sizes, bool pooled, const std::byte*& from,
            std::vector<std::int32_t>& lengths, JaggedBatch& batch) {
  if (sizes.weighted) batch.per_sample_weights.resize(batch.indices.size(), 1);
  take(from, sizes.ids, batch.indices);
  if (sizes.weighted) take(from, sizes.ids, batch.per_sample_weights);
  lengths.clear();
  take(from, sizes.bags, lengths);
  if (!pooled) lengths.assign(sizes.ids, 1);
  for (const std::int32_t length : lengths) batch.offsets.push_back(batch.offsets.back() + length);
}

}  // namespace

InputDistRecv::InputDistRecv(const ShardLayout& layout, int rank, const Backend& backend)
    : layout_(layout), own_(layout.ranks[rank]), groups_(own_.groups.size()), rows_(backend) {}

void InputDistRecv::expect(AllToAllBuffer<Sizes>& sizes, AllToAllBuffer<std::byte>& ids) const {
  ids.resize(layout_.plan.ranks, [&](int rank) {
    std::int64_t bytes = 0;
    for (const Sizes& segment : sizes[rank]) bytes += segment.bytes();
    return bytes;
  });
}

void InputDistRecv::regroup(AllToAllBuffer<Sizes>& sizes, AllToAllBuffer<std::byte>& ids) {
  const int ranks = layout_.plan.ranks;
  std::vector<const std::byte*> next;
  for (int rank = 0; rank < ranks; ++rank) next.push_back(ids[rank].data());
  std::vector<std::int32_t> lengths;
  std::int64_t size = 0;
  for (std::size_t segment = 0, g = 0; g < groups_.size(); ++g) {
    auto& [batch, starts] = groups_[g];
    batch.indices.clear();
    batch.per_sample_weights.clear();
    batch.offsets.resize(1);
    starts.assign(ranks + 1, 0);
    starts[0] = size;
    std::vector<std::vector<std::int64_t>> bags(own_.groups[g].shard_of_segment.size());
    for (std::vector<std::int64_t>& by_rank : bags) {
      for (int rank = 0; rank < ranks; ++rank) {
        append(sizes[rank][segment], layout_.is_pooled(), next[rank], lengths, batch);
        starts[rank + 1] +=
            by_rank.emplace_back(std::ssize(lengths)) * own_.segments[segment].shard.dim;
      }
      ++segment;
    }
    if (!batch.per_sample_weights.empty()) batch.per_sample_weights.resize(batch.indices.size(), 1);
    batch.shape = BatchShape::variable(bags);
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    size = starts.back();
  }
  rows_.resize(size);
}

void InputDistRecv::size_rows(AllToAllBuffer<float>& buffer) const {
  buffer.resize(layout_.plan.ranks, [&](int rank) {
    std::int64_t size = 0;
    for (const Group& group : groups_) size += group.starts[rank + 1] - group.starts[rank];
    return size;
  });
}

template <class Visit>
void InputDistRecv::each_run(AllToAllBuffer<float>& buffer, const Visit& visit) const {
  for (int rank = 0; rank < layout_.plan.ranks; ++rank) {
    float* next = buffer[rank].data();
    for (const Group& group : groups_) {
      const View<float> run =
          rows().subview(group.starts[rank], group.starts[rank + 1] - group.starts[rank]);
      visit(run, View(std::exchange(next, next + run.size()), run.size()));
    }
  }
}

void InputDistRecv::pack_rows(Stream& stream, AllToAllBuffer<float>& buffer) const {
  size_rows(buffer);
  each_run(buffer, [&](View<float> rows, View<float> part_of_buffer) {
    stream.copy(rows, part_of_buffer);
  });
}

void InputDistRecv::unpack_rows(Stream& stream, AllToAllBuffer<float>& buffer) const {
  each_run(buffer, [&](View<float> rows, View<float> part_of_buffer) {
    stream.copy(part_of_buffer, rows);
  });
}

void InputDistRecv::pack_by_id(AllToAllBuffer<Sizes>& sizes,
                               const std::vector<std::vector<float>>& by_group,
                               AllToAllBuffer<float>& buffer) const {
  const int ranks = layout_.plan.ranks;
  buffer.resize(ranks, [&](int rank) {
    std::int64_t ids = 0;
    for (const Sizes& segment : sizes[rank]) ids += segment.ids;
    return ids;
  });
  std::vector<float*> next;
  for (int rank = 0; rank < ranks; ++rank) next.push_back(buffer[rank].data());
  for (std::size_t segment = 0, g = 0; g < groups_.size(); ++g) {
    const float* from = by_group[g].data();
    for (const std::size_t end = segment + own_.groups[g].shard_of_segment.size(); segment < end;
         ++segment) {
      for (int rank = 0; rank < ranks; ++rank) {
        const std::int64_t ids = sizes[rank][segment].ids;
        next[rank] = std::copy_n(std::exchange(from, from + ids), ids, next[rank]);
      }
    }
  }
}

}  // namespace embsim
