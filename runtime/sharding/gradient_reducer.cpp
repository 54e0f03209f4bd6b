#include "runtime/sharding/gradient_reducer.h"

#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace embsim {
namespace {

using Reduction = ShardLayout::Reduction;

std::vector<RowGradients*> shards_under(Reduction reduction,
                                        std::span<const std::unique_ptr<ReducedUpdate>> updates) {
  std::vector<RowGradients*> shards;
  for (const std::unique_ptr<ReducedUpdate>& update : updates) {
    if (!update || update->reduction() != reduction) continue;
    for (RowGradients& shard : update->shards) shards.push_back(&shard);
  }
  std::ranges::sort(shards, {}, [](const RowGradients* own) {
    return std::pair(own->shard.table, own->shard.first_column);
  });
  return shards;
}

/// The sums of squares of one block's distinct rows, which all slices list in one order.
struct BlockSquares {
  std::set<int> ranks;  ///< The ranks that hold a slice of the block.
  std::vector<float> sums;
};

}  // namespace

GradientReducer::GradientReducer(const ShardLayout& layout, Communicator& ranks)
    : layout_(layout), ranks_(ranks) {
  for (int t = 0; t < std::ssize(layout.shards); ++t)
    has_slices_ |= layout.reduction_of(t) == Reduction::squares;
}

std::int64_t GradientReducer::reduce(std::span<const std::unique_ptr<ReducedUpdate>> updates) {
  std::int64_t floats = reduce_gradients(shards_under(Reduction::gradients, updates));
  if (has_slices_) floats += reduce_squares(shards_under(Reduction::squares, updates));
  return floats * size_of(DType::fp32);
}

// As under DDP, the gradient is as large as the table. An optimizer such as Adam must still leave
// alone the rows that nobody looked up, so those are marked by -0: a sum is -0 only if all its
// terms are, and a row's gradient was summed from +0.
std::int64_t GradientReducer::reduce_gradients(const std::vector<RowGradients*>& replicas) {
  constexpr std::size_t kFloatsAtOnce = 1 << 22;
  const auto floats_of = [](const RowGradients* own) { return own->shard.rows * own->shard.dim; };
  whole_.assign(total_of(replicas, floats_of), -0.0F);
  for (float* table = whole_.data(); const RowGradients* own : replicas) {
    const int dim = own->shard.dim;
    for (const float* from = own->values.data(); const Row row : own->rows)
      std::copy_n(std::exchange(from, from + dim), dim, table + row * dim);
    table += floats_of(own);
  }
  for (std::size_t first = 0; first < whole_.size(); first += kFloatsAtOnce)
    all_reduce_(ranks_,
                std::span(whole_).subspan(first, std::min(kFloatsAtOnce, whole_.size() - first)));
  for (const float* sum = whole_.data(); RowGradients * own : replicas) {
    own->rows.clear();
    own->values.clear();
    for (Row row = 0; row < own->shard.rows; ++row, sum += own->shard.dim) {
      if (*sum == 0 && std::signbit(*sum)) continue;
      own->rows.push_back(row);
      own->values.insert(own->values.end(), sum, sum + own->shard.dim);
    }
  }
  return std::ssize(whole_);
}

std::int64_t GradientReducer::reduce_squares(const std::vector<RowGradients*>& slices) {
  std::map<int, BlockSquares> blocks;  // By table, since a rank has slices of only one block.
  for (const RowGradients* own : slices) {
    auto& [ranks, sums] = blocks[own->shard.table];
    for (const Shard& other : layout_.shards[own->shard.table]) {
      if (other.block == own->shard.block) ranks.insert(other.rank);
    }
    sums.resize(own->rows.size());
    for (const float* row = own->values.data(); float& sum : sums) {
      sum += std::inner_product(row, row + own->shard.dim, row, 0.0F);
      row += own->shard.dim;
    }
  }
  const auto each_shared_with = [&](int rank, const auto& visit) {
    for (auto& [table, block] : blocks) {
      if (block.ranks.contains(rank)) visit(block.sums);
    }
  };
  for (AllToAllBuffer<float>* buffer : {&sent_, &received_}) {
    buffer->resize(ranks_.ranks(), [&](int rank) {
      std::int64_t size = 0;
      each_shared_with(rank, [&](const std::vector<float>& sums) { size += std::ssize(sums); });
      return size;
    });
  }
  float* to = sent_[0].data();
  for (int rank = 0; rank < ranks_.ranks(); ++rank)
    each_shared_with(rank,
                     [&](const std::vector<float>& sums) { to = std::ranges::copy(sums, to).out; });
  sent_.exchange(ranks_, received_);

  for (auto& [table, block] : blocks) std::ranges::fill(block.sums, 0);
  const float* from = received_[0].data();
  for (int rank = 0; rank < ranks_.ranks(); ++rank) {
    each_shared_with(rank, [&](std::vector<float>& sums) {
      for (float& sum : sums) sum += *from++;
    });
  }
  for (RowGradients* own : slices) {
    const auto dim = static_cast<float>(layout_.plan.tables[own->shard.table].spec.dim);
    own->mean_squares = blocks[own->shard.table].sums;
    for (float& square : own->mean_squares) square /= dim;
  }
  return total_of(blocks, [](const auto& entry) { return std::ssize(entry.second.sums); });
}

}  // namespace embsim
