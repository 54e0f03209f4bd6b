#include "sim/costs/cost_model.h"

#include <algorithm>

namespace embsim {
namespace {

// About how many kernels TorchRec and FBGEMM launch in each part of a step.
constexpr double kCopies = 4;
constexpr double kPostprocKernels = 4;
constexpr double kRouteKernels = 8;
constexpr double kRegroupKernels = 4;
constexpr double kCacheKernels = 10;
constexpr double kLookupKernels = 2;
constexpr double kUpdateKernels = 10;
constexpr double kDenseKernels = 30;

/// Kernels that run one after another.
struct Work {
  Work operator+(const Work& more) const {
    return {kernels + more.kernels, gpu_us + more.gpu_us, to_gpu_bytes + more.to_gpu_bytes,
            to_host_bytes + more.to_host_bytes};
  }

  double kernels = 0;
  double gpu_us = 0;
  double to_gpu_bytes = 0;
  double to_host_bytes = 0;
};

/// The formulas, for one batch on one rank.
struct Formulas {
  const Hardware& hardware;
  const ModelShape& model;
  const Loads::Rank& rank;
  const BatchLoad& batch;
  const RankLoad& load;

  double memory_us(double bytes) const { return bytes / (1000 * hardware.memory_gb_s); }
  double link_us(double bytes) const { return bytes / (1000 * hardware.link_gb_s); }

  Work cache_fill() const {
    return {kCacheKernels * rank.caches,
            load.cached_lookups * hardware.cache_ns / 1000 +
                memory_us(load.fetched_bytes + load.written_back_bytes),
            load.fetched_bytes, load.written_back_bytes};
  }

  Work lookup() const {
    return {kLookupKernels * rank.tbes,
            load.lookups * hardware.lookup_ns / 1000 +
                memory_us(load.row_bytes + load.all_to_all_bytes + load.reduced_bytes),
            load.uncached_bytes + hardware.repeat_share * load.repeated_bytes};
  }

  Work update() const {
    const double over_link = load.uncached_bytes + load.host_state_bytes;
    return {kUpdateKernels * rank.tbes,
            load.lookups * hardware.update_ns / 1000 +
                memory_us(2 * (load.row_bytes + load.state_bytes) + load.all_to_all_bytes +
                          load.reduced_bytes),
            over_link, over_link};
  }

  Work on_ids(double kernels, double ids) const { return {kernels, ids * hardware.id_ns / 1000}; }

  StageCost on_gpu(const Work& work, double share, double bytes = 0) const {
    const double gpu_us = work.kernels * hardware.kernel_us + work.gpu_us;
    StageCost cost{gpu_us + link_us(std::max(work.to_gpu_bytes, work.to_host_bytes)),
                   work.kernels * hardware.launch_us,
                   {share},
                   bytes};
    if (cost.us > 0)
      cost.shares = {share * gpu_us / cost.us, link_us(work.to_gpu_bytes) / cost.us,
                     link_us(work.to_host_bytes) / cost.us};
    return cost;
  }

  StageCost copy(double bytes) const {
    StageCost cost = on_gpu({kCopies, 0, bytes}, /*share=*/0, bytes);
    cost.shares[StageCost::copy_engine] = 1;
    return cost;
  }

  StageCost exchange(std::initializer_list<std::pair<Collective, double>> collectives,
                     double bytes = 0) const {
    const int ranks = static_cast<int>(batch.ranks.size());
    if (ranks == 1) return {};
    StageCost cost{.bytes = bytes};
    cost.shares[StageCost::gpu] = hardware.collective_share;
    cost.shares[StageCost::fabric] = 1;
    for (const auto& [collective, size] : collectives) {
      if (size == 0) continue;
      cost.us += hardware.collective_us(collective, ranks, size);
      cost.launch_us += hardware.launch_us;
    }
    return cost;
  }

  StageCost cost_of(const Stage& stage) const {
    using enum Collective;
    const auto ranks = static_cast<double>(batch.ranks.size());
    const double ids = batch.input_ids / ranks;
    const double input_bytes = batch.input_bytes / ranks;
    const double received_bytes = 8 * load.lookups + 4 * load.bags;
    const double output_bytes = load.all_to_all_bytes + load.reduced_bytes;
    const double dense_bytes = 4 * model.dense_parameters;
    const double input_share = hardware.input_share;
    const int postprocs = stage.late ? model.late_postprocs : model.early_postprocs;
    switch (stage.role) {
      case Role::copy:
        return copy(input_bytes);
      case Role::postproc:
        return on_gpu(on_ids(postprocs * kPostprocKernels, postprocs * ids), input_share,
                      postprocs * input_bytes);
      case Role::route:
        return on_gpu(on_ids(kRouteKernels, ids), input_share, input_bytes);
      case Role::exchange_sizes:
        return exchange({{all_to_all, batch.size_bytes}});
      case Role::exchange_ids:
        return exchange({{all_to_all, batch.id_bytes}}, received_bytes);
      case Role::regroup:
        return on_gpu(on_ids(kRegroupKernels, load.lookups), input_share, received_bytes);
      case Role::prefetch:
        return on_gpu(cache_fill(), 1, 4 * load.cached_lookups + rank.lock_bytes);
      case Role::lookup:
        return on_gpu(model.prefetches ? lookup() : lookup() + cache_fill(), 1, output_bytes);
      case Role::exchange_output:
        return exchange(
            {{all_to_all, batch.all_to_all_bytes}, {reduce_scatter, batch.reduced_bytes}},
            batch.received_bytes);
      case Role::zero_grad:
        return on_gpu({1, memory_us(dense_bytes)}, 1);
      case Role::forward:
      case Role::backward:
        return on_gpu({1}, 1);  // The host is taken to stay ahead of their kernels.
      case Role::exchange_gradients:
        return exchange({{all_to_all, batch.all_to_all_bytes}, {all_gather, batch.reduced_bytes}});
      case Role::all_reduce:
        return exchange({{all_reduce, dense_bytes}});
      case Role::update:
        return on_gpu(update(), 1);
      case Role::optimizer:
        return on_gpu({1, memory_us(3 * dense_bytes)}, 1);
      case Role::custom: {
        StageCost cost = stage.collective ? exchange({}) : on_gpu({}, 1);
        cost.us = stage.us;
        return cost;
      }
      default:
        return {};
    }
  }
};

/// Puts the time that the model gives for a stage, if any, in place of the modelled one.
StageCost with_given_time(StageCost cost, const Stage& stage, const ModelShape& model) {
  const auto given =
      model.stage_us.find(stage.late ? std::string(name_of(stage.role)) : stage.name);
  if (given == model.stage_us.end()) return cost;
  cost.us = given->second;
  if (stage.role == Role::postproc) {
    cost.us *= ratio(stage.late ? model.late_postprocs : model.early_postprocs,
                     model.early_postprocs + model.late_postprocs);
  }
  return cost;
}

}  // namespace

double assumed_forward_us(const Hardware& hardware, double parameters, double samples) {
  return kDenseKernels * hardware.kernel_us +
         2 * parameters * samples / (1e6 * hardware.dense_tflops);
}

Cluster modelled_cluster(const Hardware& hardware, const Loads& loads, const ModelShape& model) {
  const auto cost = [&hardware, &loads, model](const Stage& stage, std::int64_t number, int rank) {
    const BatchLoad& batch = loads.batches[number % loads.batches.size()];
    const Formulas formulas{hardware, model, loads.ranks[rank], batch, batch.ranks[rank]};
    return with_given_time(formulas.cost_of(stage), stage, model);
  };
  return {static_cast<int>(loads.ranks.size()), hardware.wake_us, cost};
}

}  // namespace embsim
