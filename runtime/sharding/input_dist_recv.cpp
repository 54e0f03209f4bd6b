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

void InputDistRecv::exchange_sizes(Communicator& ranks, InputDistSend& send) {
  sizes_.resize(ranks.ranks(), [&](int /*rank*/) { return std::ssize(own_.segments); });
  send.sizes.exchange(ranks, sizes_);
}

void InputDistRecv::exchange_ids(Communicator& ranks, InputDistSend& send) {
  ids_.resize(ranks.ranks(), [&](int rank) { return total_of(sizes_[rank], &Sizes::bytes); });
  send.ids.exchange(ranks, ids_);
}

void InputDistRecv::regroup() {
  const int ranks = layout_.plan.ranks;
  std::vector<const std::byte*> next;
  for (int rank = 0; rank < ranks; ++rank) next.push_back(ids_[rank].data());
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
        append(sizes_[rank][segment], layout_.is_pooled(), next[rank], lengths, batch);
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
    return total_of(
        groups_, [=](const Group& group) { return group.starts[rank + 1] - group.starts[rank]; });
  });
}

void InputDistRecv::copy_rows(Stream& stream, AllToAllBuffer<float>& buffer, bool to_buffer) const {
  float* next = buffer[0].data();
  for (int rank = 0; rank < layout_.plan.ranks; ++rank) {
    for (const auto& [batch, starts] : groups_) {
      const View<float> own = rows().subview(starts[rank], starts[rank + 1] - starts[rank]);
      const View<float> packed(std::exchange(next, next + own.size()), own.size());
      if (to_buffer) {
        stream.copy(own, packed);
      } else {
        stream.copy(packed, own);
      }
    }
  }
}

void InputDistRecv::pack_by_id(const std::vector<std::vector<float>>& by_group,
                               AllToAllBuffer<float>& buffer) {
  const int ranks = layout_.plan.ranks;
  const auto ids_of = [](const Sizes& segment) -> std::int64_t { return segment.ids; };
  buffer.resize(ranks, [&](int rank) { return total_of(sizes_[rank], ids_of); });
  std::vector<float*> next;
  for (int rank = 0; rank < ranks; ++rank) next.push_back(buffer[rank].data());
  for (std::size_t segment = 0, g = 0; g < groups_.size(); ++g) {
    const float* from = by_group[g].data();
    for (const std::size_t end = segment + own_.groups[g].shard_of_segment.size(); segment < end;
         ++segment) {
      for (int rank = 0; rank < ranks; ++rank) {
        const std::int64_t ids = sizes_[rank][segment].ids;
        next[rank] = std::copy_n(std::exchange(from, from + ids), ids, next[rank]);
      }
    }
  }
}

}  // namespace embsim
