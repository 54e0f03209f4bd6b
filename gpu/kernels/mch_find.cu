#include "core/portable/table_finder.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// A thread finds one id, in whichever map it belongs to. It bisects its bucket's fences, which are
// few enough to stay in the caches, and then the one line of 16 ids that follows the fence.

namespace embsim::EMBSIM_GPU {
namespace {

using portable::TableFinder;

EMBSIM_KERNEL mch_find_kernel(const MchTable* maps, TableFinder table_of, ConstRawIdView ids,
                              Row* rows, std::uint8_t* owned) {
  const std::int64_t i = thread_in_grid();
  if (i >= ids.size()) return;
  const RawId id = ids[i];
  const int table = table_of(i);
  if (table == TableFinder::kNoTable) return;
  const MapLayout layout = maps[table].layout;
  const MchEntries entries = maps[table].entries;
  const RawId* fences = maps[table].fences;

  const int bucket = layout.buckets.of(id);
  const Row first = layout.first_slot(bucket);
  const Row last = layout.first_slot(bucket + 1) - 1;
  const Row fence = kFenceSpacing * last_started(first / kFenceSpacing, last / kFenceSpacing,
                                                 [&](Row k) { return fences[k] <= id; });
  const Row at = last_started(std::max(first, fence), std::min(last, fence + kFenceSpacing - 1),
                              [&](Row entry) { return entries.ids[entry] <= id; });
  const Slot slot = entries.slots[at];
  const bool found = entries.ids[at] == id && id != kMchEmpty;
  rows[i] = found ? first + slot : last;
  owned[i] = found ? 1 : 0;
}

}  // namespace

void mch_find(Stream& stream, std::span<const MchTable> maps, const MapLookup& lookup) {
  auto& gpu = static_cast<GpuStream&>(stream);
  gpu.launch_threads("mch_find", mch_find_kernel, lookup.ids.size(), upload_table(gpu, maps),
                     TableFinder(gpu, lookup.runs), lookup.ids, lookup.rows.data(),
                     lookup.owned.data());
}

}  // namespace embsim::EMBSIM_GPU
