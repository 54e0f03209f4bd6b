#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <numeric>

#include "core/base/text.h"
#include "core/base/threads.h"
#include "core/portable/int_array.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"
#include "reference/simd/update_rows.h"

// A thread takes a table at a time, so that its terms and gradients stay in that core's cache.
// Threads that run out of tables help with the others' updates.

namespace embsim::simd {
namespace {

struct Worker {
  const Backend& backend;
  Buffer<Term> sources{backend};
  Buffer<float> packed{backend};
  Buffer<RowTerm> terms{backend}, spare{backend};
  Buffer<Origin> origins{backend};
};

struct BackwardWorkspace {
  explicit BackwardWorkspace(const Backend& /*backend*/) {}

  BackwardPlan plan;
  std::vector<Worker> workers;
};

/// A stable radix sort by row, of only the bits that `rows` needs. Returns the array that it ends
/// in.
RowTerm* sort_by_row(RowTerm* terms, RowTerm* spare, std::int64_t count, std::int64_t rows) {
  constexpr int kMostBits = 11;
  const int bits = bits_for(rows - 1);
  // A pass costs as much for each value of its digit as for a term.
  const int passes = ceil_div(bits, std::clamp(bits_for(count) + 1, 6, kMostBits));
  const int digit = ceil_div(bits, passes);
  const std::int64_t mask = (1 << digit) - 1;
  // Each pass also counts the digits of the next.
  std::array<std::int32_t, 1 << kMostBits> starts, next;
  std::fill_n(next.begin(), mask + 1, 0);
  for (std::int64_t i = 0; i < count; ++i) ++next[terms[i].row() & mask];
  for (int shift = 0; shift < bits; shift += digit) {
    std::exclusive_scan(next.begin(), next.begin() + mask + 1, starts.begin(), 0);
    std::fill_n(next.begin(), mask + 1, 0);
    const bool is_last = shift + digit >= bits;
    for (std::int64_t i = 0; i < count; ++i) {
      const RowTerm term = terms[i];
      spare[starts[term.row() >> shift & mask]++] = term;
      if (!is_last) ++next[term.row() >> (shift + digit) & mask];
    }
    std::swap(terms, spare);
  }
  return terms;
}

/// Gives each worker room for the largest table's part.
void make_room(const JaggedView& batch, const BackwardPlan& plan, bool needs_origins,
               std::span<Worker> workers) {
  const IntArray offsets(batch.offsets);
  std::int64_t most_terms = 0;
  std::int64_t most_sources = 0;
  std::int64_t most_floats = 0;
  for (int t = 0; t < std::ssize(plan.tables()); ++t) {
    if (plan.tables()[t].rows > RowTerm::kMostRows) {
      throw Error(fmt::format("tables[{}]", t), "has over 2^33 rows, which simd cannot train",
                  "shard it by rows");
    }
    std::int64_t terms = 0;
    std::int64_t sources = 0;
    for (const PlannedBags& bags : plan.bags_of(t)) {
      const std::int64_t lookups = offsets[bags.first_bag + bags.bags] - offsets[bags.first_bag];
      terms += lookups;
      sources += bags.pooling == Pooling::none ? lookups : std::min(lookups, bags.bags);
    }
    most_terms = std::max(most_terms, terms);
    most_sources = std::max(most_sources, sources);
    most_floats = std::max(most_floats, sources * packed_width(plan.tables()[t].dim));
  }
  for (Worker& worker : workers) {
    worker.packed.resize(most_floats);
    worker.sources.resize(most_sources + 1);
    worker.terms.resize(most_terms + kTermsPerStore);
    worker.spare.resize(most_terms);
    if (needs_origins) worker.origins.resize(most_terms);
  }
}

void step_table(const TableStep& step, const Worker& worker, int threads) {
  const std::int64_t count = list_terms(step, worker.terms.data());
  if (count == 0) return;
  const std::int64_t rows = step.plan.tables()[step.table].rows;
  const View<const RowTerm> sorted(
      sort_by_row(worker.terms.data(), worker.spare.data(), count, rows), count);
  const auto update = [&](std::int64_t chunk) {
    update_rows(step, sorted, chunk * kTermsPerTask, std::min(count, (chunk + 1) * kTermsPerTask));
  };
  run_tasks(ceil_div(count, kTermsPerTask), threads, std::cref(update));
}

}  // namespace

void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache) {
  require_rows_exist(lookup);
  auto& scratch = static_cast<SimdStream&>(stream).workspace<BackwardWorkspace>();
  const portable::Update update(args);
  scratch.plan.rebuild(args, lookup);

  const auto tables = static_cast<int>(args.tables.size());
  const int busy = std::min(tables, threads_of(stream));
  while (std::ssize(scratch.workers) < busy) scratch.workers.push_back({stream.backend()});
  const std::span workers = std::span(scratch.workers).first(busy);
  const bool needs_origins = cache.exists() || !args.batch.per_sample_weights.empty();
  make_room(args.batch, scratch.plan, needs_origins, workers);

  // The last tables go first, since forward has left their rows in the CPU's cache.
  std::atomic<int> left = tables;
  const int threads = args.batch.indices.size() > kTermsPerTask ? threads_of(stream) : 1;
  const auto take_tables = [&](std::int64_t w) {
    const Worker& worker = workers[w];
    for (int t = --left; t >= 0; t = --left) {
      step_table({args, update, scratch.plan, cache, t, worker.sources.data(), worker.packed.data(),
                  needs_origins ? worker.origins.data() : nullptr},
                 worker, threads);
    }
  };
  run_tasks(busy, threads, std::cref(take_tables));
}

}  // namespace embsim::simd
