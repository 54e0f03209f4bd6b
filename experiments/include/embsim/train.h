#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embsim/communicator.h"
#include "embsim/fields.h"
#include "embsim/key_value.h"
#include "embsim/quality.h"
#include "embsim/reading.h"
#include "embsim/timeline.h"

namespace embsim {

struct TrainProgress {
  std::int64_t step;   ///< The steps that are done, with any before a resume.
  std::int64_t steps;  ///< The steps that will be done at the end.
  double loss;         ///< The last step's mean loss.
  double samples_per_second;
};

struct TrainOptions {
  /// Settings for all tables, in place of the trace's. Without a load factor, tables are not
  /// cached.
  struct Tables {
    std::optional<Module> module{};
    std::optional<int> dim{};
    /// A table's rows over all ranks. A `kv` table evicts to keep to them, and a dense one becomes
    /// `modulo`. In a model that has `mch` or `hash` tables, `kv` and dense ones are left alone.
    std::optional<std::int64_t> slots{};
    std::optional<double> load_factor{};
    std::optional<Store> store{};  ///< Where a `kv` table keeps its rows.
    bool modulo = false;           ///< Dense tables take the raw ids modulo their rows.
    /// Each shard's rows in the host's memory, for the store `dram_ssd`, which this implies.
    std::optional<std::int64_t> dram_rows{};
  };

  Tables tables{};
  std::filesystem::path model{};   ///< TOML with each table's own settings.
  std::filesystem::path folder{};  ///< Where RocksDB works.
  ShardingOptions sharding{};
  std::vector<int> bottom{64};  ///< The hidden layers' widths.
  std::vector<int> top{128, 64};
  /// The tables' optimizer: by default that of the sharding's file, or else Adagrad. The dense
  /// layers take SGD with `exact_sgd`, and otherwise Adagrad.
  std::optional<OptimizerType> optimizer{};
  /// By default 0.02, or less for tables wider than 32 unless the optimizer is `exact_sgd`.
  std::optional<float> learning_rate{};
  bool teacher = false;  ///< Labels come from a seeded model even if the trace has some.

  /// The samples of all ranks in a step. By default, those of the trace's first batch.
  std::optional<std::int64_t> batch_size{};
  std::int64_t epochs = 1;
  std::optional<std::int64_t> steps{};  ///< Training stops once so many are done in all.
  bool shuffle = true;
  std::int64_t shuffle_window = 1 << 18;
  UnevenEnd uneven_end = UnevenEnd::go_on;
  int workers = 1;  ///< Threads that read ahead, or 0 for none.

  std::string schedule = "sparse-dist";
  std::vector<std::string> postprocs{};  ///< A chain, as in `PipelineOptions::postprocs`.
  std::optional<bool> pipeline_postproc{};
  std::optional<std::int64_t> start_batch{};
  std::optional<int> accumulate{};  ///< As in `TrainPipelineOptions`.

  std::filesystem::path checkpoint{};  ///< Written after each epoch, and at the end.
  std::int64_t checkpoint_every = 0;   ///< The checkpoint is also written every so many steps.
  std::filesystem::path resume{};
  std::int64_t timeline_steps = 0;  ///< The first steps, whose stages are timed.

  std::string backend = "simd";
  StreamOptions stream{};
  std::function<void(const TrainProgress&)> progress{};
  /// Replace a file at `checkpoint` that is not the one being resumed.
  bool overwrite = false;

  /// The share of the samples, at the trace's end, that is not trained on but scored at the end.
  std::optional<double> holdout{};
  std::filesystem::path predictions{};  ///< A CSV file for the holdout's labels and predictions.
  /// Makes the trace's labels 1 from this value up, and 0 below it.
  std::optional<float> label_threshold{};
};
Fields fields_of(TrainOptions& options);
Fields fields_of(TrainOptions::Tables& tables);

/// The result is the same on all ranks, but for the times.
struct TrainResult {
  struct Table {
    /// The name of the table's module, or "modulo".
    std::string_view module_name() const;

    TableSpec spec;
    Sharding sharding;
    std::vector<int> ranks;
    bool is_modulo = false;
    std::int64_t kv_slots = 0;            ///< The slots of a `kv` table, if it was given any.
    std::optional<double> load_factor{};  ///< The share of the rows that is cached, if any are.
  };

  double samples_per_second() const { return static_cast<double>(samples) / seconds; }

  std::string schedule;
  int ranks = 1;
  std::int64_t batch_size = 0;
  bool teacher = false;
  std::int64_t first_step = 0;  ///< The steps that were done before a resume.
  std::int64_t samples = 0;     ///< The samples of this run, on all ranks.
  double seconds = 0;           ///< The time without the start and the checkpoints.
  std::vector<double> loss{};   ///< For each step, the mean over its global batch.
  std::string weights_digest{};
  std::int64_t dense_parameters = 0;
  CollectiveBytes collective_bytes{};  ///< The bytes between ranks in a mean step.
  std::vector<Table> tables{};
  std::vector<std::string> notes{};
  std::vector<Timeline> timelines{};  ///< Rank 0 has every rank's timeline.
  std::optional<Quality> holdout{};
  std::vector<TierCounts> tiers{};  ///< What this run did in the tiers of its `kv` tables.
  std::int64_t cache_rows = 0;      ///< The rows of all ranks' caches, in whole sets.
  OptimizerType optimizer{};
  float learning_rate = 0;
};
Fields fields_of(const TrainResult& result);

/// Trains a small DLRM on the trace. All ranks call it, with the same trace and options.
TrainResult train(TraceReader& trace, const TrainOptions& options = {},
                  Communicator& ranks = one_rank());

}  // namespace embsim
