#include "sim/planner/proposal.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "sim/costs/ddp.h"

namespace embsim {
namespace {

constexpr int kSteps = 2;
/// A stage that is hidden now may come to light as it grows, so it is never free.
constexpr double kLeastWeight = 0.05;

/// Blends the maximum of some values with their means.
class SoftMaximum {
 public:
  void add(double value) {
    most_ = std::max(most_, value);
    sum_ += value;
    sum_of_powers_ += (value * value) * (value * value);
    ++count_;
  }

  double most() const { return most_; }
  /// What multiplies the maximum at that blur. Half way, that gives the mean of fourth powers.
  double factor(double blur) const {
    if (most_ <= 0) return 1;
    const double half_way = std::sqrt(std::sqrt(sum_of_powers_ / count_));
    return std::lerp(half_way, blur < 0.5 ? most_ : sum_ / count_, std::abs(2 * blur - 1)) / most_;
  }

 private:
  double most_ = 0;
  double sum_ = 0;
  double sum_of_powers_ = 0;
  int count_ = 0;
};

/// Keeps the longer of two times on the GPU, and apart from that the longer of two on the host.
void keep_slower(StageCost& slowest, const StageCost& cost) {
  const StageCost host = std::ranges::max(slowest, cost, {}, &StageCost::launch_us);
  if (cost.us > slowest.us) slowest = cost;
  slowest.launch_us = host.launch_us;
  slowest.trailing_us = host.trailing_us;
}

}  // namespace

Proposal::Proposal(SearchSpace& space, const Schedule& schedule, const ModelShape& model)
    : space_(space),
      given_schedule_(schedule),
      schedule_(schedule),
      choices_(space.tables()),
      is_placed_(space.tables()),
      ranks_(space.given.ranks),
      traffic_(space.given.ranks),
      dram_bytes_(space.given.hosts()),
      loads_{.ranks = space.given.ranks,
             .ranks_per_host = space.given.ranks_per_host,
             .lock_bytes = std::vector<double>(space.given.ranks),
             .batches = {space.survey.input()}},
      cluster_(modelled_cluster(space.hardware, loads_, model)) {
  if (space.given.ranks > 1) add_table_all_reduce(schedule_);
  for (int s = 0; s < std::ssize(schedule_.stages); ++s) {
    if (schedule_.entry_of(s) != nullptr) stages_.push_back(&schedule_.stages[s]);
  }
  weights_.assign(stages_.size(), 1);
  for (Rank& rank : ranks_) rank.costs.resize(stages_.size());
}

void Proposal::put(int table, const Choice& choice) {
  take(table);
  choices_[table] = choice;
  is_placed_[table] = true;
  add(table, 1);
}

void Proposal::take(int table) {
  if (is_placed_[table]) add(table, -1);
  is_placed_[table] = false;
}

void Proposal::put_all(const Choices& choices) {
  for (int t = 0; t < space_.tables(); ++t) put(t, choices[t]);
}

void Proposal::add(int table, int sign) {
  const Choice& choice = choices_[table];
  const Split& split = space_.split(table, choice);
  const SearchSpace::Demand& demand = space_.demand(table, choice.split, choice.storage);
  const bool is_cached = split.storages[choice.storage].placement == Placement::cached;
  replica_bytes_ += sign * replica_bytes(split.table);
  has_changed_ = true;
  for (int unmoved = 0; const Share& share : demand.shares) {
    const int number = space_.rank_of(table, choice, unmoved++);
    Traffic& traffic = traffic_[number][static_cast<std::size_t>(demand.travels_as)];
    traffic = traffic + share.traffic * sign;
    if (share.rows == 0) continue;
    Rank& rank = ranks_[number];
    rank.has_changed = true;
    if (share.load.work.store.uses_ssd()) {
      for (const int neighbour : space_.given.ranks_of_host(space_.given.host_of(number)))
        ranks_[neighbour].has_changed = true;
    }
    rank.of_shards = rank.of_shards + share.load * sign;
    rank.hbm_bytes += sign * share.hbm_bytes;
    rank.buffer_bytes += sign * share.buffer_bytes;
    dram_bytes_[space_.given.host_of(number)] += sign * share.dram_bytes;
    Tbe& tbe = rank.tbes[demand.tbe];
    tbe.cached += is_cached ? sign : 0;
    tbe.kind = {tbe.cached > 0, split.table.spec.pooling != Pooling::none,
                space_.survey.is_weighted(split.table.spec), tbe.kind.rows + sign * share.rows,
                split.table.is_key_value()};
    if ((tbe.shards += sign) == 0) rank.tbes.erase(demand.tbe);
  }
}

void Proposal::refresh() {
  if (!std::exchange(has_changed_, false)) return;
  BatchLoad& batch = loads_.batches.front();
  loads_.replica_bytes =
      replica_bytes_ + (prepaid_[static_cast<std::size_t>(Sharding::data_parallel)] ? 1 : 0);
  batch.exchanges = blurred_exchanges();
  slowest_.assign(stages_.size(), {});
  std::vector<SoftMaximum> times(stages_.size());
  SoftMaximum launches;
  double most_output = 1;
  // All loads come first, since a rank's time depends on its neighbours' use of the drives.
  for (int r = 0; r < std::ssize(ranks_); ++r) {
    if (!ranks_[r].has_changed) continue;
    RankLoad& load = batch.ranks[r] = ranks_[r].of_shards;
    for (const auto& [number, tbe] : ranks_[r].tbes) {
      if (prepaid_.none()) load.work = load.work + work_of(space_.hardware, tbe.kind);
    }
  }
  for (int r = 0; r < std::ssize(ranks_); ++r) {
    Rank& rank = ranks_[r];
    rank.weighted_us = 0;
    double launch_us = 0;
    for (std::size_t s = 0; s < stages_.size(); ++s) {
      if (stages_[s]->collective) continue;
      if (rank.has_changed) rank.costs[s] = cluster_.cost(*stages_[s], 0, r);
      rank.weighted_us += weights_[s] * rank.costs[s].us;
      times[s].add(rank.costs[s].us);
      keep_slower(slowest_[s], rank.costs[s]);
      launch_us += rank.costs[s].launch_us + rank.costs[s].trailing_us;
    }
    launches.add(launch_us);
    rank.weighted_us += launch_weight_ * launch_us;
    rank.has_changed = false;
    most_output = std::max(most_output, rank.of_shards.output_bytes);
  }
  collective_us_per_byte_ = 0;
  launch_us_ = launches.most() * launches.factor(blur_);
  for (std::size_t s = 0; s < stages_.size(); ++s) {
    slowest_[s].us *= times[s].factor(blur_);
    if (!stages_[s]->collective) continue;
    slowest_[s] = cluster_.cost(*stages_[s], 0, 0);
    launch_us_ += slowest_[s].launch_us + slowest_[s].trailing_us;
    if (stages_[s]->role != Role::all_reduce)
      collective_us_per_byte_ += weights_[s] * slowest_[s].us / most_output;
  }
}

// A collective lasts as long as its largest share, so all ranks' shares are scaled alike.
Exchanges Proposal::blurred_exchanges() const {
  std::vector<RankTraffic> traffic = traffic_;
  for (std::size_t type = 0; type < kShardings; ++type) {
    for (const auto flow : space_.survey.modules()) {
      for (const auto amount : {&Flow::ids, &Flow::elements}) {
        SoftMaximum shares;
        for (const RankTraffic& rank : traffic) shares.add(rank[type].*flow.*amount);
        const double factor = shares.factor(blur_);
        for (RankTraffic& rank : traffic) rank[type].*flow.*amount *= factor;
      }
      Flow& first = traffic.front()[type].*flow;
      if (prepaid_[type] && flow != &Traffic::unpooled) first = first + Flow{1, 1, 1};
    }
  }
  return exchanges_of(space_.given, traffic, space_.survey.has_weights());
}

void Proposal::blur(double share) {
  blur_ = share;
  has_changed_ = true;
}

void Proposal::prepay(ShardingTypes types) {
  prepaid_ = types;
  has_changed_ = true;
  for (Rank& rank : ranks_) rank.has_changed = true;
}

double Proposal::cost() {
  refresh();
  double us = launch_weight_ * launch_us_;
  for (std::size_t s = 0; s < stages_.size(); ++s) us += weights_[s] * slowest_[s].us;
  return us;
}

double Proposal::cost_alone(const RankLoad& load) {
  // A load on the SSD is taken to share the drives with its like on each rank of the host.
  const std::span ranks = std::span(loads_.batches.front().ranks)
                              .first(load.work.store.uses_ssd() ? loads_.ranks_per_host : 1);
  const std::vector own(ranks.begin(), ranks.end());
  std::ranges::fill(ranks, load);
  double us = 0;
  for (std::size_t s = 0; s < stages_.size(); ++s) {
    if (!stages_[s]->collective) us += weights_[s] * cluster_.cost(*stages_[s], 0, 0).us;
  }
  std::ranges::copy(own, ranks.begin());
  return us;
}

double Proposal::burden(int rank) {
  refresh();
  return ranks_[rank].weighted_us + collective_us_per_byte_ * ranks_[rank].of_shards.output_bytes;
}

double Proposal::hbm_excess() const {
  double budgets = 0;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank)
    budgets += std::max(0.0, fullness(rank) - 1);
  return budgets;
}

double Proposal::dram_excess() const {
  double budgets = 0;
  for (const double bytes : dram_bytes_)
    budgets += std::max(0.0, bytes / space_.budget.dram_bytes - 1);
  return budgets;
}

double Proposal::step_us() {
  blur(0);
  prepay({});
  refresh();
  Cluster cluster = cluster_;
  cluster.has_replicas = loads_.replica_bytes > 0 && space_.given.ranks > 1;
  return time_schedule(given_schedule_, cluster, kSteps, /*explain=*/false).step_us;
}

// For speed, this simulates a single rank on which each stage takes as long as on its slowest.
void Proposal::learn_weights() {
  blur(0);
  prepay({});
  refresh();
  const auto step_with = [&](const std::vector<StageCost>& costs) {
    Cluster slowest = cluster_;
    slowest.ranks = 1;
    slowest.cost = [&](const Stage& stage, std::int64_t /*batch*/, int /*rank*/) {
      return costs[std::ranges::find(stages_, stage.name, &Stage::name) - stages_.begin()];
    };
    return time_schedule(schedule_, slowest, kSteps, /*explain=*/false).step_us;
  };
  const double step_us = step_with(slowest_);
  const double more_us = std::max(1.0, step_us / 50);
  const auto learn = [&](double& weight, const std::vector<StageCost>& longer) {
    weight = (weight + std::max(kLeastWeight, (step_with(longer) - step_us) / more_us)) / 2;
  };
  std::vector<StageCost> more_launches = slowest_;
  for (std::size_t s = 0; s < stages_.size(); ++s) {
    std::vector<StageCost> longer = slowest_;
    longer[s].us += more_us;
    learn(weights_[s], longer);
    more_launches[s].launch_us += more_us / static_cast<double>(stages_.size());
  }
  learn(launch_weight_, more_launches);
  has_changed_ = true;
}

}  // namespace embsim
