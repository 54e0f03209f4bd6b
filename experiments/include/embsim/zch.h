#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/collision.h"
#include "embsim/eviction.h"
#include "embsim/fields.h"
#include "embsim/optimizer.h"
#include "embsim/quality.h"
#include "embsim/sharding.h"
#include "embsim/tiers.h"
#include "embsim/trace.h"
#include "embsim/zch_counts.h"

namespace embsim {

struct ZchOptions {
  std::vector<std::string> modules{"kv", "mch", "hash", "modulo"};
  /// The sizes, in one of two ways: each table's slots over all ranks, or each rank's bytes for all
  /// tables.
  std::vector<std::int64_t> slots{};
  std::vector<std::int64_t> budgets{};
  OptimizerType optimizer = OptimizerType::exact_row_wise_adagrad;  ///< For the size of a row.

  ShardingOptions sharding{};    ///< Row-wise by default.
  std::optional<int> buckets{};  ///< Each table's buckets; by default one for each shard.
  /// The ids' bound, by which buckets share them out. By default TorchRec's, which is 2^50 for
  /// `kv`.
  std::optional<std::int64_t> input_hash_size{};

  MchOptions mch{};
  HashOptions hash{};
  /// Set no limit here: the slots are the limit. `feature_scores` are those of the trace's
  /// features.
  Eviction kv{.rule = EvictionRule::oldest};
  /// Whether a batch's time is the latest timestamp so far, and not its number from 1.
  bool by_timestamps = false;

  std::uint64_t seed = 0;
  int threads = 0;
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};

  /// Whether to train a model with each scheme at each size, and score it on the trace's end.
  bool train = false;
  // These three are for `train`, and mean what they do in `TrainOptions`.
  std::optional<double> holdout{};  ///< The default is 0.2.
  std::optional<float> label_threshold{};
  std::optional<float> learning_rate{};

  // The options below are for `kv`.
  double admit_chance = 1;  ///< As in `KeyValueOptions`.
  /// For `min_free_bytes`: each host's free memory before the tables take any.
  std::optional<std::int64_t> host_bytes{};
  /// Puts the rows on an SSD, below DRAM of so many rows for each table, over all ranks.
  std::optional<std::int64_t> dram_rows{};
  std::optional<std::int64_t> cache_rows{};  ///< The same for HBM; by default a fifth of those.
  double step_us = 100'000;  ///< The time of a batch, which turns the tiers' counts into rates.
};
Fields fields_of(ZchOptions& options);

Fields fields_of(const ZchCounts& counts);

struct ZchTable : ZchCounts {
  std::string name;
};

/// The counts of a run of consecutive batches.
struct ZchPeriod : ZchCounts {
  std::int64_t first_batch = 0;
  std::int64_t batches = 0;
  double shard_skew = 1;
};

/// One module at one size.
struct ZchRun : ZchCounts {
  std::string module;
  std::int64_t slots = 0;
  std::optional<std::int64_t> budget{};
  double shard_skew = 1;  ///< The busiest rank's lookups, over the mean of all ranks.
  int worst_rank = 0;     ///< The busiest rank.
  std::vector<ZchTable> tables{};
  std::vector<ZchCounts> ranks{};
  std::vector<ZchPeriod> history{};  ///< Up to 100 runs of batches.
  std::optional<Quality> holdout{};  ///< The trained model's quality, under `train`.
  std::vector<TierCounts> tiers{};   ///< For `kv` with `dram_rows`.
};

struct ZchResult {
  std::int64_t batches = 0;
  int ranks = 1;
  std::vector<ZchRun> results{};
  std::vector<std::string> warnings{};
  double step_us = 0;  ///< The time of a batch that the tiers' rates assume.

  double seconds() const { return static_cast<double>(batches) * step_us / 1e6; }
};
Fields fields_of(const ZchResult& result);

/// Gives a trace's raw ids their rows in each of several ways, which takes no weights unless it is
/// to `train`.
ZchResult zch(TraceReader& trace, const ZchOptions& options);

}  // namespace embsim
