#include "sim/costs/ddp.h"

#include <algorithm>
#include <cmath>

namespace embsim {

double all_reduce_tail_us(double bytes, double backward_us,
                          const std::function<double(double)>& reduce_us) {
  constexpr double kBucketBytes = 25 << 20;  // DDP's `bucket_cap_mb`.
  const double buckets = std::max(1.0, std::ceil(bytes / kBucketBytes));
  const double each_us = reduce_us(bytes / buckets);
  // Buckets are filled at even steps. If they are reduced more slowly than that, they queue.
  return each_us + (buckets - 1) * std::max(0.0, each_us - backward_us / buckets);
}

Stage table_all_reduce() {
  return {.name = "late_all_reduce", .role = Role::all_reduce, .collective = true, .late = true};
}

void add_table_all_reduce(Schedule& schedule) {
  if (!schedule.has(Role::all_reduce) || !schedule.has(Role::update)) return;
  const int update = schedule.stage_of(Role::update);
  const int optimizer = schedule.stage_of(Role::optimizer);
  const int added = static_cast<int>(schedule.stages.size());
  schedule.stages.push_back(table_all_reduce());

  Entry reduction = *schedule.entry_of(Role::all_reduce);
  reduction.stage = added;
  reduction.awaited_streams.clear();
  reduction.awaits = {{update}};
  std::vector<Entry> step;
  for (const Entry& entry : schedule.step) {
    step.push_back(entry);
    if (entry.stage == optimizer) step.back().awaits.push_back({added});
    if (entry.stage != update) continue;
    reduction.batch = entry.batch;
    reduction.when = entry.when;
    step.push_back(reduction);
  }
  schedule.step = std::move(step);
}

}  // namespace embsim
