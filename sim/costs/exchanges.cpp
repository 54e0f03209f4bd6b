#include "sim/costs/exchanges.h"

#include <algorithm>

namespace embsim {
namespace {

/// The bytes of an element, by `CommDtype`.
constexpr std::array kElementBytes{4.0, 2.0, 2.0, 1.0};

/// Sizes the collectives of one sharding type in one module.
struct ModuleTraffic {
  const Flow& flow_of(int rank) const {
    return ranks[rank][static_cast<std::size_t>(sharding)].*module;
  }

  bool is_idle() const {
    for (int rank = 0; rank < plan.ranks; ++rank) {
      if (flow_of(rank).bags > 0) return false;
    }
    return true;
  }

  /// Whether the module's input has weights, if the batch has any.
  bool takes_weights() const {
    if (module != &Traffic::unpooled) return module == &Traffic::weighted;
    return std::ranges::any_of(plan.tables, [](const ShardedTable& table) {
      return table.spec.pooling == Pooling::none && table.spec.weighted.value_or(true);
    });
  }

  /// Adds a collective with so many bytes for each of the `items`, unless no rank has any.
  void add(Collective collective, Reach reach, double Flow::*items, double item_bytes,
           std::vector<Transfer>& to) const {
    Transfer transfer{collective, reach};
    double of_host = 0;
    for (int rank = 0; rank < plan.ranks; ++rank) {
      const double bytes = item_bytes * (flow_of(rank).*items);
      of_host = bytes + (rank % plan.ranks_per_host == 0 ? 0 : of_host);
      transfer.rank_bytes = std::max(transfer.rank_bytes, bytes);
      transfer.host_bytes = std::max(transfer.host_bytes, of_host);
      transfer.all_bytes += bytes;
    }
    if (transfer.all_bytes > 0) to.push_back(transfer);
  }

  /// A KeyedJaggedTensor's lengths, ids and weights each go in an all-to-all of their own.
  void add_ids(bool weighted, std::vector<Transfer>& to) const {
    add(Collective::all_to_all, Reach::all_ranks, &Flow::bags, 4, to);
    add(Collective::all_to_all, Reach::all_ranks, &Flow::ids, 8, to);
    if (weighted) add(Collective::all_to_all, Reach::all_ranks, &Flow::ids, 4, to);
  }

  /// Adds the way of the embeddings to the ranks whose samples they are. Partial sums of row-wise
  /// shards are added by `reduction`. The gradients go the same way back.
  void add_embeddings(Collective reduction, CommDtype dtype, std::vector<Transfer>& to) const {
    const double element = kElementBytes[static_cast<int>(dtype)];
    const double summed = std::max(element, 2.0);  // TorchRec reduces in 16 bits in place of fp8.
    if (module == &Traffic::unpooled || !splits_rows(sharding)) {
      add(Collective::all_to_all, Reach::all_ranks, &Flow::elements, element, to);
    } else if (sharding == Sharding::row_wise || plan.hosts() == 1) {
      add(reduction, Reach::all_ranks, &Flow::elements, summed, to);
    } else {
      if (plan.ranks_per_host > 1) add(reduction, Reach::within_hosts, &Flow::elements, summed, to);
      add(Collective::all_to_all, Reach::across_hosts, &Flow::elements,
          element / plan.ranks_per_host, to);
    }
  }

  const ShardingPlan& plan;
  std::span<const RankTraffic> ranks;
  Sharding sharding;
  Traffic::Module module;
};

double total_bytes(const std::vector<Transfer>& transfers) {
  double bytes = 0;
  for (const Transfer& transfer : transfers) bytes += transfer.all_bytes;
  return bytes;
}

}  // namespace

Sharding travels_as(const ShardingPlan& plan, const ShardedTable& table) {
  const bool fills_one_host =
      table.sharding == Sharding::row_wise && plan.hosts() > 1 &&
      std::ssize(table.ranks) == plan.ranks_per_host &&
      plan.host_of(std::ranges::min(table.ranks)) == plan.host_of(std::ranges::max(table.ranks));
  return fills_one_host ? Sharding::table_row_wise : table.sharding;
}

double add_traffic(const ShardingPlan& plan, int table, std::span<const Shard> shards,
                   std::span<const ShardLoad> loads, std::span<RankTraffic> ranks) {
  if (shards.empty()) return 0;
  const ShardedTable& own = plan.tables[table];
  const Sharding type = travels_as(plan, own);
  const bool is_pooled = loads.front().is_pooled;
  const Traffic::Module module = Traffic::module_of(is_pooled, loads.front().is_weighted);
  const auto add = [&](int rank, const Flow& more) {
    Flow& flow = ranks[rank][static_cast<std::size_t>(type)].*module;
    flow = flow + more;
  };
  double elements = 0;
  for (std::size_t s = 0; s < shards.size(); ++s) {
    const ShardLoad& load = loads[s];
    const double ids = load.counts.total();
    const Flow of_bags{.bags = load.bags, .elements = is_pooled ? load.bags * load.dim : 0};
    const Flow of_ids{.ids = ids, .elements = is_pooled ? 0 : ids * load.dim};
    add(shards[s].rank, of_ids);
    elements += of_ids.elements;
    if (shards[s].first_row > 0) continue;
    elements += of_bags.elements;
    // All ranks that share a slice's rows get its bags and give its output, even those with no row.
    if (type == Sharding::row_wise) {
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
                       bool has_weights) {
  using enum Collective;
  Exchanges exchanges;
  int numbers = 0;
  for (std::size_t type = 0; type < kShardings; ++type) {
    for (const auto module : {&Traffic::unweighted, &Traffic::weighted, &Traffic::unpooled}) {
      const ModuleTraffic own{plan, ranks, static_cast<Sharding>(type), module};
      if (own.sharding == Sharding::data_parallel || own.is_idle()) continue;
      const bool weighted = has_weights && own.takes_weights();
      numbers += weighted ? 4 : 3;
      own.add_ids(weighted, exchanges.ids);
      own.add_embeddings(reduce_scatter, plan.comm.forward, exchanges.output);
      own.add_embeddings(all_gather, plan.comm.backward, exchanges.gradients);
    }
  }
  // Each rank tells every other its batch size, and the length of each array that will come. A
  // pipeline joins those messages for all modules and types.
  const double sizes = 8.0 * numbers * plan.ranks;
  if (numbers > 0)
    exchanges.sizes.push_back(
        {all_to_all, Reach::all_ranks, sizes, sizes * plan.ranks_per_host, sizes * plan.ranks});
  return exchanges;
}

}  // namespace embsim
