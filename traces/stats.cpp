#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/fields.h"
#include "core/base/ratio.h"
#include "core/id_numbering.h"
#include "core/portable/element_math.h"
#include "embsim/trace_stats.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostRuns = 100;
constexpr int kReuseBins = 17;

std::vector<ReuseBin> bin_by_uses(const std::vector<std::int64_t>& uses) {
  std::vector<ReuseBin> bins;
  for (std::int64_t most = 1; std::ssize(bins) < kReuseBins; most *= 2)
    bins.push_back({most / 2 + 1, most});
  bins.back().most_uses.reset();
  for (const std::int64_t count : uses) {
    ReuseBin& bin = bins[std::min<int>(std::bit_width<std::uint64_t>(count - 1), kReuseBins - 1)];
    bin.ids += 1;
    bin.lookups += count;
  }
  return bins;
}

/// Least squares of log uses over log rank, at ranks a factor apart, for as long as counts are
/// large enough to stand for probabilities.
std::optional<double> fit_zipf(const std::vector<std::int64_t>& falling) {
  constexpr std::int64_t kFewestUses = 20;
  double n = 0, sum_x = 0, sum_y = 0, sum_xx = 0, sum_xy = 0;
  for (std::size_t rank = 1; rank <= falling.size() && falling[rank - 1] >= kFewestUses;
       rank += 1 + rank / 4) {
    const double x = std::log(static_cast<double>(rank));
    const double y = std::log(static_cast<double>(falling[rank - 1]));
    n += 1;
    sum_x += x;
    sum_y += y;
    sum_xx += x * x;
    sum_xy += x * y;
  }
  if (n < 8) return std::nullopt;
  return std::max(0.0, (sum_x * sum_y - n * sum_xy) / (n * sum_xx - sum_x * sum_x));
}

/// Follows one table through the trace.
class Counter {
 public:
  Counter(const TableSpec& table, bool by_array, bool locality)
      : stats_{table},
        numbering_(by_array ? IdNumbering(table.rows) : IdNumbering()),
        follows_ids_(locality) {}

  /// Batches are numbered from 1 here. The run started after batch `run_start`.
  void add(const JaggedBatch& batch, int feature, std::int64_t number, std::int64_t run_start) {
    ConstRawIdView ids = batch.indices_of(feature);
    if (prunes(stats_.table.ids) && std::ranges::count(ids, kPruned) > 0) {
      unpruned_.assign(ids.begin(), ids.end());
      std::erase(unpruned_, kPruned);
      ids = unpruned_;
    }
    if (stats_.table.ids == IdMode::checked)
      stats_.out_of_range +=
          std::ranges::count_if(ids, [&](RawId id) { return !in_range(id, stats_.table.rows); });
    keys_.resize(ids.size());
    numbering_.number(ids, keys_.data());
    stats_.bags += batch.shape.first_bag(feature + 1) - batch.shape.first_bag(feature);
    stats_.lookups += ids.size();
    if (!follows_ids_) return;

    for (auto bag = batch.shape.first_bag(feature); bag < batch.shape.first_bag(feature + 1);
         ++bag) {
      const std::int64_t length = batch.offsets[bag + 1] - batch.offsets[bag];
      locality_.empty_bags += length == 0 ? 1 : 0;
      locality_.longest_bag = std::max(locality_.longest_bag, length);
    }
    by_key_.resize(numbering_.size());
    for (const IdOrdinal key : keys_) {
      const std::int64_t last = std::exchange(by_key_[key].last_batch, number);
      by_key_[key].uses += 1;
      distinct_in_batch_ += last < number ? 1 : 0;
      distinct_in_run_ += last <= run_start ? 1 : 0;
    }
  }

  void end_batch(std::int64_t number, bool ends_run) {
    locality_.most_distinct_per_batch =
        std::max(locality_.most_distinct_per_batch, distinct_in_batch_);
    distinct_lookups_ += std::exchange(distinct_in_batch_, 0);
    if (ends_run)
      locality_.working_set.push_back(
          {number, std::exchange(distinct_in_run_, 0), numbering_.size()});
  }

  TableStats finish(std::int64_t batches) {
    stats_.distinct_ids = numbering_.size();
    if (!follows_ids_) return stats_;
    std::vector<std::int64_t> uses;
    for (const Seen& seen : by_key_) uses.push_back(seen.uses);
    std::ranges::sort(uses, std::greater());
    const auto share_of_top = [&](std::int64_t one_in) {
      const auto top =
          std::reduce(uses.begin(), uses.begin() + ceil_div(stats_.distinct_ids, one_in));
      return ratio(top, std::max<std::int64_t>(1, stats_.lookups));
    };
    locality_.top_1_percent_share = share_of_top(100);
    locality_.top_10_percent_share = share_of_top(10);
    locality_.zipf_exponent = fit_zipf(uses);
    locality_.mean_distinct_per_batch =
        ratio(distinct_lookups_, std::max<std::int64_t>(1, batches));
    locality_.reuse = bin_by_uses(uses);
    stats_.locality = locality_;
    return stats_;
  }

 private:
  struct Seen {
    std::int64_t uses;
    std::int64_t last_batch;
  };

  TableStats stats_;
  IdNumbering numbering_;
  bool follows_ids_;
  Locality locality_;
  HugeVector<Seen> by_key_;
  std::int64_t distinct_in_batch_ = 0;
  std::int64_t distinct_in_run_ = 0;
  std::int64_t distinct_lookups_ = 0;
  std::vector<RawId> unpruned_;
  std::vector<IdOrdinal> keys_;
};

}  // namespace

TraceStats trace_stats(TraceReader& trace, const StatsOptions& options) {
  const TraceSchema& schema = trace.schema();
  // Rows are quicker to count, and unless ids are folded they repeat just as raw ids do.
  const bool raw = std::ranges::any_of(schema.tables, [](const TableSpec& table) {
    return table.ids == IdMode::modulo || table.ids == IdMode::checked;
  });
  std::vector<Counter> counters;
  std::int64_t span_left = IdNumbering::most_span(trace.lookups());
  for (const TableSpec& table : schema.tables) {
    const bool by_array = (!raw || table.ids == IdMode::identity) && table.rows <= span_left;
    if (by_array) span_left -= table.rows;
    counters.emplace_back(table, by_array, options.locality);
  }

  const std::int64_t run_length = ceil_div(trace.batches(), kMostRuns);
  TraceBatch batch;
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    if (raw) {
      trace.read_raw(b, batch);
    } else {
      trace.read(b, batch);
    }
    for (int f = 0; f < batch.sparse.shape.features(); ++f) {
      counters[schema.features[f].table].add(batch.sparse, f, b + 1, b - b % run_length);
    }
    for (Counter& counter : counters)
      counter.end_batch(b + 1, (b + 1) % run_length == 0 || b + 1 == trace.batches());
    if (options.progress) options.progress(ratio(b + 1, trace.batches()));
  }

  TraceStats stats{.samples = trace.samples(), .batches = trace.batches()};
  for (Counter& counter : counters) stats.tables.push_back(counter.finish(trace.batches()));
  return stats;
}

Fields fields_of(const TraceStats& stats) {
  const auto of_bin = [](const ReuseBin& bin, std::size_t /*number*/) -> Fields {
    return {
        {"fewest_uses", bin.fewest_uses, "the fewest uses of an id in the bin"},
        {"most_uses", bin.most_uses, "the most uses of an id in the bin; the last bin has no end"},
        {"ids", bin.ids, "the ids in the bin"},
        {"lookups", bin.lookups, "the lookups of the bin's ids"}};
  };
  const auto of_run = [](const WorkingSet& run, std::size_t /*number*/) -> Fields {
    return {{"batches", run.batches, "the batches up to the run's end"},
            {"distinct_ids", run.distinct_ids, "the distinct ids within the run"},
            {"ids_so_far", run.ids_so_far, "the distinct ids since the start"}};
  };
  const auto of_locality = [=](const Locality& locality) -> Fields {
    return {{"empty_bags", locality.empty_bags, "the bags without an id"},
            {"longest_bag", locality.longest_bag, "the most ids in a bag"},
            {"top_1_percent_share", locality.top_1_percent_share,
             "the share of lookups of the most popular hundredth of the ids"},
            {"top_10_percent_share", locality.top_10_percent_share,
             "the share of lookups of the most popular tenth of the ids"},
            {"zipf_exponent", locality.zipf_exponent,
             "the exponent of the Zipf law that fits the popular ids"},
            {"mean_distinct_per_batch", locality.mean_distinct_per_batch,
             "the distinct ids in a mean batch"},
            {"most_distinct_per_batch", locality.most_distinct_per_batch,
             "the most distinct ids in a batch"},
            Field::each("reuse", locality.reuse, of_bin, "how often ids are used"),
            Field::each("working_set", locality.working_set, of_run, "up to 100 runs of batches")};
  };
  const auto of_table = [=](TableStats entry, std::size_t /*number*/) {
    const int buckets = entry.table.buckets;
    Fields locality = of_locality(entry.locality.value_or(Locality()));
    for (Field& field : locality) field.is_written = entry.locality.has_value();
    return without(fields_of(entry.table), {"buckets", "weighted", "features", "padding_idx"}) +
           Fields{{"buckets", buckets > 0 ? std::optional(buckets) : std::nullopt,
                   "TorchRec's total_num_buckets, if that is known"},
                  {"weighted", std::optional(entry.table.weighted),
                   "TorchRec's is_weighted, if that is known"},
                  {"out_of_range", entry.out_of_range,
                   "the lookups that a checked table sends to row 0"},
                  {"bags", entry.bags, "its bags"},
                  {"lookups", entry.lookups, "its lookups, without pruned ids"},
                  {"distinct_ids", entry.distinct_ids, "its distinct raw ids"}} +
           locality;
  };
  return {{"samples", stats.samples, "the trace's samples"},
          {"batches", stats.batches, "its batches"},
          Field::each("tables", stats.tables, of_table,
                      "each table; the keys from empty_bags on are for trace stats alone")};
}

}  // namespace embsim
