#include "core/portable/bounds_check.h"

#include "gpu/kernels/index_runs.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// A block takes a run of indices, as index_runs.h lays it out. In mode `fatal`, that one kernel
// also checks the offsets. The other modes first repair the offsets, with a thread a bag and a
// scan.

namespace embsim::EMBSIM_GPU {
namespace {

struct Feature {
  std::int64_t first_bag;
  std::int64_t rows;

  bool operator==(const Feature&) const = default;
};

__device__ bool is_good(Row index, const Feature& feature) {
  return index == kPruned || in_range(index, feature.rows);
}

EMBSIM_KERNEL check_batch(const Jagged batch, const View<const Feature> features,
                          const FaultLog faults) {
  visit_indices(batch, features, 0, [&](std::int64_t i, Row index, const Feature& feature) {
    if (!is_good(index, feature)) faults.note(Fault::index_outside_table, i);
  });
  batch.check_offsets(batch.indices.size(), false, faults);
}

/// An index before the first offset belongs to no bag, and stays. `repairs` may be null.
EMBSIM_KERNEL repair_indices(const Jagged batch, const View<const Feature> features,
                             const MutableIntArray indices, unsigned long long* repairs) {
  unsigned repaired = 0;
  visit_indices(batch, features, 0, [&](std::int64_t i, Row index, const Feature& feature) {
    if (is_good(index, feature) || i < batch.offsets[0]) return;
    indices.set(i, 0);
    ++repaired;
  });
  if (repairs != nullptr) add_over_block(repairs, repaired);
}

}  // namespace

void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args) {
  auto& gpu = static_cast<GpuStream&>(stream);
  Jagged batch(JaggedView{args.shape, args.indices, args.offsets});
  batch.is_padded = args.is_padded;
  const auto feature_at = [&](int f) {
    return Feature{args.shape.first_bag(f), args.rows_per_table[f]};
  };
  const View features(upload_table(gpu, args.shape.features(), feature_at), args.shape.features(),
                      kMemory);
  const std::int64_t blocks = blocks_for_indices(batch);
  if (args.mode == BoundsCheckMode::fatal) {
    return gpu.launch("check_batch", check_batch, blocks, batch, features, gpu.faults());
  }
  if (!args.is_padded) portable::repair_offsets(gpu, args);
  if (args.shape.bags() == 0) return;
  auto* repairs = reinterpret_cast<unsigned long long*>(args.warning.data());
  gpu.launch("repair_indices", repair_indices, blocks, batch, features,
             MutableIntArray(args.indices),
             args.mode == BoundsCheckMode::warning ? repairs : nullptr);
}

}  // namespace embsim::EMBSIM_GPU
