#include <algorithm>
#include <array>

#include "check/timing/workloads.h"
#include "core/names.h"
#include "tests/device/steps.h"

namespace embsim::device {
namespace {

/// Several calls are queued between two events, so that the host's launch time is hidden.
double median_seconds(Stream& stream, int calls, const std::function<void()>& call) {
  std::array<double, 7> rounds{};
  for (double& seconds : rounds) {
    seconds = stream.time([&] {
      for (int c = 0; c < calls; ++c) call();
    });
  }
  std::sort(rounds.begin(), rounds.end());
  return rounds[rounds.size() / 2] / calls;
}

}  // namespace

void time_operators(const Device& device, const Log& log) {
  const auto stream = device.backend.make_stream({});
  const int calls = device.rehearsal ? 1 : 16;
  const double limit = copy_rate(*stream, device.rehearsal ? 1 << 20 : 1 << 30);
  log.write({{"op", "copy"}, {"gigabytes_per_second", limit / 1e9}});

  // A million lookups in 8 GiB of fp32 rows, like NVIDIA's published timings of FBGEMM on an H100.
  WorkloadShape base{.tables = 10, .rows = 1'677'721, .batch_size = 5243, .batches = calls};
  if (device.rehearsal) base = {.tables = 2, .rows = 100, .batch_size = 2, .batches = calls};
  for (const auto& [timed, shape] : shaped_operators(base, /*thorough=*/true)) {
    const Workload workload = timed.prepare(*stream, generate_workload(shape));
    const double seconds = median_seconds(*stream, calls, workload.call);
    log.write({{"op", timed.name.substr(0, timed.name.find('/'))},
               {"name", timed.name},
               {"microseconds", seconds * 1e6},
               {"share_of_copy_bandwidth", workload.bytes / seconds / limit},
               {"shape",
                {{"tables", shape.tables},
                 {"rows", shape.rows},
                 {"dim", shape.dim},
                 {"dtype", name_of(shape.dtype)},
                 {"pooling", name_of(shape.pooling)},
                 {"batch_size", shape.batch_size},
                 {"bag", shape.bag},
                 {"zipf", shape.zipf}}}});
  }
}

}  // namespace embsim::device
