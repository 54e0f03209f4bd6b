#include "embsim/cache.h"

#include <numeric>

#include "check/timing/arena.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/bucketize.h"
#include "embsim/unique.h"
#include "experiments/gates/gates.h"
#include "runtime/tables/tbe/row_cache.h"

// The gates of the caches, and of the operators that prepare ids for them.

namespace embsim::gates {
namespace {

constexpr LinearId kSentinel = 1 << 20;

/// A batch in which every `period`-th id is new, and all others are the same one.
LinearIdBuffer upload_ids(Stream& stream, std::int64_t count, std::int64_t period) {
  std::vector<LinearId> ids(count);
  for (std::int64_t i = 0; i < count; i += period) ids[i] = count - i;
  LinearIdBuffer buffer(stream.backend());
  buffer.assign(stream, ids);
  return buffer;
}

/// Holds the busiest warp to the rule of `scaling`, where `count(n)` counts a call on n ids.
void limit_growth(Bench& bench, const std::string& name,
                  const std::function<Bench::Run(std::int64_t)>& count) {
  const auto small = static_cast<double>(count(8000).total().busiest_warp);
  bench.at_most(name + ": busiest warp at 4 times the batch",
                static_cast<double>(count(32'000).total().busiest_warp) / small, 1.5);
}

void extremes(Bench& bench) {
  Stream& stream = bench.stream;
  limit_growth(bench, "unique, a hot id", [&](std::int64_t n) {
    const LinearIdBuffer ids = upload_ids(stream, n, 10), distinct(stream.backend(), n);
    const Buffer<std::int32_t> length(stream.backend(), 1), counts(stream.backend(), n);
    return bench.count("unique, a hot id", 0, [&] {
      get_unique_indices(stream, ids.view(), kSentinel,
                         {distinct.view(), length.view(), counts.view()});
    });
  });
  using enum CacheAlgorithm;
  for (const CacheAlgorithm algorithm : {lru, lfu, direct_mapped}) {
    const auto limit = [&](const char* extreme, std::int64_t sets, std::int64_t period) {
      const std::string name = fmt::format("{}, {}", name_of(algorithm), extreme);
      limit_growth(bench, name, [&](std::int64_t n) {
        const auto directory = make_cache_directory(stream, {sets, kSentinel, algorithm});
        const LinearIdBuffer ids = upload_ids(stream, n, period);
        return bench.count(name, 0, [&] { directory->prefetch(stream, ids.view()); });
      });
    };
    limit("a hot id", 320, 10);
    limit("one set", 1, 1);
  }
}

void bucketize(Bench& bench) {
  bench.at_most("bucketize: kernels", bench.count("block_bucketize", kOneTable, 0).kernels(), 4);

  constexpr int kRanks = 64;
  constexpr WorkloadShape kLongBags{.tables = 1, .batch_size = 100, .bag = 1000, .batches = 1};
  Arena arena(bench.stream, generate_workload(kLongBags));
  const std::vector<Blocks> blocks{{kLongBags.rows / kRanks}};
  const Bucketized out{arena.array<std::int64_t>(kRanks * kLongBags.batch_size + 1),
                       arena.per_index<RawId>(), arena.per_index<std::int64_t>()};
  const std::string name = "bucketize, bags of 1,000 on 64 ranks";
  const Bench::Run run = bench.count(name, 0, [&] {
    block_bucketize(bench.stream, blocks, kRanks, arena.batches.front().jagged, out);
  });
  bench.at_most(name + ": kernels", run.kernels(), 4);
  bench.at_least(name + ": sector use of stores", run.total().stores.sector_use(), 0.75);
  bench.at_most(name + ": trips", run.total().longest_chain, 32);
}

/// Every line of a full cache is replaced.
void row_moves(Bench& bench, const char* name, DType table, DType lines, int dim) {
  constexpr std::int64_t kSets = 16, kIds = 4 * kSets * kCacheWays;
  Stream& stream = bench.stream;
  const Buffer<std::byte> weights(stream.backend(), 2 * kIds * dim * size_of(table),
                                  Residence::host);
  stream.fill(weights.view(), 0);
  RowCache cache(stream, {kSets, 2 * kIds}, {{weights.data(), 0, dim, 0, table}}, lines, {});
  std::vector<LinearId> ids(kIds);
  LinearIdBuffer staged(stream.backend());
  LinearId first = 0;
  const Bench::Run run = bench.count(name, 1, [&] {
    std::iota(ids.begin(), ids.end(), std::exchange(first, kIds));
    cache.prefetch(stream, staged.assign(stream, ids));
  });
  const ptx::KernelCounts& moves = run.main_kernel("move");
  bench.at_most(fmt::format("{}: kernels", name), run.total("move").launches, 1);
  bench.at_least(fmt::format("{}: width of loads", name), moves.loads.usual_width(), 16);
  bench.at_least(fmt::format("{}: width of stores", name), moves.stores.usual_width(), 16);
  bench.at_least(fmt::format("{}: 16-byte loads in flight", name),
                 bench.machine_code(moves).wide_loads_in_flight, 8);
}

}  // namespace

void cache(Bench& bench) {
  bench.at_most("unique: kernels", bench.count("get_unique_indices", kOneTable, 0).kernels(), 8);
  const std::string lru = fmt::format("cache_prefetch/{}", name_of(CacheAlgorithm::lru));
  bench.at_most("LRU populate and lookup: kernels", bench.count(lru, kOneTable).kernels(), 14);
  extremes(bench);
  bucketize(bench);
  row_moves(bench, "row moves", DType::fp32, DType::fp32, 128);
  row_moves(bench, "row moves, fp16 into fp32", DType::fp16, DType::fp32, 128);
}

}  // namespace embsim::gates
