#include "sim/replay/simulation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <deque>

#include "core/base/threads.h"
#include "core/portable/element_math.h"
#include "sim/replay/cache_fill.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/simulated_cache.h"

namespace embsim {
namespace {

using Lookahead = PolicyKind::Lookahead;
using Counting = PolicyKind::Counting;

/// Whether a policy takes the quick way. Multipass spoils a directory's own count of misses.
bool has_fast_path(const CacheChoice& choice, const SimulationOptions& options) {
  return !options.explain && options.policy.multipass.num_passes == 1 &&
         find_policy(choice.policy).has_fast_path != Counting::no;
}

std::int64_t policies_with_keys(const std::vector<CacheChoice>& choices,
                                const SimulationOptions& options) {
  return std::ranges::count_if(choices, [&](const CacheChoice& choice) {
    return !has_fast_path(choice, options) ||
           find_policy(choice.policy).has_fast_path == Counting::by_keys;
  });
}

std::int64_t rows_of(const CacheChoice& choice, const ShardingPlan& plan, const CacheInput& input) {
  if (!input.is_cached()) return 0;
  return choice.rows
             ? *choice.rows
             : plan.cache_rows_of(input.tbe, input.linearizer.sentinel(), choice.load_factor);
}

/// About what all the caches take, if each table has so many distinct `ids`.
double bytes_needed(const TraceReader& trace, const ShardingPlan& plan,
                    const std::deque<CacheInput>& inputs, const std::vector<CacheChoice>& choices,
                    const SimulationOptions& options, const std::vector<double>& ids) {
  double bytes = 0;
  for (const CacheInput& input : inputs) {
    const double own = input.distinct_ids(plan, ids);
    bytes += policies_with_keys(choices, options) > 0 ? Linearizer::kBytesPerId * own : 0;
    for (const CacheChoice& choice : choices) {
      if (input.is_cached())
        bytes += find_policy(choice.policy)
                     .bytes(static_cast<double>(rows_of(choice, plan, input)), own,
                            !has_fast_path(choice, options));
    }
  }
  const bool knows_future = std::ranges::any_of(choices, [](const CacheChoice& choice) {
    return find_policy(choice.policy).lookahead == Lookahead::whole_trace;
  });
  return bytes + (knows_future ? 8 * static_cast<double>(trace.lookups()) : 0);
}

CacheCounts without_explanation(const CacheCounts& counts) {
  return {counts.lookups, counts.misses, counts.distinct_lookups, counts.distinct_misses};
}

/// Counts the samples that are named, each once.
class SampleSet {
 public:
  void start(std::int64_t samples) {
    marks_.resize(samples);
    ++round_;
    others_ = samples;
  }

  void add(std::span<const std::int32_t> samples) {
    for (const std::int32_t sample : samples)
      others_ -= std::exchange(marks_[sample], round_) != round_ ? 1 : 0;
  }

  void count_in(CacheCounts& counts) const {
    counts.samples += std::ssize(marks_);
    counts.samples_all_hit += others_;
  }

 private:
  std::vector<std::int64_t> marks_;
  std::int64_t round_ = 0;
  std::int64_t others_ = 0;
};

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
    const PolicyKind& kind = find_policy(choice.policy);
    result_.policy = choice.policy;
    result_.by_batch = kind.by_batch;
    result_.explained = options.explain;
    result_.load_factor = choice.load_factor;
    result_.ranks.resize(plan.ranks);
    for (const ShardedTable& table : plan.tables) result_.tables.push_back({{}, table.spec.name});
    for (const CacheInput& input : inputs) {
      PolicyOptions own = options.policy;
      own.rows = rows_of(choice, plan, input);
      const SimulatedCache& cache = caches_.emplace_back(input, plan, options.optimizer, kind, own);
      if (const CachePolicy* policy = cache.policy()) {
        result_.cache_rows = saturating_add(result_.cache_rows, policy->rows());
        result_.cache_sets += policy->sets();
        std::int64_t& of_rank = result_.ranks[input.tbe.rank].cache_rows;
        of_rank = saturating_add(of_rank, policy->rows());
      }
      fills_.emplace_back(cache.rows_to_fill(), trace.batches());
      for (std::size_t s = 0; s < input.linearizer.segments().size(); ++s) {
        segments_of_table_[input.linearizer.segments()[s].part.table].emplace_back(&cache, s);
        segments_of_rank_[input.tbe.rank].emplace_back(&cache, s);
      }
    }
  }

  Observer observer() {
    return {.begin_batch =
                [this](const BucketizedBatch& batch) { samples_.push_back(batch.samples()); },
            .tasks = std::ssize(inputs_),
            .look_ahead =
                [this](std::int64_t l, std::int64_t batch) {
                  if (inputs_[l].is_cached())
                    caches_[l].policy()->observe_future(inputs_[l].lookups(batch));
                },
            .observe =
                [this](std::int64_t l, std::int64_t batch) {
                  takes_fast_path_ ? caches_[l].count(batch) : caches_[l].access(batch);
                },
            .end_batch = std::bind_front(&Run::end_batch, this)};
  }

  CacheResult finish() {
    if (const auto totals = uvm_totals()) {
      Counters net = *totals;
      for (std::size_t i = 0; after_warmup_ && i < net.size(); ++i) net[i] -= (*after_warmup_)[i];
      result_.uvm_cache_stats = std::bit_cast<UvmCacheStats>(net);
    }
    std::erase_if(fills_, std::mem_fn(&CacheFill::is_idle));
    result_.filled = std::ranges::all_of(fills_, &CacheFill::is_filled);
    for (const CacheFill& fill : fills_) {
      if (fill.is_filled() == result_.filled)
        result_.batches_to_fill = std::max(result_.batches_to_fill, fill.batches_to_fill());
    }
    if (!options_.explain) result_.tables.clear();
    return std::move(result_);
  }

 private:
  using Segments = std::vector<std::pair<const SimulatedCache*, std::size_t>>;
  using Counters = decltype(UvmCacheStats().values());

  void end_batch(std::int64_t batch) {
    follow_fill();
    if (batch + 1 == options_.warmup) after_warmup_ = uvm_totals();
    if (batch >= options_.warmup) count(batch, samples_.front());
    samples_.pop_front();
  }

  /// Every batch fills the caches, whether or not it is counted.
  void follow_fill() {
    for (std::size_t l = 0; l < inputs_.size(); ++l) {
      std::int64_t missed = 0;
      for (const CacheCounts& counts : caches_[l].counts()) missed += counts.distinct_misses;
      fills_[l].add_batch(missed);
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
        for (CacheCounts* sum : std::array<CacheCounts*, 3>{&total, &result_.tables[shard.table],
                                                            &result_.ranks[shard.rank]}) {
          *sum += counts;
        }
      }
    }
    if (options_.explain) {
      count_samples(segments_of_table_, samples, result_.tables);
      count_samples(segments_of_rank_, samples, result_.ranks);
      missed_.start(samples);
      for (const Segments& segments : segments_of_rank_) add_missed(segments);
      missed_.count_in(total);
    }

    result_ += total;
    if ((batch - options_.warmup) % run_length_ == 0) result_.history.push_back({{}, batch});
    result_.history.back() += total;
    result_.history.back().batches += 1;
  }

  void add_missed(const Segments& segments) {
    for (const auto& [cache, segment] : segments) missed_.add(cache->missed_samples(segment));
  }

  template <class Counts>
  void count_samples(const std::vector<Segments>& groups, std::int64_t samples,
                     std::vector<Counts>& counts) {
    for (std::size_t g = 0; g < groups.size(); ++g) {
      missed_.start(samples);
      add_missed(groups[g]);
      missed_.count_in(counts[g]);
    }
  }

  std::optional<Counters> uvm_totals() const {
    Counters sums{};
    bool any = false;
    for (const SimulatedCache& cache : caches_) {
      const auto stats =
          cache.policy() == nullptr ? std::nullopt : cache.policy()->uvm_cache_stats();
      if (stats) std::ranges::transform(sums, stats->values(), sums.begin(), std::plus());
      any |= stats.has_value();
    }
    return any ? std::optional(sums) : std::nullopt;
  }

  const SimulationOptions& options_;
  bool takes_fast_path_;
  std::int64_t run_length_;  ///< The batches in each entry of the history.
  const std::deque<CacheInput>& inputs_;
  std::deque<SimulatedCache> caches_;  ///< By input.
  std::deque<std::int64_t> samples_;   ///< Of the batches that have been read, and have not ended.
  std::vector<Segments> segments_of_table_;
  std::vector<Segments> segments_of_rank_;
  std::vector<CacheFill> fills_;  ///< By input.
  SampleSet missed_;
  std::optional<Counters> after_warmup_;
  CacheResult result_;
};

/// A pass of its own, with linearizers of its own, which give the same keys.
void learn_future(TraceReader& trace, const ShardingPlan& plan, int threads,
                  std::deque<CacheInput> prepass, std::deque<CacheInput>& inputs) {
  if (inputs.size() == 1) inputs.front().future.reserve(trace.lookups());
  const auto observe = [&](std::int64_t l, std::int64_t batch) {
    if (inputs[l].is_cached()) inputs[l].future.add(prepass[l].lookups(batch));
  };
  replay_batches(trace, plan, prepass, {{.tasks = std::ssize(inputs), .observe = observe}},
                 {.threads = threads});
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

std::vector<CacheResult> simulate(TraceReader& trace, const ShardingPlan& plan,
                                  const std::vector<CacheChoice>& choices,
                                  const SimulationOptions& options) {
  const auto some_policy_sees = [&](Lookahead lookahead) {
    return std::ranges::count(choices, lookahead, [](const CacheChoice& choice) {
             return find_policy(choice.policy).lookahead;
           }) > 0;
  };
  const int threads = useful_threads(trace, choices.size(), options);
  std::vector placements{Placement::cached};
  if (options.explain) placements.push_back(Placement::host);
  const auto make_inputs = [&] {
    return cache_inputs(trace, plan, plan.tbes(), placements, policies_with_keys(choices, options));
  };

  std::deque<CacheInput> inputs = make_inputs();
  require_memory(trace, [&](const std::vector<double>& ids) {
    return bytes_needed(trace, plan, inputs, choices, options, ids);
  });
  if (some_policy_sees(Lookahead::whole_trace))
    learn_future(trace, plan, threads, make_inputs(), inputs);
  std::deque<Run> runs;
  std::vector<Observer> observers;
  ReplayPass pass{
      .with_samples = options.explain, .threads = threads, .progress = options.progress};
  if (some_policy_sees(Lookahead::next_batches))
    pass.ahead = std::min(options.policy.lookahead, trace.batches());
  for (const CacheChoice& choice : choices) {
    observers.push_back(runs.emplace_back(trace, plan, inputs, choice, options).observer());
    pass.with_history |= !has_fast_path(choice, options);
  }
  replay_batches(trace, plan, inputs, observers, pass);

  std::vector<CacheResult> results;
  for (Run& run : runs) results.push_back(run.finish());
  return results;
}

}  // namespace embsim
