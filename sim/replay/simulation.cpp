#include "sim/replay/simulation.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "core/base/threads.h"
#include "core/portable/element_math.h"
#include "sim/policies/open_caches.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/simulated_cache.h"
#include "sim/replay/steady_state.h"

namespace embsim {
namespace {

using Lookahead = PolicyKind::Lookahead;
using Counting = PolicyKind::Counting;

/// Whether a policy takes the quick way. Multipass spoils a directory's own count of misses.
bool has_fast_path(const CacheChoice& choice, const SimulationOptions& options) {
  return !options.explain && !choice.dram && options.policy.multipass.num_passes == 1 &&
         choice.policy.kind.has_fast_path != Counting::no;
}

std::int64_t policies_with_ordinals(const std::vector<CacheChoice>& choices,
                                    const SimulationOptions& options) {
  return std::ranges::count_if(choices, [&](const CacheChoice& choice) {
    return !has_fast_path(choice, options) ||
           choice.policy.kind.has_fast_path == Counting::by_ordinals;
  });
}

bool some_policy_sees(const std::vector<CacheChoice>& choices, Lookahead lookahead) {
  return std::ranges::any_of(choices, [&](const CacheChoice& choice) {
    return choice.policy.kind.lookahead == lookahead;
  });
}

std::int64_t rows_of(const CacheChoice& choice, const ShardingPlan& plan, const CacheInput& input) {
  if (!input.is_cached()) return 0;
  return choice.rows
             ? *choice.rows
             : plan.cache_rows_of(input.tbe, input.linearizer.sentinel(), choice.load_factor);
}

/// The store below each input's cache, where it is to be followed.
std::vector<std::optional<StoreChoice>> stores_of(const CacheChoice& choice,
                                                  const ShardingPlan& plan,
                                                  const std::deque<CacheInput>& inputs,
                                                  OptimizerType optimizer) {
  std::vector<std::optional<StoreChoice>> stores(inputs.size());
  if (!choice.dram) return stores;
  std::vector<double> cache_bytes(plan.ranks);
  for (const CacheInput& input : inputs) {
    cache_bytes[input.tbe.rank] +=
        static_cast<double>(rows_of(choice, plan, input)) *
        static_cast<double>(dram_bytes_of_row(plan, input.tbe, optimizer));
  }
  for (std::size_t l = 0; l < inputs.size(); ++l) {
    if (!inputs[l].is_cached()) continue;
    std::optional<StoreChoice>& store = stores[l] = planned_store(plan, inputs[l].tbe, optimizer);
    if (choice.dram->has_size()) {
      const double share =
          static_cast<double>(rows_of(choice, plan, inputs[l])) / cache_bytes[inputs[l].tbe.rank];
      const auto fitting =
          static_cast<std::int64_t>(share * static_cast<double>(choice.dram->bytes.value_or(0)));
      store = {Store::dram_ssd, choice.dram->rows.value_or(fitting)};
    }
    if (store) store->dram_policy = choice.dram->policy;
  }
  return stores;
}

/// About what all the caches take, if each table has so many distinct `ids`.
double bytes_needed(const TraceReader& trace, const ShardingPlan& plan,
                    const std::deque<CacheInput>& inputs, const std::vector<CacheChoice>& choices,
                    const SimulationOptions& options, const std::vector<double>& ids) {
  double bytes = 0;
  for (const CacheInput& input : inputs) {
    const double own = input.distinct_ids(plan, ids);
    bytes += policies_with_ordinals(choices, options) > 0 ? Linearizer::kBytesPerId * own : 0;
    for (const CacheChoice& choice : choices) {
      if (input.is_cached())
        bytes += choice.policy.kind.bytes(static_cast<double>(rows_of(choice, plan, input)), own,
                                          !has_fast_path(choice, options));
      if (input.is_cached() && choice.dram)
        bytes += lookup_cache_bytes(own, own, /*explains=*/false);
    }
  }
  const bool knows_future = some_policy_sees(choices, Lookahead::whole_trace);
  return bytes + (knows_future ? 8 * static_cast<double>(trace.lookups()) : 0);
}

CacheCounts without_explanation(const CacheCounts& counts) {
  return {counts.lookups, counts.misses, counts.distinct_lookups, counts.distinct_misses};
}

/// The footprints of each input's shards, for those inputs that need them.
using Footprints = std::vector<std::unique_ptr<CacheFootprints>>;

/// One choice: a cache for each input, and their totals.
class Run {
 public:
  Run(const TraceReader& trace, const ShardingPlan& plan, const std::deque<CacheInput>& inputs,
      const CacheChoice& choice, const SimulationOptions& options)
      : options_(options),
        takes_fast_path_(has_fast_path(choice, options)),
        run_length_(
            options.per_batch ? 1 : ceil_div<std::int64_t>(trace.batches() - options.warmup, 100)),
        inputs_(inputs),
        segments_of_table_(plan.tables.size()),
        segments_of_rank_(plan.ranks) {
    const PolicyKind& kind = choice.policy.kind;
    result_.policy = choice.policy.name;
    result_.by_batch = kind.by_batch;
    result_.explained = options.explain;
    result_.load_factor = choice.load_factor;
    result_.ranks.resize(plan.ranks);
    for (const ShardedTable& table : plan.tables) result_.tables.push_back({{}, table.spec.name});
    const auto stores = stores_of(choice, plan, inputs, options.optimizer);
    for (const CacheInput& input : inputs) {
      const std::optional<StoreChoice>& store = stores[caches_.size()];
      if (store && store->store == Store::dram_ssd)
        result_.dram_rows = saturating_add(result_.dram_rows.value_or(0), store->dram_rows);
      PolicyOptions own = options.policy;
      own.rows = rows_of(choice, plan, input);
      const bool is_key_value = plan.tables[input.tbe.shards.front().table].is_key_value();
      const ChosenPolicy& chosen =
          is_key_value && choice.key_value_policy ? *choice.key_value_policy : choice.policy;
      const SimulatedCache& cache =
          caches_.emplace_back(input, plan, options.optimizer, chosen, own, store);
      if (const CachePolicy* policy = cache.policy()) {
        result_.cache_rows = saturating_add(result_.cache_rows, policy->rows());
        result_.cache_sets += policy->sets();
        std::int64_t& of_rank = result_.ranks[input.tbe.rank].cache_rows;
        of_rank = saturating_add(of_rank, policy->rows());
      }
      if (!takes_fast_path_) history_ = std::max(history_, std::optional(chosen.kind.history));
      states_.emplace_back(cache, chosen.kind, options.warmup, own.learning_batches);
      for (std::size_t s = 0; s < input.linearizer.segments().size(); ++s) {
        segments_of_table_[input.linearizer.segments()[s].part.table].emplace_back(&cache, s);
        segments_of_rank_[input.tbe.rank].emplace_back(&cache, s);
        all_segments_.emplace_back(&cache, s);
      }
    }
  }

  Observer observer() {
    const auto note_samples = [this](const BucketizedBatch& batch) {
      samples_.push_back(batch.samples());
    };
    const auto look_ahead = [this](std::int64_t l, std::int64_t batch) {
      if (inputs_[l].is_cached()) caches_[l].policy()->observe_future(inputs_[l].lookups(batch));
    };
    const auto observe = [this](std::int64_t l, std::int64_t batch) {
      if (takes_fast_path_) {
        caches_[l].count(batch);
      } else {
        caches_[l].access(batch);
      }
    };
    return {note_samples, std::ssize(inputs_), look_ahead, observe,
            std::bind_front(&Run::end_batch, this)};
  }

  /// What the caches need to know of earlier lookups, if anything.
  std::optional<History::Detail> history() const { return history_; }
  bool needs_footprints(std::size_t input) const { return states_[input].needs_footprints(); }

  CacheResult finish(const Footprints& footprints) {
    add_uvm_stats(std::plus());
    add_steady_state(footprints);
    for (const RankCounts& rank : result_.ranks) add_tiers(result_.tiers, rank.tiers);
    result_.dram_filled = std::ranges::all_of(caches_, [](const SimulatedCache& cache) {
      return cache.lower_tiers() == nullptr || cache.lower_tiers()->is_dram_filled();
    });
    if (!options_.explain) result_.tables.clear();
    return std::move(result_);
  }

 private:
  using Segments = std::vector<std::pair<const SimulatedCache*, std::size_t>>;

  void end_batch(std::int64_t batch) {
    // Every batch fills the caches, whether or not it is counted.
    for (SteadyState& state : states_) state.add_batch();
    if (batch + 1 == options_.warmup) add_uvm_stats(std::minus());
    if (batch >= options_.warmup) count(batch, samples_.front());
    for (std::size_t l = 0; l < inputs_.size(); ++l) count_tiers(l, batch >= options_.warmup);
    samples_.pop_front();
  }

  /// Adds what the last batch did in the tiers of one input. Rows that the warm-up makes stay.
  void count_tiers(std::size_t input, bool is_counted) {
    const SimulatedCache& cache = caches_[input];
    if (cache.lower_tiers() == nullptr) return;
    for (std::size_t s = 0; s < cache.counts().size(); ++s) {
      const TierEvents& events = cache.counts()[s].tiers;
      const int row_bytes = cache.row_bytes(s).in_store;
      result_.stored_bytes += events.new_rows * dram_bytes_of_row(row_bytes);
      if (is_counted)
        add_tiers(result_.ranks[inputs_[input].tbe.rank].tiers,
                  events.counts(cache.lower_tiers()->store(), row_bytes));
    }
  }

  /// Adds the batch that the caches have just seen.
  void count(std::int64_t batch, std::int64_t samples) {
    CacheCounts total;
    for (std::size_t l = 0; l < inputs_.size(); ++l) {
      for (std::size_t s = 0; s < caches_[l].counts().size(); ++s) {
        const Shard& shard = inputs_[l].linearizer.shards()[s];
        const CacheCounts counts = options_.explain ? CacheCounts(caches_[l].counts()[s])
                                                    : without_explanation(caches_[l].counts()[s]);
        total += counts;
        result_.tables[shard.table] += counts;
        result_.ranks[shard.rank] += counts;
      }
    }
    if (options_.explain) {
      for (std::size_t t = 0; t < result_.tables.size(); ++t)
        count_samples(segments_of_table_[t], samples, result_.tables[t]);
      for (std::size_t r = 0; r < result_.ranks.size(); ++r)
        count_samples(segments_of_rank_[r], samples, result_.ranks[r]);
      count_samples(all_segments_, samples, total);
    }

    result_ += total;
    if ((batch - options_.warmup) % run_length_ == 0) result_.history.push_back({{}, batch});
    result_.history.back() += total;
    result_.history.back().batches += 1;
  }

  /// Adds the batch's samples to `counts`, and those that had no miss in any of the segments.
  void count_samples(const Segments& segments, std::int64_t samples, CacheCounts& counts) {
    round_of_miss_.resize(samples);
    const std::int64_t round = ++round_;
    std::int64_t all_hit = samples;
    for (const auto& [cache, segment] : segments) {
      for (const std::int32_t sample : cache->missed_samples(segment))
        all_hit -= std::exchange(round_of_miss_[sample], round) != round ? 1 : 0;
    }
    counts.samples += samples;
    counts.samples_all_hit += all_hit;
  }

  void add_steady_state(const Footprints& footprints) {
    result_.filled = std::ranges::all_of(
        states_, [](const SteadyState& state) { return state.is_idle() || state.is_filled(); });
    SteadyCounts total;
    std::vector<SteadyCounts> tables(result_.tables.size());
    for (std::size_t l = 0; l < inputs_.size(); ++l) {
      const SteadyState& state = states_[l];
      if (!inputs_[l].is_cached() || state.is_idle()) continue;
      const CacheFootprints* own = footprints[l].get();
      if (state.is_filled() == result_.filled)
        result_.batches_to_fill = std::max(result_.batches_to_fill, state.batches_to_fill(own));
      result_.steady_is_estimate |= !state.is_measured();
      for (std::size_t s = 0; const SteadyCounts& counts : state.counts(own)) {
        total += counts;
        tables[inputs_[l].linearizer.shards()[s++].table] += counts;
      }
    }
    result_.steady_distinct_hit_rate = total.hit_rate();
    for (std::size_t t = 0; t < tables.size(); ++t)
      result_.tables[t].steady_distinct_hit_rate = tables[t].hit_rate();
  }

  /// Adds the totals of FBGEMM's own counters to the result's, or takes those of the warm-up off.
  void add_uvm_stats(const auto& plus_or_minus) {
    for (const SimulatedCache& cache : caches_) {
      const auto stats =
          cache.policy() == nullptr ? std::nullopt : cache.policy()->uvm_cache_stats();
      if (!stats) continue;
      auto sums = result_.uvm_cache_stats.value_or(UvmCacheStats()).values();
      std::ranges::transform(sums, stats->values(), sums.begin(), plus_or_minus);
      result_.uvm_cache_stats = std::bit_cast<UvmCacheStats>(sums);
    }
  }

  const SimulationOptions& options_;
  bool takes_fast_path_;
  std::optional<History::Detail> history_;
  std::int64_t run_length_;  ///< The batches in each entry of the history.
  const std::deque<CacheInput>& inputs_;
  std::deque<SimulatedCache> caches_;  ///< By input.
  std::deque<std::int64_t> samples_;   ///< Of the batches that have been read, and have not ended.
  std::vector<Segments> segments_of_table_;
  std::vector<Segments> segments_of_rank_;
  Segments all_segments_;
  std::vector<SteadyState> states_;          ///< By input.
  std::vector<std::int64_t> round_of_miss_;  ///< By sample: the last round in which it missed.
  std::int64_t round_ = 0;                   ///< The calls of `count_samples` so far.
  CacheResult result_;
};

/// A pass of its own, with linearizers of its own, which give the same ordinals.
void learn_future(TraceReader& trace, const ShardingPlan& plan, const ReplayPass& pass,
                  std::deque<CacheInput> prepass, std::deque<CacheInput>& inputs) {
  if (inputs.size() == 1) inputs.front().future.reserve(trace.lookups());
  const auto observe = [&](std::int64_t l, std::int64_t batch) {
    if (inputs[l].is_cached()) inputs[l].future.add(prepass[l].lookups(batch));
  };
  replay_batches(trace, plan, prepass, {{.tasks = std::ssize(inputs), .observe = observe}}, pass);
}

/// Takes a pass of its own, so that caches which fill pay nothing for it.
Footprints measure_footprints(TraceReader& trace, const ShardingPlan& plan,
                              const std::deque<CacheInput>& inputs, const std::deque<Run>& runs,
                              const ReplayPass& pass) {
  Footprints footprints(inputs.size());
  std::vector<CacheFootprints*> needed;
  for (std::size_t l = 0; l < inputs.size(); ++l) {
    const auto needs = [&](const Run& run) { return run.needs_footprints(l); };
    if (!inputs[l].is_cached() || std::ranges::none_of(runs, needs)) continue;
    footprints[l] = std::make_unique<CacheFootprints>(inputs[l].linearizer);
    needed.push_back(footprints[l].get());
  }
  if (needed.empty()) return footprints;
  const auto count = [&](const BucketizedBatch& batch) {
    run_tasks(std::ssize(needed), pass.threads,
              [&](std::int64_t n) { needed[n]->add_batch(batch, pass.threads); });
  };
  std::deque<CacheInput> none;
  replay_batches(trace, plan, none, {{.begin_batch = count, .tasks = 0, .observe = {}}}, pass);
  run_tasks(std::ssize(needed), pass.threads,
            [&](std::int64_t n) { needed[n]->finish(pass.threads); });
  return footprints;
}

/// Small batches are done sooner than threads are woken, and a GPU has work of its own to spread.
int useful_threads(const TraceReader& trace, std::size_t choices,
                   const SimulationOptions& options) {
  const int threads = thread_count(options.threads);
  const std::int64_t work = trace.lookups() / std::max<std::int64_t>(1, trace.batches()) *
                            static_cast<std::int64_t>(choices);
  return work < 2000 || options.policy.backend->memory() != Memory::host ? 1 : threads;
}

}  // namespace

CacheChoice planned_caches(const ShardingPlan& plan) {
  const auto has_lru = [](const ShardedTable& table) {
    return table.spec.placement == Placement::cached && !table.is_key_value();
  };
  const bool is_all_kv = std::ranges::any_of(plan.tables, &ShardedTable::is_key_value) &&
                         std::ranges::none_of(plan.tables, has_lru);
  return {.policy = ChosenPolicy({.name = is_all_kv ? "kv" : "fbgemm-lru"}),
          .key_value_policy = ChosenPolicy({.name = "kv"})};
}

std::vector<CacheResult> simulate(TraceReader& trace, const ShardingPlan& plan,
                                  const std::vector<CacheChoice>& choices,
                                  const SimulationOptions& options) {
  const int threads = useful_threads(trace, choices.size(), options);
  std::vector placements{Placement::cached};
  if (options.explain) placements.push_back(Placement::host);
  const auto make_inputs = [&] {
    return cache_inputs(trace, plan, plan.tbes(), placements,
                        policies_with_ordinals(choices, options));
  };

  std::deque<CacheInput> inputs = make_inputs();
  require_memory(trace, [&](const std::vector<double>& ids) {
    return bytes_needed(trace, plan, inputs, choices, options, ids);
  });
  if (some_policy_sees(choices, Lookahead::whole_trace))
    learn_future(trace, plan, {.threads = threads, .rework = options.rework}, make_inputs(),
                 inputs);
  std::deque<Run> runs;
  std::vector<Observer> observers;
  ReplayPass pass{.with_samples = options.explain,
                  .threads = threads,
                  .rework = options.rework,
                  .progress = options.progress};
  if (some_policy_sees(choices, Lookahead::next_batches))
    pass.ahead = std::min(options.policy.lookahead, trace.batches());
  for (const CacheChoice& choice : choices) {
    observers.push_back(runs.emplace_back(trace, plan, inputs, choice, options).observer());
    pass.history = std::max(pass.history, runs.back().history());
  }
  replay_batches(trace, plan, inputs, observers, pass);

  const Footprints footprints =
      measure_footprints(trace, plan, inputs, runs,
                         {.always_routes = true,
                          .threads = threads,
                          .rework = options.rework,
                          .progress = progress_between(options.progress, 1, 1)});
  std::vector<CacheResult> results;
  for (Run& run : runs) results.push_back(run.finish(footprints));
  return results;
}

}  // namespace embsim
