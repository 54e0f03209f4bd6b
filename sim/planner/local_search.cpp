#include "sim/planner/local_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/base/interruption.h"
#include "sim/planner/knapsack.h"

namespace embsim {
namespace {

/// The temperature at which annealing starts, as a share of the cost for each table.
constexpr double kFirstTemperature = 0.05;
/// The blur at which annealing starts, and the share of it that is kept from stage to stage.
constexpr double kFirstBlur = 0.8;
constexpr double kBlurKept = 0.7;

/// The storage of a split that is most like one of another split.
int most_like(const Storage& storage, const Split& split) {
  const auto share_in_hbm = [](const Storage& own) {
    return own.load_factor.value_or(own.placement == Placement::device ? 2 : 0);
  };
  const auto found =
      std::ranges::lower_bound(split.storages, share_in_hbm(storage), {}, share_in_hbm);
  return static_cast<int>(std::min(found, split.storages.end() - 1) - split.storages.begin());
}

}  // namespace

std::vector<std::vector<int>> LocalSearch::splits_with(ShardingTypes types) const {
  std::vector<std::vector<int>> by_table;
  for (int t = 0; t < space_.tables(); ++t) {
    std::vector<int> all(space_.splits(t).size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<int> some = all;
    std::erase_if(some, [&](int split) {
      return !types[static_cast<std::size_t>(space_.splits(t)[split].table.sharding)];
    });
    by_table.push_back(some.empty() ? all : some);
  }
  return by_table;
}

/// The ranks or hosts with the least burden, among those that have room if there are enough.
/// `noise` is how far chance may reorder them, as a share of the difference in burden.
std::vector<int> LocalSearch::choose_places(int table, const Choice& choice, double noise) {
  const Split& split = space_.split(table, choice);
  if (split.places == 0) return {};
  const double needed =
      space_.demand(table, choice.split, choice.storage).shares.front().hbm_bytes /
      space_.budget.hbm_bytes;
  std::vector<double> burden(space_.given.ranks / split.ranks_per_place);
  std::vector<double> excess(burden.size());
  for (int rank = 0; rank < std::ssize(burden) * split.ranks_per_place; ++rank) {
    burden[rank / split.ranks_per_place] += proposal_.burden(rank);
    excess[rank / split.ranks_per_place] += std::max(0.0, proposal_.fullness(rank) + needed - 1);
  }
  const auto [least, most] = std::ranges::minmax(burden);
  for (std::size_t p = 0; p < burden.size(); ++p)
    burden[p] +=
        (1 + most - least) * (noise * random_.uniform() + (excess[p] > 0 ? 1 + excess[p] : 0));
  std::vector<int> places(burden.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::partial_sort(places, places.begin() + split.places, {},
                            [&](int place) { return std::pair(burden[place], place); });
  places.resize(split.places);
  return places;
}

void LocalSearch::place_greedily() {
  std::vector<std::pair<double, int>> by_size;
  for (int t = 0; t < space_.tables(); ++t) {
    proposal_.take(t);
    const TableSpec& spec = space_.given.tables[t].spec;
    const std::vector<double>& ids = space_.survey.pooling_factors(t);
    // A table that takes much of a rank's memory is hard to place late, and so is a busy one.
    const double fills =
        static_cast<double>(spec.rows) * stored_bytes(spec, spec.dim) / space_.budget.hbm_bytes;
    by_size.emplace_back(
        spec.dim * (1 + std::reduce(ids.begin(), ids.end())) * (1 + 100 * std::min(fills, 1.0)), t);
  }
  std::ranges::sort(by_size, std::greater());
  proposal_.blur(0.5);
  for (const auto& [size, table] : by_size) {
    std::pair<double, Choice> best{std::numeric_limits<double>::infinity(), {}};
    for (const int split : allowed_[table]) {
      Choice choice{split, static_cast<int>(space_.splits(table)[split].storages.size()) - 1};
      choice.places = choose_places(table, choice, 0);
      proposal_.put(table, choice);
      const double cost = proposal_.cost() * (1 + proposal_.excess());
      if (cost < best.first) best = {cost, choice};
      proposal_.take(table);
    }
    proposal_.put(table, best.second);
  }
}

void LocalSearch::pack_memory() {
  Choices choices = proposal_.choices();
  const auto is_settled = [&, table = 0](const Choice& choice) mutable {
    return space_.split(table++, choice).storages[choice.storage].placement == Placement::device;
  };
  if (proposal_.excess() == 0 && std::ranges::all_of(choices, is_settled)) return;

  const double idle_us = proposal_.cost_alone({});
  std::vector<knapsack::Item> items(choices.size());
  for (int t = 0; t < space_.tables(); ++t) {
    for (int storage = 0; storage < std::ssize(space_.split(t, choices[t]).storages); ++storage) {
      knapsack::Option& option = items[t].options.emplace_back();
      for (int unmoved = 0;
           const Share& share : space_.demand(t, choices[t].split, storage).shares) {
        if (storage == 0) items[t].sacks.push_back(space_.rank_of(t, choices[t], unmoved++));
        option.weights.push_back(share.hbm_bytes);
        option.cost += proposal_.cost_alone(share.load) - idle_us;
      }
    }
  }
  const std::vector<std::size_t> chosen =
      knapsack::solve(items, space_.given.ranks, space_.budget.hbm_bytes);
  for (std::size_t t = 0; t < choices.size(); ++t) choices[t].storage = static_cast<int>(chosen[t]);
  proposal_.put_all(choices);
}

LocalSearch::Change LocalSearch::split_anew(int table) {
  const Choice before = proposal_.choices()[table];
  Choice choice{allowed_[table][any_of(allowed_[table])]};
  const Storage& storage = space_.split(table, before).storages[before.storage];
  choice.storage = most_like(random_.chance(0.25) ? Storage{Placement::device} : storage,
                             space_.split(table, choice));
  proposal_.take(table);
  choice.places = choose_places(table, choice, random_.pick({0.1, 1.0, 10.0}));
  proposal_.put(table, choice);
  return {{table, before}};
}

LocalSearch::Change LocalSearch::move_shard(int table) {
  const Choice before = proposal_.choices()[table];
  const auto place = static_cast<int>(
      random_.below(space_.given.ranks / space_.split(table, before).ranks_per_place));
  if (before.places.empty() || std::ranges::count(before.places, place) > 0) return {};
  Choice choice = before;
  choice.places[any_of(choice.places)] = place;
  proposal_.put(table, choice);
  return {{table, before}};
}

// A TBE's fixed costs go only with its last table, so this moves all those that are whole.
LocalSearch::Change LocalSearch::move_tbe(int table) {
  const auto tbe_of = [&](int own) {
    const Choice& choice = proposal_.choices()[own];
    return std::pair(space_.demand(own, choice.split, choice.storage).tbe, choice.places);
  };
  const auto tbe = tbe_of(table);
  if (tbe.second.size() != 1) return {};
  const int size = space_.split(table, proposal_.choices()[table]).ranks_per_place;
  const std::vector places{static_cast<int>(random_.below(space_.given.ranks / size))};
  Change before;
  for (int t = 0; t < space_.tables(); ++t) {
    if (proposal_.choices()[t].places != tbe.second || tbe_of(t) != tbe) continue;
    Choice choice = before.emplace_back(t, proposal_.choices()[t]).second;
    choice.places = places;
    proposal_.put(t, choice);
  }
  return before;
}

LocalSearch::Change LocalSearch::swap_shards(int table, int other) {
  Change before{{table, proposal_.choices()[table]}, {other, proposal_.choices()[other]}};
  Choice one = before[0].second;
  Choice two = before[1].second;
  if (one.places.empty() || two.places.empty() ||
      space_.split(table, one).ranks_per_place != space_.split(other, two).ranks_per_place)
    return {};
  int& of_one = one.places[any_of(one.places)];
  int& of_two = two.places[any_of(two.places)];
  if (std::ranges::count(one.places, of_two) + std::ranges::count(two.places, of_one) > 0)
    return {};
  std::swap(of_one, of_two);
  proposal_.put(table, one);
  proposal_.put(other, two);
  return before;
}

LocalSearch::Change LocalSearch::store_anew(int table) {
  const Choice before = proposal_.choices()[table];
  const std::vector<Storage>& storages = space_.split(table, before).storages;
  const int last = static_cast<int>(storages.size()) - 1;
  if (storages[before.storage].placement == Placement::device && proposal_.excess() == 0) return {};
  Choice choice = before;
  choice.storage = random_.chance(0.5)
                       ? std::clamp(before.storage + random_.pick({-2, -1, 1, 2}), 0, last)
                       : random_.pick({0, last, any_of(storages)});
  proposal_.put(table, choice);
  return {{table, before}};
}

LocalSearch::Change LocalSearch::change_something() {
  const int table = any_of(allowed_);
  switch (random_.below(5)) {
    case 0:
      return random_.chance(0.25) ? move_tbe(table) : move_shard(table);
    case 1:
      return swap_shards(table, any_of(allowed_));
    case 2:
      return store_anew(table);
    default:
      return split_anew(table);
  }
}

std::optional<Choices> LocalSearch::wander(std::int64_t changes, double temperature, double price) {
  const auto priced = [&] { return proposal_.cost() + price * proposal_.excess(); };
  double cost = priced();
  std::optional<Choices> best;
  double least = std::numeric_limits<double>::infinity();
  for (std::int64_t made = 0; made <= changes; ++made) {
    if (cost < least && proposal_.excess() == 0)
      std::tie(best, least) = std::pair(proposal_.choices(), cost);
    const Change replaced = change_something();
    if (replaced.empty()) continue;
    const double changed = priced();
    if (changed <= cost || random_.chance(std::exp((cost - changed) / temperature))) {
      cost = changed;
    } else {
      for (const auto& [table, choice] : replaced) proposal_.put(table, choice);
    }
  }
  return best;
}

std::optional<Choices> LocalSearch::anneal(std::int64_t changes, int first_stage) {
  constexpr int kStages = 10;
  const double cost = proposal_.cost();
  std::optional<Choices> best;
  for (int stage = first_stage; stage < kStages; ++stage) {
    interruption_point();
    const double left = std::ldexp(1, -stage);
    proposal_.blur(kFirstBlur * std::pow(kBlurKept, stage));
    if (auto found = wander(changes / (kStages - first_stage),
                            kFirstTemperature * left * cost / space_.tables(),
                            cost / left / space_.given.ranks))
      best = std::move(found);
  }
  return best;
}

}  // namespace embsim
