#pragma once

#include <map>
#include <optional>
#include <string>

#include "sim/costs/hardware.h"
#include "sim/costs/loads.h"
#include "sim/costs/time_schedule.h"

namespace embsim {

/// What a profile has shown of a stage.
struct StageFit {
  std::optional<double> factor{};  ///< What multiplies the modelled time on the GPU.
  double host_us = 0;  ///< If above 0, the host's time in place of the modelled launches.
};

/// What the trace does not tell of a model.
struct ModelShape {
  StageFit fit_of(const Stage& stage) const;

  double dense_parameters = 0;
  int early_postprocs = 0;
  int late_postprocs = 0;   ///< Postprocs in forward, which all lookups then follow.
  bool prefetches = false;  ///< Whether `prefetch` fills the cache, and not `lookup`.
  /// By a stage's name, times that replace the model's, which has none for forward and backward.
  /// A time holds for the stage's late twin too, but that of `all_reduce` covers both.
  std::map<std::string, double> stage_us{};
  /// By a stage's name, for its late twin too. A time in `stage_us` overrides a factor.
  std::map<std::string, StageFit> fits{};
  bool overlaps_all_reduce = true;  ///< Whether gradients are reduced during backward, as by DDP.
  bool waits_for_stores = true;  ///< If not, stages take only their kernels' time, as in a profile.
};

/// The forward time of dense layers on that many samples. Their backward takes twice as long.
double assumed_forward_us(const Hardware& hardware, double parameters, double samples);

/// Turns loads into times, by the formulas in docs/explanation/hardware.md. The loads' batches
/// repeat as often as need be. The hardware and the loads must outlive the result.
Cluster modelled_cluster(const Hardware& hardware, const Loads& loads, const ModelShape& model);

}  // namespace embsim
