#pragma once

#include <map>
#include <string>

#include "runtime/pipeline/stage.h"
#include "sim/costs/hardware.h"
#include "sim/costs/loads.h"
#include "sim/costs/stage_cost.h"

namespace embsim {

/// What the trace does not tell of a model.
struct ModelShape {
  double dense_parameters = 0;
  int early_postprocs = 0;
  int late_postprocs = 0;   ///< If there are any, all lookups follow them.
  bool prefetches = false;  ///< Otherwise the lookup fills the cache.
  /// By a stage's name, times that replace the model's, which has none for forward and backward.
  /// They hold for its late twin too.
  std::map<std::string, double> stage_us{};
};

/// Of dense layers, on that many samples. Their backward takes twice as long.
double assumed_forward_us(const Hardware& hardware, double parameters, double samples);

/// Turns loads into times. docs/explanation/hardware.md has the formulas.
class CostModel {
 public:
  CostModel(const Hardware& hardware, const Loads& loads, ModelShape model)
      : hardware_(hardware), loads_(loads), model_(std::move(model)) {}

  /// The loads' batches repeat as often as need be.
  StageCost operator()(const Stage& stage, std::int64_t batch, int rank) const;

 private:
  /// Kernels that run one after another.
  struct Work {
    Work& operator+=(const Work& more);

    double kernels = 0;
    double gpu_us = 0;
    double to_gpu_bytes = 0;
    double to_host_bytes = 0;
  };

  StageCost modelled(const Stage& stage, const BatchLoad& batch, int rank) const;
  Work cache_fill(const RankLoad& load, int rank) const;
  Work lookup(const RankLoad& load, int rank) const;
  Work update(const RankLoad& load, int rank) const;
  Work on_ids(double kernels, double ids) const;

  StageCost on_gpu(const Work& work, double share, double bytes = 0) const;
  StageCost copy(double bytes) const;
  StageCost exchange(std::initializer_list<std::pair<Collective, double>> collectives,
                     double bytes = 0) const;
  double memory_us(double bytes) const { return bytes / (1000 * hardware_.memory_gb_s); }
  double link_us(double bytes) const { return bytes / (1000 * hardware_.link_gb_s); }

  const Hardware& hardware_;
  const Loads& loads_;
  ModelShape model_;
};

}  // namespace embsim
