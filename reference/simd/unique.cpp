#include "reference/simd/distinct_ids.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {

void get_unique_indices(Stream& stream, ConstLinearIdView ids, LinearId max_index,
                        const UniqueIndices& out) {
  auto& cpu = static_cast<SimdStream&>(stream);
  const std::int64_t n = ids.size();
  const auto ends = cpu.workspace<Buffer<std::int32_t>>().resize(n);
  require_ids(stream, ids, max_index);
  list_runs(cpu, ids, bits_for(max_index), {out.indices, out.length, ends, out.order});
  if (out.counts.empty()) return;
  cpu.for_each(out.length[0], [=](std::int64_t run) {
    out.counts[run] = ends[run] - sum_before(ends.data(), run);
  });
}

}  // namespace embsim::simd
