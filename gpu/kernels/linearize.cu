#include "core/portable/linearize.h"
#include "gpu/kernels/index_runs.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// A block takes a run of indices, as index_runs.h lays it out, and the same kernel checks the
// offsets. Rows whose features are given one by one take a thread each.

namespace embsim::EMBSIM_GPU {
namespace {

struct Feature {
  std::int64_t first_bag;
  LinearId first_id;  ///< Negative if it is uncached.
  std::int64_t rows;

  bool operator==(const Feature&) const = default;
};

struct LinearizeParams {
  View<const Feature> features;
  LinearId sentinel;
  Jagged batch;
  std::int64_t base_offset;
  LinearId* out;
  FaultLog faults;
};

EMBSIM_KERNEL linearize(const LinearizeParams params) {
  const Jagged& batch = params.batch;
  const auto write = [&](std::int64_t i, Row index, const Feature& feature) {
    const bool present = in_range(index, feature.rows);
    if (!present && feature.first_id >= 0 && index >= 0) {
      params.faults.note(Fault::index_outside_table, i);
    }
    params.out[i] = present ? feature.first_id + index : params.sentinel;
  };
  visit_indices(batch, params.features, params.base_offset, write);
  batch.check_offsets(params.base_offset + batch.indices.size(), true, params.faults);
}

}  // namespace

void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             LinearIdView out, std::int64_t indices_base_offset) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const Feature* features = upload_table(gpu, space.features(), [&](int f) {
    return Feature{batch.shape.first_bag(f), space.first_id(f),
                   space.is_cached(f) ? space.rows(f) : 0};
  });
  const Jagged jagged(batch);
  gpu.launch("linearize", linearize, blocks_for_indices(jagged),
             LinearizeParams{{features, space.features(), kMemory},
                             space.sentinel(),
                             jagged,
                             indices_base_offset,
                             out.data(),
                             gpu.faults()});
}

void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView features, ConstAnyView rows, AnyView out) {
  portable::linearize_cache_indices_from_row_idx<GpuStream>(stream, space, features, rows, out);
}

}  // namespace embsim::EMBSIM_GPU
