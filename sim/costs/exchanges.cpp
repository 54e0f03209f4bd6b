#include "sim/costs/exchanges.h"

#include <algorithm>

namespace embsim {
namespace {

/// The bytes of an element, by `CommDtype`.
constexpr std::array kElementBytes{4.0, 2.0, 2.0, 1.0};

/// Sizes the collectives of one sharding type.
struct TypeTraffic {
  /// Adds a collective in which each rank's shards have `bytes_of(traffic)`, unless all have none.
  template <class BytesOf>
  void add(Collective collective, Reach reach, BytesOf bytes_of, std::vector<Transfer>& to) const {
    Transfer transfer{collective, reach};
    double of_host = 0;
    for (int rank = 0; rank < plan.ranks; ++rank) {
      const double bytes = bytes_of(ranks[rank][type]);
      of_host = bytes + (rank % plan.ranks_per_host == 0 ? 0 : of_host);
      transfer.rank_bytes = std::max(transfer.rank_bytes, bytes);
      transfer.host_bytes = std::max(transfer.host_bytes, of_host);
      transfer.all_bytes += bytes;
    }
    if (transfer.all_bytes > 0) to.push_back(transfer);
  }

  /// Adds the way of the embeddings to the ranks whose samples they are. Partial sums of row-wise
  /// shards are added by `reduction`. The gradients go the same way back.
  void add_embeddings(Collective reduction, CommDtype dtype, std::vector<Transfer>& to) const {
    const double element = kElementBytes[static_cast<int>(dtype)];
    const auto pooled = [&](const Traffic& traffic) { return element * traffic.pooled; };
    const auto sharding = static_cast<Sharding>(type);
    if (sharding == Sharding::row_wise) {
      add(reduction, Reach::all_ranks, pooled, to);
    } else if (splits_rows(sharding)) {
      add(reduction, Reach::within_hosts, pooled, to);
      add(
          Collective::all_to_all, Reach::across_hosts,
          [&](const Traffic& traffic) { return pooled(traffic) / plan.ranks_per_host; }, to);
    } else {
      add(Collective::all_to_all, Reach::all_ranks, pooled, to);
    }
    add(
        Collective::all_to_all, Reach::all_ranks,
        [&](const Traffic& traffic) { return element * traffic.unpooled; }, to);
  }

  const ShardingPlan& plan;
  std::span<const RankTraffic> ranks;
  std::size_t type;
};

double total_bytes(const std::vector<Transfer>& transfers) {
  double bytes = 0;
  for (const Transfer& transfer : transfers) bytes += transfer.all_bytes;
  return bytes;
}

}  // namespace

double add_traffic(const ShardingPlan& plan, int table, std::span<const Shard> shards,
                   std::span<const ShardLoad> loads, std::span<RankTraffic> ranks) {
  if (shards.empty()) return 0;
  const ShardedTable& own = plan.tables[table];
  const auto add = [&, type = static_cast<std::size_t>(own.sharding)](int rank,
                                                                      const Traffic& more) {
    ranks[rank][type] = ranks[rank][type] + more;
  };
  double elements = 0;
  for (std::size_t s = 0; s < shards.size(); ++s) {
    const ShardLoad& load = loads[s];
    const double ids = load.counts.total();
    const Traffic of_bags{.bags = load.bags, .pooled = load.is_pooled ? load.bags * load.dim : 0};
    const Traffic of_ids{.ids = ids, .unpooled = load.is_pooled ? 0 : ids * load.dim};
    add(shards[s].rank, of_ids);
    elements += of_ids.unpooled;
    if (shards[s].first_row > 0) continue;
    elements += of_bags.pooled;
    // All ranks that share a slice's rows get its bags and give its output, even those with no row.
    if (own.sharding == Sharding::row_wise) {
      for (int rank = 0; rank < plan.ranks; ++rank) add(rank, of_bags);
    } else {
      const int first = shards[s].part.index - shards[s].block;
      for (int block = 0; block < own.row_blocks(); ++block) add(own.ranks[first + block], of_bags);
    }
  }
  return elements * size_of(DType::fp32) / plan.ranks;
}

CollectiveBytes Exchanges::bytes() const {
  return {total_bytes(sizes), total_bytes(ids), total_bytes(output), total_bytes(gradients)};
}

Exchanges exchanges_of(const ShardingPlan& plan, std::span<const RankTraffic> ranks,
                       bool weighted) {
  using enum Collective;
  Exchanges exchanges;
  int types = 0;
  for (std::size_t type = 0; type < kShardings; ++type) {
    const auto is_idle = [&](const RankTraffic& rank) { return rank[type].bags == 0; };
    if (static_cast<Sharding>(type) == Sharding::data_parallel ||
        std::ranges::all_of(ranks, is_idle))
      continue;
    ++types;
    // A KeyedJaggedTensor's lengths, ids and weights each go in an all-to-all of their own.
    const TypeTraffic own{plan, ranks, type};
    own.add(
        all_to_all, Reach::all_ranks, [](const Traffic& of) { return 4 * of.bags; }, exchanges.ids);
    own.add(
        all_to_all, Reach::all_ranks, [](const Traffic& of) { return 8 * of.ids; }, exchanges.ids);
    if (weighted)
      own.add(
          all_to_all, Reach::all_ranks, [](const Traffic& of) { return 4 * of.ids; },
          exchanges.ids);
    own.add_embeddings(reduce_scatter, plan.comm.forward, exchanges.output);
    own.add_embeddings(all_gather, plan.comm.backward, exchanges.gradients);
  }
  // Each rank tells every other the length of each of those arrays, and its batch size.
  const double sizes = 8.0 * types * (weighted ? 4 : 3) * plan.ranks;
  if (types > 0)
    exchanges.sizes.push_back(
        {all_to_all, Reach::all_ranks, sizes, sizes * plan.ranks_per_host, sizes * plan.ranks});
  return exchanges;
}

}  // namespace embsim
