#include "sim/costs/cost_model.h"

#include <algorithm>

namespace embsim {
namespace {

// About how many kernels TorchRec and FBGEMM launch for each of these.
constexpr double kCopies = 4;
constexpr double kPostprocKernels = 4;
constexpr double kRouteKernels = 8;
constexpr double kRegroupKernels = 4;
constexpr double kCacheKernels = 10;
constexpr double kLookupKernels = 2;
constexpr double kUpdateKernels = 10;
constexpr double kDenseKernels = 30;

}  // namespace

double assumed_forward_us(const Hardware& hardware, double parameters, double samples) {
  return kDenseKernels * hardware.kernel_us +
         2 * parameters * samples / (1e6 * hardware.dense_tflops);
}

CostModel::Work& CostModel::Work::operator+=(const Work& more) {
  kernels += more.kernels;
  gpu_us += more.gpu_us;
  to_gpu_bytes += more.to_gpu_bytes;
  to_host_bytes += more.to_host_bytes;
  return *this;
}

CostModel::Work CostModel::cache_fill(const RankLoad& load, int rank) const {
  return {kCacheKernels * loads_.ranks[rank].caches,
          load.cached_lookups * hardware_.cache_ns / 1000 +
              memory_us(load.fetched_bytes + load.written_back_bytes),
          load.fetched_bytes, load.written_back_bytes};
}

CostModel::Work CostModel::lookup(const RankLoad& load, int rank) const {
  Work work{kLookupKernels * loads_.ranks[rank].tbes,
            load.lookups * hardware_.lookup_ns / 1000 +
                memory_us(load.row_bytes + load.all_to_all_bytes + load.reduced_bytes),
            load.uncached_bytes + hardware_.repeat_share * load.repeated_bytes};
  if (!model_.prefetches) work += cache_fill(load, rank);
  return work;
}

CostModel::Work CostModel::update(const RankLoad& load, int rank) const {
  const double over_link = load.uncached_bytes + load.host_state_bytes;
  return {kUpdateKernels * loads_.ranks[rank].tbes,
          load.lookups * hardware_.update_ns / 1000 +
              memory_us(2 * (load.row_bytes + load.state_bytes) + load.all_to_all_bytes +
                        load.reduced_bytes),
          over_link, over_link};
}

CostModel::Work CostModel::on_ids(double kernels, double ids) const {
  return {kernels, ids * hardware_.id_ns / 1000};
}

StageCost CostModel::on_gpu(const Work& work, double share, double bytes) const {
  const double gpu_us = work.kernels * hardware_.kernel_us + work.gpu_us;
  StageCost cost{gpu_us + link_us(std::max(work.to_gpu_bytes, work.to_host_bytes)),
                 work.kernels * hardware_.launch_us,
                 {share},
                 bytes};
  if (cost.us > 0)
    cost.shares = {share * gpu_us / cost.us, link_us(work.to_gpu_bytes) / cost.us,
                   link_us(work.to_host_bytes) / cost.us};
  return cost;
}

StageCost CostModel::copy(double bytes) const {
  StageCost cost = on_gpu({kCopies, 0, bytes}, /*share=*/0, bytes);
  cost.shares[StageCost::copy_engine] = 1;
  return cost;
}

StageCost CostModel::exchange(std::initializer_list<std::pair<Collective, double>> collectives,
                              double bytes) const {
  const int ranks = static_cast<int>(loads_.ranks.size());
  if (ranks == 1) return {};
  StageCost cost{.bytes = bytes};
  cost.shares[StageCost::gpu] = hardware_.collective_share;
  cost.shares[StageCost::fabric] = 1;
  for (const auto& [collective, size] : collectives) {
    if (size == 0) continue;
    cost.us += hardware_.collective_us(collective, ranks, size);
    cost.launch_us += hardware_.launch_us;
  }
  return cost;
}

StageCost CostModel::modelled(const Stage& stage, const BatchLoad& batch, int rank) const {
  using enum Collective;
  const RankLoad& load = batch.ranks[rank];
  const auto ranks = static_cast<double>(batch.ranks.size());
  const double ids = batch.input_ids / ranks;
  const double input_bytes = batch.input_bytes / ranks;
  const double received_bytes = 8 * load.lookups + 4 * load.bags;
  const double output_bytes = load.all_to_all_bytes + load.reduced_bytes;
  const double dense_bytes = 4 * model_.dense_parameters;
  const double input_share = hardware_.input_share;
  const int postprocs = stage.late ? model_.late_postprocs : model_.early_postprocs;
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
      return on_gpu(cache_fill(load, rank), 1,
                    4 * load.cached_lookups + loads_.ranks[rank].lock_bytes);
    case Role::lookup:
      return on_gpu(lookup(load, rank), 1, output_bytes);
    case Role::exchange_output:
      return exchange({{all_to_all, batch.all_to_all_bytes}, {reduce_scatter, batch.reduced_bytes}},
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
      return on_gpu(update(load, rank), 1);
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

StageCost CostModel::operator()(const Stage& stage, std::int64_t batch, int rank) const {
  StageCost cost = modelled(stage, loads_.batches[batch % loads_.batches.size()], rank);
  const auto given =
      model_.stage_us.find(stage.late ? std::string(name_of(stage.role)) : stage.name);
  if (given == model_.stage_us.end()) return cost;
  cost.us = given->second;
  if (stage.role == Role::postproc) {
    cost.us *= ratio(stage.late ? model_.late_postprocs : model_.early_postprocs,
                     model_.early_postprocs + model_.late_postprocs);
  }
  return cost;
}

}  // namespace embsim
