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

using Sight = PolicyKind::Sight;
using Counting = PolicyKind::Counting;

/// The lookups that one cache serves, or those of one TBE's host tables.
struct Lane {
  Tbe tbe;
  bool cached;
  Router router;
  std::vector<Lookups> window{};  ///< By batch, around a ring.
  History history{};
  NextUses future{};

  Lookups& lookups(std::int64_t batch) { return window[batch % window.size()]; }
};

/// Whether a policy takes the quick way. Multipass spoils a directory's own count of misses.
bool counts_itself(const CacheChoice& choice, const SimulationOptions& options) {
  return !options.explain && options.policy.multipass.num_passes == 1 &&
         find_policy(choice.policy).counts_itself != Counting::no;
}

std::int64_t policies_with_keys(const std::vector<CacheChoice>& choices,
                                const SimulationOptions& options) {
  return std::ranges::count_if(choices, [&](const CacheChoice& choice) {
    return !counts_itself(choice, options) ||
           find_policy(choice.policy).counts_itself == Counting::by_keys;
  });
}

std::deque<Lane> make_lanes(const TraceSchema& schema, const ShardingPlan& plan, bool with_host,
                            KeyBudget budget, std::int64_t window) {
  std::deque<Lane> lanes;
  for (const Tbe& tbe : plan.tbes()) {
    for (const Placement placement : {Placement::cached, Placement::host}) {
      if (placement == Placement::host && !with_host) continue;
      Router router(schema, plan, tbe, placement, budget);
      if (router.shards().empty()) continue;
      lanes.push_back(
          {tbe, placement == Placement::cached, std::move(router), std::vector<Lookups>(window)});
    }
  }
  return lanes;
}

std::int64_t rows_of(const CacheChoice& choice, const ShardingPlan& plan, const Lane& lane) {
  return choice.rows ? *choice.rows
                     : plan.cache_rows_of(lane.tbe, lane.router.sentinel(), choice.load_factor);
}

/// About what all the caches take, if each table has so many distinct `ids`.
double bytes_needed(const TraceReader& trace, const ShardingPlan& plan,
                    const std::deque<Lane>& lanes, const std::vector<CacheChoice>& choices,
                    const SimulationOptions& options, const std::vector<double>& ids) {
  constexpr double kBytesToNumber = 28;
  double bytes = 0;
  for (const Lane& lane : lanes) {
    double own = 0;
    for (const Shard& shard : lane.router.shards())
      own += ids[shard.table] * share(shard.rows, plan.tables[shard.table].spec.rows);
    bytes += policies_with_keys(choices, options) > 0 ? kBytesToNumber * own : 0;
    for (const CacheChoice& choice : choices) {
      if (lane.cached)
        bytes += find_policy(choice.policy)
                     .bytes(static_cast<double>(rows_of(choice, plan, lane)), own,
                            !counts_itself(choice, options));
    }
  }
  const bool knows_future = std::ranges::any_of(choices, [](const CacheChoice& choice) {
    return find_policy(choice.policy).sight == Sight::whole_trace;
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

/// One choice: a cache for each lane, and their totals.
class Run {
 public:
  Run(const TraceReader& trace, const ShardingPlan& plan, const std::deque<Lane>& lanes,
      const CacheChoice& choice, const SimulationOptions& options)
      : is_quick(counts_itself(choice, options)),
        explains_(options.explain),
        lanes_(lanes),
        segments_of_table_(plan.tables.size()),
        segments_of_rank_(plan.ranks) {
    const PolicyKind& kind = find_policy(choice.policy);
    result_.policy = choice.policy;
    result_.by_batch = kind.by_batch;
    result_.explained = options.explain;
    result_.load_factor = choice.load_factor;
    result_.ranks.resize(plan.ranks);
    for (const ShardedTable& table : plan.tables) result_.tables.push_back({{}, table.spec.name});
    for (const Lane& lane : lanes) {
      std::unique_ptr<CachePolicy> policy;
      if (lane.cached) {
        PolicyOptions own = options.policy;
        own.sentinel = lane.router.sentinel();
        own.rows = rows_of(choice, plan, lane);
        own.most_dense_lines = IdNumbering::most_span(trace.lookups()) / std::ssize(lanes);
        own.future = &lane.future;
        policy = kind.make(own);
        result_.cache_rows = saturating_add(result_.cache_rows, policy->rows());
        result_.cache_sets += policy->sets();
        std::int64_t& of_rank = result_.ranks[lane.tbe.rank].cache_rows;
        of_rank = saturating_add(of_rank, policy->rows());
      }
      fills_.emplace_back(policy ? std::min(policy->rows(), lane.router.sentinel()) : 0,
                          trace.batches());
      std::vector<RowBytes> row_bytes;
      for (const Shard& shard : lane.router.shards())
        row_bytes.emplace_back(plan, shard, options.optimizer);
      const SimulatedCache& cache =
          caches.emplace_back(std::move(policy), kind.by_batch, lane.router, std::move(row_bytes));
      for (std::size_t s = 0; s < lane.router.segments().size(); ++s) {
        segments_of_table_[lane.router.segments()[s].part.table].emplace_back(&cache, s);
        segments_of_rank_[lane.tbe.rank].emplace_back(&cache, s);
      }
    }
  }

  /// Every batch fills the caches, whether or not it is counted.
  void follow_fill() {
    for (std::size_t l = 0; l < lanes_.size(); ++l) {
      std::int64_t missed = 0;
      for (const CacheCounts& counts : caches[l].counts()) missed += counts.distinct_misses;
      fills_[l].add_batch(missed);
    }
  }

  /// Adds the batch that the caches have just seen.
  void count(std::int64_t batch, std::int64_t samples, bool starts_run) {
    CacheCounts total;
    for (std::size_t l = 0; l < lanes_.size(); ++l) {
      for (std::size_t s = 0; s < caches[l].counts().size(); ++s) {
        const Shard& shard = lanes_[l].router.shards()[s];
        const CacheCounts counts =
            explains_ ? caches[l].counts()[s] : without_explanation(caches[l].counts()[s]);
        for (CacheCounts* sum : std::array<CacheCounts*, 3>{&total, &result_.tables[shard.table],
                                                            &result_.ranks[shard.rank]}) {
          *sum += counts;
        }
      }
    }
    if (explains_) {
      count_samples(segments_of_table_, samples, result_.tables);
      count_samples(segments_of_rank_, samples, result_.ranks);
      missed_.start(samples);
      for (const Segments& segments : segments_of_rank_) add_missed(segments);
      missed_.count_in(total);
    }

    result_ += total;
    if (starts_run) result_.history.push_back({{}, batch});
    result_.history.back() += total;
    result_.history.back().batches += 1;
  }

  void end_warmup() { after_warmup_ = uvm_totals(); }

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
    if (!explains_) result_.tables.clear();
    return std::move(result_);
  }

  const bool is_quick;
  std::deque<SimulatedCache> caches;  ///< By lane.

 private:
  using Segments = std::vector<std::pair<const SimulatedCache*, std::size_t>>;
  using Counters = decltype(UvmCacheStats().values());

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
    for (const SimulatedCache& cache : caches) {
      const auto stats =
          cache.policy() == nullptr ? std::nullopt : cache.policy()->uvm_cache_stats();
      if (stats) std::ranges::transform(sums, stats->values(), sums.begin(), std::plus());
      any |= stats.has_value();
    }
    return any ? std::optional(sums) : std::nullopt;
  }

  bool explains_;
  const std::deque<Lane>& lanes_;
  std::vector<Segments> segments_of_table_;
  std::vector<Segments> segments_of_rank_;
  std::vector<CacheFill> fills_;  ///< By lane.
  SampleSet missed_;
  std::optional<Counters> after_warmup_;
  CacheResult result_;
};

/// A pass of its own, with routers of its own, which give the same keys.
void learn_future(TraceReader& trace, const ShardingPlan& plan, int threads,
                  std::deque<Lane> scouts, std::deque<Lane>& lanes) {
  if (lanes.size() == 1) lanes.front().future.reserve(trace.lookups());
  DealtBatch batch(plan, /*with_samples=*/false);
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    batch.read(trace, b);
    run_tasks(std::ssize(lanes), threads, [&](std::int64_t l) {
      if (!lanes[l].cached) return;
      scouts[l].router.route(batch, scouts[l].lookups(b));
      lanes[l].future.add(scouts[l].lookups(b));
    });
  }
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
  const auto some_policy_sees = [&](Sight sight) {
    return std::ranges::count(choices, sight, [](const CacheChoice& choice) {
             return find_policy(choice.policy).sight;
           }) > 0;
  };
  const std::int64_t batches = trace.batches();
  const std::int64_t ahead =
      some_policy_sees(Sight::next_batches) ? std::min(options.policy.lookahead, batches) : 0;
  const int threads = useful_threads(trace, choices.size(), options);
  const auto lanes_with = [&](std::int64_t window) {
    return make_lanes(trace.schema(), plan, options.explain,
                      {trace, policies_with_keys(choices, options)}, window);
  };
  std::deque<Lane> lanes = lanes_with(ahead + 1);
  require_memory(trace, [&](const std::vector<double>& ids) {
    return bytes_needed(trace, plan, lanes, choices, options, ids);
  });
  if (some_policy_sees(Sight::whole_trace))
    learn_future(trace, plan, threads, lanes_with(1), lanes);
  std::deque<Run> runs;
  for (const CacheChoice& choice : choices) runs.emplace_back(trace, plan, lanes, choice, options);

  const std::int64_t run_length =
      options.per_batch ? 1 : ceil_div<std::int64_t>(batches - options.warmup, 100);
  const bool needs_history = !std::ranges::all_of(runs, &Run::is_quick);
  DealtBatch dealt(plan, /*with_samples=*/options.explain);
  std::deque<std::int64_t> samples;  // Of the batches in the window.
  if (batches > 0) dealt.read(trace, 0);
  // Batch `seen` is routed, and batch `now` served; meanwhile the next is read.
  for (std::int64_t seen = 0, now = -ahead; now < batches; ++seen, ++now) {
    samples.push_back(dealt.samples());
    run_tasks(std::ssize(lanes), threads, [&](std::int64_t l) {
      if (seen < batches) lanes[l].router.route(dealt, lanes[l].lookups(seen));
      if (now >= 0 && needs_history) lanes[l].history.advance(lanes[l].lookups(now));
    });
    run_tasks(1 + std::ssize(runs) * std::ssize(lanes), threads, [&](std::int64_t task) {
      if (task == 0) {
        if (seen + 1 < batches) dealt.read(trace, seen + 1);
        return;
      }
      const std::size_t l = (task - 1) % lanes.size();
      Run& run = runs[(task - 1) / lanes.size()];
      SimulatedCache& cache = run.caches[l];
      if (seen < batches && lanes[l].cached) cache.policy()->foresee(lanes[l].lookups(seen));
      if (now < 0) return;
      run.is_quick ? cache.count(lanes[l].lookups(now))
                   : cache.access(lanes[l].lookups(now), lanes[l].history);
    });
    if (now < 0) continue;
    run_tasks(std::ssize(runs), threads, [&](std::int64_t r) {
      runs[r].follow_fill();
      if (now + 1 == options.warmup) runs[r].end_warmup();
      if (now >= options.warmup)
        runs[r].count(now, samples.front(), (now - options.warmup) % run_length == 0);
    });
    samples.pop_front();
    if (options.progress) options.progress(share(now + 1, batches));
  }

  std::vector<CacheResult> results;
  for (Run& run : runs) results.push_back(run.finish());
  return results;
}

}  // namespace embsim
