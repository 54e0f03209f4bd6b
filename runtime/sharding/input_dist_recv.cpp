#include "runtime/sharding/input_dist_recv.h"

#include <cstring>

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
    : layout_(layout), rank_(rank), rows_(backend) {
  const int ranks = layout.plan.ranks;
  for (const ShardLayout::Group* group : layout.groups_of(rank)) {
    const bool has_replicas = group->reduction == ShardLayout::Reduction::gradients;
    groups_.push_back({*group, has_replicas ? ranks : 0, has_replicas ? 1 : ranks});
    pieces_.insert(pieces_.end(), group->shard_of_segment.size(), std::vector<Piece>(ranks + 1));
  }
}

std::int64_t InputDistRecv::exchange_sizes(Communicator& ranks, InputDistSend& send) {
  sizes_.resize(ranks.ranks() + 1, [&](int reader) {
    return std::ssize(layout_.destinations[reader < ranks.ranks() ? rank_ : reader].segments);
  });
  return send.sizes.exchange(ranks, sizes_);
}

std::int64_t InputDistRecv::exchange_ids(Communicator& ranks, InputDistSend& send) {
  ids_.resize(ranks.ranks() + 1,
              [&](int reader) { return total_of(sizes_[reader], &Sizes::bytes); });
  return send.ids.exchange(ranks, ids_);
}

void InputDistRecv::regroup() {
  std::vector<std::pair<const Sizes*, const std::byte*>> next;
  for (int reader = 0; reader <= layout_.plan.ranks; ++reader)
    next.emplace_back(sizes_[reader].data(), ids_[reader].data());
  std::vector<std::int32_t> lengths;
  for (auto pieces = pieces_.begin(); Group & group : groups_) {
    JaggedBatch& batch = group.batch;
    batch.indices.clear();
    batch.per_sample_weights.clear();
    batch.offsets.resize(1);
    std::vector<std::vector<std::int64_t>> bags(group.layout.shard_of_segment.size());
    for (std::vector<std::int64_t>& by_reader : bags) {
      for (int reader = group.first_reader; std::ssize(by_reader) < group.readers; ++reader) {
        auto& [sizes, ids] = next[reader];
        (*pieces)[reader].ids = sizes->ids;
        append(*sizes++, layout_.is_pooled(), ids, lengths, batch);
        by_reader.push_back(std::ssize(lengths));
      }
      ++pieces;
    }
    if (!batch.per_sample_weights.empty()) batch.per_sample_weights.resize(batch.indices.size(), 1);
    batch.shape = BatchShape::variable(bags);
  }
  place_rows();
}

// The output of a variable batch is ordered by rank, and then by feature.
void InputDistRecv::place_rows() {
  std::int64_t size = 0;
  for (auto pieces = pieces_.begin(); Group & group : groups_) {
    const BatchShape& shape = group.batch.shape;
    group.first = size;
    for (int r = 0; r < group.readers; ++r) {
      for (int f = 0; f < shape.features(); ++f) {
        Piece& piece = pieces[f][group.first_reader + r];
        piece.first = size;
        piece.count =
            shape.batch_size(f, r) * group.layout.shards[group.layout.shard_of_segment[f]].dim;
        size += piece.count;
      }
    }
    group.count = size - group.first;
    pieces += shape.features();
  }
  rows_.resize(size);
}

void InputDistRecv::pack_by_id(const std::vector<std::vector<float>>& by_group,
                               AllToAllBuffer<float>& buffer) const {
  const int readers = layout_.plan.ranks + 1;
  buffer.resize(readers, [&](int reader) {
    return total_of(pieces_, [=](const std::vector<Piece>& pieces) { return pieces[reader].ids; });
  });
  std::vector<float*> next;
  for (int reader = 0; reader < readers; ++reader) next.push_back(buffer[reader].data());
  auto pieces = pieces_.begin();
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    const float* from = by_group[g].data();
    for (const auto end = pieces + groups_[g].batch.shape.features(); pieces < end; ++pieces) {
      for (int reader = 0; reader < readers; ++reader) {
        const std::int64_t ids = (*pieces)[reader].ids;
        next[reader] = std::copy_n(std::exchange(from, from + ids), ids, next[reader]);
      }
    }
  }
}

}  // namespace embsim
