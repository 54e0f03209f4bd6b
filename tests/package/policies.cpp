#include "policies.h"

#include <embsim/replay.h>
#include <embsim/trace_generate.h>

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
}
