#include <algorithm>

#include "core/base/fields.h"
#include "core/base/ratio.h"
#include "embsim/cache_counts.h"

namespace embsim {
namespace {

struct Count {
  std::string_view name;
  std::int64_t CacheCounts::*member;
  std::string_view help;
};

constexpr auto kCounts = std::to_array<Count>({
    {"lookups", &CacheCounts::lookups, "lookups of cached tables"},
    {"misses", &CacheCounts::misses, "lookups whose row was absent when their turn came"},
    {"distinct_lookups", &CacheCounts::distinct_lookups,
     "lookups, with each id counted once a batch"},
    {"distinct_misses", &CacheCounts::distinct_misses, "misses, with each id counted once a batch"},
    {"cold_misses", &CacheCounts::cold_misses, "misses of an id's first use"},
    {"capacity_misses", &CacheCounts::capacity_misses, "misses because the cache is too small"},
    {"conflict_misses", &CacheCounts::conflict_misses, "misses only because the cache has sets"},
    {"locked_misses", &CacheCounts::locked_misses, "misses only because locks kept a row out"},
    {"rows_fetched", &CacheCounts::rows_fetched, "rows that were brought in"},
    {"rows_written_back", &CacheCounts::rows_written_back, "rows that were evicted"},
    {"uncached_lookups", &CacheCounts::uncached_lookups,
     "lookups that were served from host memory"},
    {"bytes_to_gpu", &CacheCounts::bytes_to_gpu, "bytes over the host link to the GPU"},
    {"bytes_to_host", &CacheCounts::bytes_to_host, "bytes over the host link to the host"},
    {"samples", &CacheCounts::samples, "samples, or 0 with variable batch sizes"},
    {"samples_all_hit", &CacheCounts::samples_all_hit, "samples whose lookups all hit"},
});
static_assert(sizeof(CacheCounts) == kCounts.size() * sizeof(std::int64_t));

/// A result that is not explained has only the rates, and the counts that give them.
Fields counts_of(const CacheCounts& counts, bool explained) {
  constexpr std::size_t kAlwaysCounted = 4;
  Fields fields{
      {"hit_rate", counts.hit_rate(), "the share of lookups that hit"},
      {"distinct_hit_rate", counts.distinct_hit_rate(), "the share of distinct lookups that hit"},
      Field("all_hit_share", counts.all_hit_share(), "the share of samples that hit entirely")
          .when(explained)};
  for (std::size_t i = 0; const auto& [name, member, help] : kCounts)
    fields.push_back(Field(name, counts.*member, help).when(i++ < kAlwaysCounted || explained));
  return fields;
}

Fields steady_fields(const SteadyRate& steady) {
  return {{"steady_distinct_hit_rate", steady.rate, "the distinct hit rate of a long run"},
          {"steady_distinct_hit_rate_low", steady.low, "the low end of that rate's range"},
          {"steady_distinct_hit_rate_high", steady.high, "the high end of that rate's range"}};
}

}  // namespace

double CacheCounts::hit_rate() const { return ratio(lookups - misses, lookups); }
double CacheCounts::distinct_hit_rate() const {
  return ratio(distinct_lookups - distinct_misses, distinct_lookups);
}
double CacheCounts::all_hit_share() const { return ratio(samples_all_hit, samples); }

CacheCounts& CacheCounts::operator+=(const CacheCounts& more) {
  for (const Count& count : kCounts) this->*count.member += more.*count.member;
  return *this;
}

int CacheResult::worst_rank() const {
  const auto burden = [](const CacheCounts& rank) {
    return std::pair(rank.link_bytes(), rank.distinct_misses);
  };
  return static_cast<int>(std::ranges::max_element(ranks, {}, burden) - ranks.begin());
}

Fields fields_of(const CacheCounts& counts) { return counts_of(counts, /*explained=*/true); }

Fields fields_of(const CacheResult& result) {
  const bool explained = result.explained;
  const auto of_table = [explained](const TableCounts& table, std::size_t /*number*/) {
    return Fields{{"name", table.name, "the table's name"}} + counts_of(table, explained) +
           steady_fields(table.steady_distinct_hit_rate);
  };
  const auto of_tier = [seconds = result.seconds](const TierCounts& tier, std::size_t /*number*/) {
    return fields_with_rates(tier, seconds);
  };
  const bool has_tiers = !result.tiers.empty();
  const auto of_rank = [=](const RankCounts& rank, std::size_t number) {
    return Fields{{"rank", number, "its number"},
                  {"cache_rows", rank.cache_rows, "the rows of its caches"}} +
           counts_of(rank, explained) +
           Fields{Field::each("tiers", rank.tiers, of_tier, "the counts of its tiers")
                      .when(has_tiers)};
  };
  const auto of_run = [explained](const BatchCounts& run, std::size_t /*number*/) {
    return Fields{{"first_batch", run.first_batch, "where the run starts"},
                  {"batches", run.batches, "its length"}} +
           counts_of(run, explained);
  };
  const bool is_fbgemm = result.uvm_cache_stats.has_value();
  return Fields{
             {"policy", result.policy, "the cache's policy"},
             {"by_batch", result.by_batch,
              "whether all of a batch's lookups have their turn at once"},
             {"explained", result.explained, "whether it has tables, causes of misses and bytes"},
             {"load_factor", result.load_factor, "the size, if it was given as a load factor"},
             {"cache_rows", result.cache_rows, "the rows of all caches, as they were built"},
             {"filled", result.filled, "whether every cache has missed as many rows as it holds"},
             {"batches_to_fill", result.batches_to_fill,
              "the batches that filling takes; an estimate if it has not filled"},
             {"steady_is_estimate", result.steady_is_estimate,
              "whether the trace is too short to measure the steady hit rate"}} +
         steady_fields(result.steady_distinct_hit_rate) + counts_of(result, explained) +
         Fields{
             Field("cache_sets", result.cache_sets, "for FBGEMM's caches: their sets")
                 .when(is_fbgemm),
             Field("uvm_cache_stats", result.uvm_cache_stats,
                   "for FBGEMM's caches: its own counters")
                 .when(is_fbgemm),
             Field("dram_rows", result.dram_rows,
                   "the rows that DRAM can hold above the SSD, for all caches")
                 .when(has_tiers),
             Field("dram_filled", result.dram_filled,
                   "whether each such DRAM has had to hand rows down")
                 .when(has_tiers),
             Field("stored_bytes", result.stored_bytes,
                   "the size of all rows at the end, in whichever tier")
                 .when(has_tiers),
             Field::each("tiers", result.tiers, of_tier, "the counts of each tier, from HBM down")
                 .when(has_tiers),
             {"worst_rank", result.worst_rank(), "the rank that moves or misses most"},
             Field::each("tables", result.tables, of_table,
                         "the counts of each table, if it is explained"),
             Field::each("ranks", result.ranks, of_rank, "the counts of each rank"),
             Field::each("history", result.history, of_run, "the counts of runs of batches")};
}

}  // namespace embsim
