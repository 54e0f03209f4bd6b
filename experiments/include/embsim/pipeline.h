#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/calibration.h"
#include "embsim/eviction.h"
#include "embsim/fields.h"
#include "embsim/hazard.h"
#include "embsim/optimizer.h"
#include "embsim/policy.h"
#include "embsim/sharding.h"
#include "embsim/step_time.h"
#include "embsim/tiers.h"
#include "embsim/trace.h"

namespace embsim {

struct PipelineOptions {
  /// Built-in schedules or TOML files. By default, all built-in ones that train.
  std::vector<std::string> schedules{};
  /// A chain that every feature goes through: `permute`, `truncate=N`, `hash`, `clamp`,
  /// `negatives=N`, `position_weights`, and last of all `deduplicate`.
  std::vector<std::string> postprocs{};
  /// Each schedule runs with each of these. By default, it runs with its own setting.
  std::vector<bool> pipeline_postproc{};
  /// The batches whose dense gradients add up before an all-reduce and an optimizer step, under
  /// every schedule that trains. By default, each has its own setting.
  std::optional<int> accumulate{};

  /// A built-in profile such as `a100`, a TOML file, or `here` to measure `backend`. By default
  /// `h100`.
  std::string hardware{};
  std::filesystem::path nccl{};  ///< Measured collectives, in place of the hardware's.
  ShardingOptions sharding{};
  std::optional<double> load_factor{};  ///< Of every cache. By default the sharding's, or 0.2.
  std::optional<OptimizerType> optimizer{};

  /// Times that replace the model's, by stage. If "forward" and "backward" are not here, they come
  /// from `profile`, or else are assumed from `dense_parameters`.
  std::map<std::string, double> stage_us{};
  std::vector<std::filesystem::path> profile{};  ///< PyTorch's profiles, to fit the stages to.
  std::int64_t dense_parameters = 16'000'000;
  int steps = 100;

  /// Also trains on `backend` under each schedule. Stages are then simulated as they were timed
  /// there.
  bool run = false;
  std::string backend = "simd";
  StreamOptions stream{};
  std::function<void(double)> progress{};
  /// The bytes of each GPU's HBM and of each host's DRAM, in place of the hardware's.
  std::optional<std::int64_t> hbm{}, dram{};

  /// Each GPU's bandwidth to other hosts, in place of the hardware's.
  std::optional<double> network_gb_s{};

  /// The name of the profile's range that becomes the stage `postproc`, or a regular expression.
  std::string postproc_range{};
  /// The schedule that the profile ran. By default it is detected.
  std::string profile_schedule{};

  /// The policy and the admission rule of every cache, as in `ReplayOptions`, with batch turns.
  /// They decide which rows move; the kernels' times stay those of FBGEMM's LRU cache.
  std::string policy = "fbgemm-lru";
  std::string admission = "none";
  int admit_count = 2;
  Plugins plugins{};

  // These options ask what would happen if the tables were of another kind, or had other tiers.
  std::optional<Module> module{};  ///< The kind of every table. A `kv` table is always cached.
  /// What lies below every cache. By default the plan's, or `dram_ssd` if DRAM is given a size.
  std::optional<Store> store{};
  std::optional<std::int64_t> cache_rows{};  ///< The rows of each TBE's cache in HBM.
  /// The DRAM above the SSD for each TBE, in rows or else in GiB. With 0, there is an SSD alone.
  std::optional<std::int64_t> dram_rows{};
  std::optional<double> l2_cache_size{};
  /// The batches whose ids a `kv` table holds, which decide its size. That is the job's length, or
  /// in DRAM alone the rows' time to live.
  std::int64_t keep_batches = 100'000;
  std::optional<std::int64_t>
      ssd{};  ///< The bytes of each host's drives, in place of the hardware's.
};
Fields fields_of(PipelineOptions& options);

/// What the key-value tables of all ranks ask of one tier, in the steady state.
struct TierUse : TierCounts {
  double seconds = 0;     ///< How long the batches that are counted take, at the simulated step.
  double exposed_us = 0;  ///< How much shorter the step would be if the tier took no time.
  /// What all tables take of the tier, on the fullest rank for HBM, and otherwise on the fullest
  /// host.
  std::int64_t stored_bytes = 0;
  /// For the SSD of the busiest host: the share of the time in which its drives work, and the share
  /// of their rated daily writes that they get, with RocksDB's rewriting.
  std::optional<double> busy_share{}, endurance_share{};
};
Fields fields_of(const TierUse& use);

struct ScheduleResult : StepTime {
  /// Whether the schedule intends every hazard that it has.
  bool is_safe() const;
  /// The tier that adds most to the step, unless none adds 5%.
  std::optional<Tier> bounding_tier() const;

  std::string schedule;
  bool pipeline_postproc = false;
  std::vector<Hazard> hazards{};
  /// If the dense model's time is assumed: the least, of forward and backward together, beyond
  /// which the schedule hides less than 1% of a step more.
  std::optional<double> break_even_us{};
  std::optional<double> measured_step_us{};  ///< Only with `run`.
  Timeline measured_timeline{};
  std::optional<StepRange> range{};  ///< None with `run`.
  int accumulate = 1;                ///< The batches for each step of the dense optimizer.
  bool evaluates = false;            ///< The schedule does not train, so its step does less work.
  std::vector<TierUse> tiers{};      ///< From HBM down, if some table is a key-value table.
};
Fields fields_of(const ScheduleResult& result);

struct PipelineResult {
  enum class DenseSource : std::uint8_t { given, profile, assumed };

  bool is_safe() const;

  std::string hardware;  ///< With `run`, the backend.
  int ranks = 1;
  int steps = 0;
  std::int64_t batches = 0;  ///< The last of the trace, which give the steps their costs in turn.
  double forward_us = 0;
  double backward_us = 0;
  std::int64_t dense_parameters = 0;
  /// The mean of a step, over the whole trace and under the first schedule. None with `run`.
  std::optional<CollectiveBytes> collective_bytes{};
  DenseSource dense_source = DenseSource::given;
  std::optional<Calibration> calibration{};  ///< With a profile, and without `run`.
  std::vector<ScheduleResult> results{};
  std::vector<std::string> notes{};
  std::vector<std::string> warnings{};
  /// The tables as they were simulated, with the module and placement that the options gave them.
  std::vector<TableSpec> tables{};
  int ranks_per_host = 1;
  double cache_rows = 0;  ///< Of all caches, before each is rounded up to whole sets.
  OptimizerType optimizer{};
  bool plan_names_optimizer = false;
};
Fields fields_of(const PipelineResult& result);

/// Checks each schedule for hazards, and simulates training on the trace under it.
PipelineResult pipeline(TraceReader& trace, const PipelineOptions& options = {});

}  // namespace embsim
