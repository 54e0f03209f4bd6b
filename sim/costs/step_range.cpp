#include "sim/costs/step_range.h"

#include <algorithm>
#include <cmath>

namespace embsim {
namespace {

template <class Change>
void change_work(Loads& loads, const Change& change) {
  for (BatchLoad& batch : loads.batches) {
    for (RankLoad& rank : batch.ranks) change(rank.work);
  }
}

template <class Has>
bool any_work(const Loads& loads, const Has& has) {
  return std::ranges::any_of(loads.batches, [&](const BatchLoad& batch) {
    return std::ranges::any_of(batch.ranks, has, &RankLoad::work);
  });
}

void scale_kernels(Scenario& scenario, double factor) {
  Hardware& hardware = scenario.hardware;
  for (double* time : {&hardware.kernel_us, &hardware.id_ns, &hardware.bag_ns}) *time *= factor;
  hardware.memory_gb_s /= factor;
  change_work(scenario.loads, [&](TbeWork& tbe) {
    for (Work* work : {&tbe.cache_fill, &tbe.lookup, &tbe.update}) work->gpu_us *= factor;
  });
}

void scale_remapping(Scenario& scenario, double factor) {
  change_work(scenario.loads, [&](TbeWork& work) { work.remap = work.remap * factor; });
}

void scale_store_threads(Scenario& scenario, double factor) {
  change_work(scenario.loads, [&](TbeWork& work) {
    work.store.gather_us *= factor;
    work.store.write_us *= factor;
  });
}

void scale_ssd_reads(Scenario& scenario, double factor) {
  change_work(scenario.loads, [&](TbeWork& work) {
    work.store.ssd_reads *= factor;
    work.store.ssd_read_bytes *= factor;
  });
}

void scale_ssd_writes(Scenario& scenario, double factor) {
  change_work(scenario.loads, [&](TbeWork& work) { work.store.ssd_written_bytes *= factor; });
}

void scale_link(Scenario& scenario, double factor) { scenario.hardware.link_gb_s /= factor; }

void scale_launches(Scenario& scenario, double factor) {
  scenario.hardware.launch_us *= factor;
  scenario.hardware.wake_us *= factor;
}

void scale_curves(Scenario& scenario, double factor) {
  for (auto& [key, curve] : scenario.hardware.collectives)
    curve = {curve.latency_us * factor, curve.root_us * factor, curve.mib_us * factor};
}

void scale_network(Scenario& scenario, double factor) {
  scenario.hardware.network_gb_s /= factor;
  scenario.hardware.network_us *= factor;
}

void scale_dense(Scenario& scenario, double factor) {
  for (const char* stage : {"forward", "backward"}) scenario.model.stage_us[stage] *= factor;
}

/// The steady misses of caches that the trace did not fill, as multiples of the bytes that they
/// fetch over the host link and from an SSD.
Uncertainty uncertainty_of_misses(const Loads& loads) {
  const auto fetched = [&](Guess guess) {
    double bytes = 1;
    for (const auto& batch : loads.guessed_ranks) {
      for (const RankLoad& rank : batch[guess])
        bytes += rank.work.cache_fill.to_gpu_bytes + rank.work.store.ssd_read_bytes;
    }
    return bytes;
  };
  return {"caches' steady misses", fetched(Guess::low) / fetched(Guess::likely),
          fetched(Guess::high) / fetched(Guess::likely), [](Scenario& scenario, double factor) {
            if (factor != 1)
              scenario.loads = scenario.loads.at(factor < 1 ? Guess::low : Guess::high);
          }};
}

}  // namespace

double short_run_step_us(const Schedule& schedule, const Scenario& scenario,
                         const Scenario* fitted) {
  constexpr int kSteps = 4;
  Cluster cluster = modelled_cluster(scenario.hardware, scenario.loads, scenario.model);
  if (fitted != nullptr) {
    cluster.cost = [&, changed = cluster.cost,
                    unchanged =
                        modelled_cluster(fitted->hardware, fitted->loads, fitted->model).cost](
                       const Stage& stage, std::int64_t batch, int rank) {
      return (fitted->model.fit_of(stage).factor ? unchanged : changed)(stage, batch, rank);
    };
  }
  return scenario.step_factor * time_schedule(schedule, cluster, kSteps, /*explain=*/false).step_us;
}

std::vector<Uncertainty> uncertainties_of(const Scenario& scenario, bool is_dense_assumed) {
  const Loads& loads = scenario.loads;
  std::vector<Uncertainty> all{{"kernel model", 0.8, 1.4, scale_kernels},
                               {"host link", 0.9, 2, scale_link},
                               {"launches", 0.5, 2, scale_launches}};
  if (is_dense_assumed) all.push_back({"dense time", 0.5, 2, scale_dense});
  if (loads.is_estimate()) all.push_back(uncertainty_of_misses(loads));
  if (any_work(loads, [](const TbeWork& work) { return work.remap.kernels > 0; }))
    all.push_back({"remapping of ids", 0.5, 2.5, scale_remapping});
  if (any_work(loads, [](const TbeWork& work) { return work.store.gather_us > 0; }))
    all.push_back({"store's threads", 0.5, 4, scale_store_threads});
  if (any_work(loads, [](const TbeWork& work) { return work.store.uses_ssd(); }))
    all.insert(all.end(),
               {{"SSD reads", 0.5, 4, scale_ssd_reads}, {"SSD writes", 0.4, 3, scale_ssd_writes}});
  if (loads.ranks > 1) all.push_back({"collectives in a host", 0.85, 1.2, scale_curves});
  if (loads.ranks > loads.ranks_per_host)
    all.push_back({"network", 0.7, scenario.hardware.is_network_assumed ? 4 : 1.6, scale_network});
  return all;
}

Uncertainty uncertainty_of_fit(double error) {
  constexpr double kLeast = 0.05;  // Steps differ by about so much from one profile to the next.
  const double real = 1 / (1 + error);
  return {"fit to the profile", std::min(real, 1 - kLeast), std::max(real, 1 + kLeast),
          [](Scenario& scenario, double factor) { scenario.step_factor = factor; }};
}

StepRange step_range(const Schedule& schedule, const Scenario& scenario,
                     const std::vector<Uncertainty>& uncertainties, double step_us,
                     bool pins_fits) {
  constexpr double kLeastListed = 0.005;  // As a share of the step.
  const Scenario* fitted = pins_fits && !scenario.model.fits.empty() ? &scenario : nullptr;
  const double unchanged_us = short_run_step_us(schedule, scenario);
  StepRange range;
  double below = 0;
  double above = 0;
  for (const Uncertainty& uncertainty : uncertainties) {
    const auto share_with = [&](double factor) {
      Scenario changed = scenario;
      uncertainty.scale(changed, factor);
      return unchanged_us > 0 ? short_run_step_us(schedule, changed, fitted) / unchanged_us : 1;
    };
    const auto [low, high] =
        std::minmax({share_with(uncertainty.low), 1.0, share_with(uncertainty.high)});
    below = std::hypot(below, 1 - low);
    above = std::hypot(above, high - 1);
    if (high - low >= kLeastListed)
      range.assumptions.push_back(
          {uncertainty.name, uncertainty.low, uncertainty.high, low * step_us, high * step_us});
  }
  range.low_us = step_us * std::max(0.0, 1 - below);
  range.high_us = step_us * (1 + above);
  std::ranges::stable_sort(range.assumptions, std::greater(),
                           [](const Assumption& own) { return own.high_us - own.low_us; });
  return range;
}

}  // namespace embsim
