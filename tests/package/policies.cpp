#include "policies.h"

#include <embsim/replay.h>
#include <embsim/trace_generate.h>
#include <embsim/zch.h>

#include <iostream>

int main() {
  using namespace embsim;

  generate_trace({.tables = 2, .rows = 20'000, .batch_size = 64, .zipf = 0.9}, "skewed.h5");
  TraceReader trace("skewed.h5");
  ReplayOptions options{.policies = {"my-fifo", "fifo", "my-lru", "lru", "my-sieve", "sieve"},
                        .cache_rows = {3000},
                        .explain = true};
  options.plugins.add<example::Fifo>("my-fifo");
  options.plugins.add<example::Lru>("my-lru");
  options.plugins.add<example::Sieve>("my-sieve");
  for (const Turn turn : {Turn::lookup, Turn::batch}) {
    options.turn = turn;
    const std::vector<CacheResult> results = replay(trace, options).results;
    for (std::size_t own = 0; own < results.size(); own += 2) {
      std::cout << results[own].policy << " misses " << results[own].misses << " times\n";
      const CacheCounts& counts = results[own];
      if (counts != results[own + 1] || counts.rows_written_back == 0) return 1;
    }
  }

  // A score that is the time of the last lookup evicts as the rule `oldest` does.
  ZchOptions schemes{.modules = {"kv"}, .slots = {3000}};
  const ZchRun oldest = zch(trace, schemes).results.front();
  schemes.kv.rule = EvictionRule::score;
  schemes.kv.score = [](const RowUsage& rows) {
    return std::vector<double>(rows.last_seen.begin(), rows.last_seen.end());
  };
  const ZchRun scored = zch(trace, schemes).results.front();
  std::cout << "my score loses " << scored.lost_lookups << " lookups\n";
  return scored.lost_lookups == oldest.lost_lookups && scored.evictions > 0 ? 0 : 1;
}
