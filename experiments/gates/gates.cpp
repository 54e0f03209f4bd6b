#include "experiments/gates/gates.h"

#include <algorithm>

#include "check/registry.h"
#include "core/base/text.h"

namespace embsim::gates {
namespace {

void show(const std::string& title, const ptx::Counts& counts) {
  fmt::print(stderr,
             "{}: {} kernels, {} fills, {} syncs, {} copies ({} pageable), {} bytes to the host\n",
             title, counts.total().launches, counts.fills, counts.syncs, counts.copies,
             counts.pageable_copies, counts.bytes_to_host);
  for (const ptx::KernelCounts& kernel : counts.by_kernel) {
    const auto traffic = [](const ptx::Traffic& one) {
      if (one.requests == 0) return std::string("nothing");
      return fmt::format("{} sectors ({:.0f}%, {} B)", one.sectors, 100 * one.sector_use(),
                         one.usual_width());
    };
    fmt::print(stderr,
               "  {:.90} x{}\n    {} warps, {} instructions (most {}), lanes {:.0f}%, {} trips "
               "(most {}), {} atomics (hottest {})\n    loads {}, stores {}\n",
               kernel.name, kernel.launches, kernel.warps, kernel.instructions, kernel.busiest_warp,
               100 * kernel.lane_use(), kernel.trips, kernel.longest_chain, kernel.atomics,
               kernel.hottest_sector, traffic(kernel.loads), traffic(kernel.stores));
  }
}

}  // namespace

const ptx::KernelCounts& Bench::Run::main_kernel(std::string_view part) const {
  const ptx::KernelCounts* most = nullptr;
  for (const ptx::KernelCounts& kernel : by_kernel) {
    if (kernel.symbol.starts_with("_ZN6embsim") && kernel.name.find(part) != std::string::npos &&
        (most == nullptr || kernel.instructions > most->instructions)) {
      most = &kernel;
    }
  }
  if (most == nullptr) throw Error("gates", fmt::format("no kernel named {} ran", in_quotes(part)));
  return *most;
}

double Bench::Run::calls_beyond(const Run& other) const {
  return std::max<double>({kernels() - other.kernels(),
                           static_cast<double>(copies + fills - other.copies - other.fills),
                           static_cast<double>(syncs - other.syncs)});
}

Bench::Run Bench::count(const std::string& title, int warm_calls,
                        const std::function<void()>& work) const {
  for (int call = 0; call < warm_calls; ++call) work();
  stream.synchronize();
  Run run{ptx::count(work)};
  stream.synchronize();
  if (shows_kernels) show(title, run);
  return run;
}

Bench::Run Bench::count(std::string_view workload, const WorkloadShape& shape,
                        int warm_calls) const {
  const std::vector all = timed_operators();
  const auto found = std::ranges::find(all, workload, &TimedOperator::name);
  if (found == all.end()) throw Error("gates", fmt::format("no workload is named {}", workload));
  const Workload prepared = found->prepare(stream, generate_workload(shape));
  const std::string title = fmt::format("{} on {} x {} bags of {}, width {}", workload,
                                        shape.tables, shape.batch_size, shape.bag, shape.dim);
  Run run = count(title, warm_calls, prepared.call);
  run.least_bytes = prepared.bytes;
  return run;
}

void Bench::at_most(const std::string& name, double value, double target) {
  gates.push_back({name, value, target});
}

void Bench::at_least(const std::string& name, double value, double target) {
  gates.push_back({name, value, target, true});
}

}  // namespace embsim::gates
