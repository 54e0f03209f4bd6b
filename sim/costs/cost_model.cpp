#include "sim/costs/cost_model.h"

#include <algorithm>
#include <cmath>

#include "sim/costs/ddp.h"

namespace embsim {
namespace {

// About how many kernels TorchRec and FBGEMM launch in each part of a step.
constexpr double kCopies = 4;
constexpr double kPostprocKernels = 4;
constexpr double kRouteKernels = 8;
constexpr double kRegroupKernels = 4;
constexpr double kDenseKernels = 30;

/// The formulas, for one batch on one rank.
struct Formulas {
  const Hardware& hardware;
  const ModelShape& model;
  const Loads& loads;
  int rank;
  const BatchLoad& batch;

  Work on_ids(double kernels, double ids) const { return {kernels, ids * hardware.id_ns / 1000}; }

  double gpu_us(const Work& work) const { return work.kernels * hardware.kernel_us + work.gpu_us; }

  StageCost on_gpu(const Work& work, double share, double bytes = 0) const {
    const double to_gpu_us = hardware.link_us(work.to_gpu_bytes);
    const double to_host_us = hardware.link_us(work.to_host_bytes);
    StageCost cost{gpu_us(work) + overlapped(to_gpu_us, to_host_us, hardware.duplex_share),
                   work.kernels * hardware.launch_us,
                   {share},
                   bytes};
    // The short kernels that open a stage run while the host launches the long one that ends it.
    cost.trailing_us =
        std::max(0.0, work.kernels - 1) * std::min(hardware.kernel_us, hardware.launch_us);
    cost.launch_us -= cost.trailing_us;
    if (cost.us > 0)
      cost.shares = {share * gpu_us(work) / cost.us, to_gpu_us / cost.us, to_host_us / cost.us};
    return cost;
  }

  /// FBGEMM's check of the ids' bounds counts here. It visits each bag, and takes the whole GPU.
  StageCost regroup(const RankLoad& load, double bytes) const {
    const Work check{0, load.bags * hardware.bag_ns / 1000};
    const Work all = on_ids(kRegroupKernels, load.lookups) + check;
    const double checking = check.gpu_us > 0 ? check.gpu_us / gpu_us(all) : 0;
    return on_gpu(all, std::lerp(hardware.input_share, 1.0, checking), bytes);
  }

  StageCost copy(double bytes) const {
    StageCost cost = on_gpu({kCopies, 0, bytes}, /*share=*/0, bytes);
    cost.shares[StageCost::copy_engine] = 1;
    return cost;
  }

  StageCost exchange(std::span<const Transfer> transfers, double bytes = 0) const {
    if (loads.ranks == 1) return {};
    StageCost cost{.bytes = bytes};
    cost.shares[StageCost::gpu] = hardware.collective_share;
    cost.shares[StageCost::fabric] = 1;
    for (const Transfer& transfer : transfers) {
      if (transfer.all_bytes == 0) continue;
      cost.us += hardware.collective_us(transfer, loads.ranks, loads.ranks_per_host);
      cost.launch_us += hardware.launch_us;
    }
    return cost;
  }

  StageCost all_reduce(double bytes) const {
    return exchange(std::array{Transfer{Collective::all_reduce, Reach::all_ranks, bytes,
                                        bytes * loads.ranks_per_host, bytes * loads.ranks}});
  }

  /// The part of the dense model's all-reduce that backward does not hide, before any fitted
  /// factor.
  StageCost dense_all_reduce(const Stage& stage) const {
    const double bytes = 4 * model.dense_parameters;
    const auto backward = model.stage_us.find("backward");
    const bool overlaps = model.overlaps_all_reduce && backward != model.stage_us.end();
    const double beside_us =
        overlaps ? backward->second / model.fit_of(stage).factor.value_or(1) : 0;
    StageCost cost = all_reduce(bytes);
    cost.us =
        all_reduce_tail_us(bytes, beside_us, [&](double bucket) { return all_reduce(bucket).us; });
    return cost;
  }

  /// Adds the stores' time to the stage that fills the caches. A time that is given for that stage
  /// includes its wait for the stores, but not the writes that it leaves behind.
  StageCost with_stores(StageCost cost, const Stage& stage) const {
    const StoreWork& own = batch.ranks[rank].work.store;
    if (own.gather_us <= 0 || stage.role != (model.prefetches ? Role::prefetch : Role::lookup) ||
        !model.waits_for_stores)
      return cost;
    const StoreWork host = loads.stores_of(batch, rank / loads.ranks_per_host);
    const auto [wait_us, background_us] = store_time(hardware, own, host, cost.us);
    if (model.stage_us.contains(std::string(name_of(stage.role)))) {
      cost.background_us = store_time(hardware, own, host, cost.us - wait_us).background_us;
      return cost;
    }
    // The GPU and the link are free while the stream waits.
    for (double& share : cost.shares) share *= cost.us / (cost.us + wait_us);
    cost.us += wait_us;
    cost.background_us = background_us;
    return cost;
  }

  StageCost cost_of(const Stage& stage) const {
    const RankLoad& load = batch.ranks[rank];
    const TbeWork& work = load.work;
    const auto ranks = static_cast<double>(batch.ranks.size());
    const double ids = batch.input_ids / ranks;
    const double input_bytes = batch.input_bytes / ranks;
    const double received_bytes = 8 * load.lookups + 4 * load.bags;
    const double dense_bytes = 4 * model.dense_parameters + loads.replica_bytes;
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
        return exchange(batch.exchanges.sizes);
      case Role::exchange_ids:
        return exchange(batch.exchanges.ids, received_bytes);
      case Role::regroup:
        return regroup(load, received_bytes);
      case Role::prefetch:
        return on_gpu(work.cache_fill, 1, 4 * load.cached_lookups + loads.lock_bytes[rank]);
      case Role::lookup:
        return on_gpu(work.remap + (model.prefetches ? work.lookup : work.lookup + work.cache_fill),
                      1, load.output_bytes);
      case Role::exchange_output:
        return exchange(batch.exchanges.output, batch.received_bytes);
      case Role::zero_grad:
        return on_gpu({1, hardware.memory_us(dense_bytes)}, 1);
      case Role::forward:
      case Role::backward:
        return on_gpu({1}, 1);  // The host is taken to stay ahead of their kernels.
      case Role::exchange_gradients:
        return exchange(batch.exchanges.gradients);
      case Role::all_reduce:
        return stage.late ? all_reduce(loads.replica_bytes) : dense_all_reduce(stage);
      case Role::update:
        return on_gpu(work.update, 1);
      case Role::optimizer:
        return on_gpu({1, hardware.memory_us(3 * dense_bytes)}, 1);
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

/// The name under which a model has a stage's time. A late stage has that of its early twin.
std::string key_of(const Stage& stage) {
  return stage.late ? std::string(name_of(stage.role)) : stage.name;
}

/// The share of that time which is the stage's own, and not its twin's.
double share_of(const Stage& stage, const ModelShape& model) {
  if (stage.role == Role::all_reduce) return stage.late ? 0 : 1;
  if (stage.role != Role::postproc) return 1;
  return ratio(stage.late ? model.late_postprocs : model.early_postprocs,
               model.early_postprocs + model.late_postprocs);
}

/// Puts the time that the model gives for a stage, if any, in place of the modelled one.
StageCost with_given_time(StageCost cost, const Stage& stage, const ModelShape& model) {
  const auto given = model.stage_us.find(key_of(stage));
  if (given != model.stage_us.end()) cost.us = given->second * share_of(stage, model);
  return cost;
}

/// A stage's cost in a model that is fitted to a profile.
StageCost fitted_cost(const Formulas& formulas, const Stage& stage) {
  const ModelShape& model = formulas.model;
  StageCost cost = formulas.cost_of(stage);
  auto [factor, host_us] = model.fit_of(stage);
  if (stage.role == Role::lookup && !model.prefetches) {
    // This lookup also fills the cache, which has a fit of its own.
    const Stage fill{std::string(name_of(Role::prefetch)), Role::prefetch};
    const StageFit fill_fit = model.fit_of(fill);
    const double fill_us = formulas.cost_of(fill).us;
    cost.us = factor.value_or(1) * (cost.us - fill_us) + fill_fit.factor.value_or(1) * fill_us;
    host_us += fill_fit.host_us;
  } else {
    cost.us *= factor.value_or(1);
  }
  cost = with_given_time(cost, stage, model);
  if (host_us == 0) return cost;

  host_us *= share_of(stage, model);
  // Kernels run while the host launches later ones, so a stage lasts as long as the slower of the
  // two. A collective starts only when the host has finished.
  const double first_launch_us = std::min(host_us, formulas.hardware.launch_us);
  cost.launch_us = stage.collective ? host_us : std::max(first_launch_us, host_us - cost.us);
  cost.trailing_us = host_us - cost.launch_us;
  return cost;
}

}  // namespace

StageFit ModelShape::fit_of(const Stage& stage) const {
  const auto fit = fits.find(key_of(stage));
  return fit == fits.end() ? StageFit() : fit->second;
}

double assumed_forward_us(const Hardware& hardware, double parameters, double samples) {
  return kDenseKernels * hardware.kernel_us +
         2 * parameters * samples / (1e6 * hardware.dense_tflops);
}

Cluster modelled_cluster(const Hardware& hardware, const Loads& loads, const ModelShape& model) {
  const auto cost = [&hardware, &loads, model](const Stage& stage, std::int64_t number, int rank) {
    const BatchLoad& batch = loads.batches[number % loads.batches.size()];
    const Formulas formulas{hardware, model, loads, rank, batch};
    return formulas.with_stores(model.fits.empty()
                                    ? with_given_time(formulas.cost_of(stage), stage, model)
                                    : fitted_cost(formulas, stage),
                                stage);
  };
  return {loads.ranks, hardware.wake_us, cost, loads.ranks > 1 && loads.replica_bytes > 0};
}

}  // namespace embsim
