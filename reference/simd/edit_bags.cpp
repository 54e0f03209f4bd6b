#include <algorithm>

#include "core/portable/bag_steps.h"
#include "core/portable/features.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

// One pass measures the bags of the result, and after a scan another writes them. A bag goes
// through all its steps while it is in the CPU's cache.

namespace embsim::simd {
namespace {

using portable::Bags;
using portable::BagWindow;

/// Where a bag of the result comes from.
struct Source {
  BagWindow final_window() const {
    return portable::final_window(range.length, steps.data(), static_cast<int>(steps.size()));
  }

  Bags::Range range;
  std::span<const BagStep> steps;
};

/// Calls `visit(bag, source)` for each bag of the result, in parallel.
template <class Visit>
void for_each_bag(SimdStream& stream, const BagEdits& edits, const BatchShape& shape, int weight,
                  const Visit& visit) {
  constexpr int kRun = 64;  // The bags that share one search for their feature.
  const Bags input(edits.batch);
  const auto visit_run = [&](std::int64_t run) {
    std::int64_t bag = run * kRun;
    const std::int64_t end = std::min(bag + kRun, shape.bags());
    for (int f = last_started(0, shape.features() - 1,
                              [&](int k) { return shape.first_bag(k) <= bag; });
         bag < end; ++f) {
      const std::int64_t shift = edits.batch.shape.first_bag(edits.sources[f]) - shape.first_bag(f);
      const std::span<const BagStep> steps = edits.steps_of(f);
      for (const std::int64_t stop = std::min(end, shape.first_bag(f + 1)); bag < stop; ++bag)
        visit(bag, Source{input[bag + shift], steps});
    }
  };
  stream.for_each(ceil_div<std::int64_t>(shape.bags(), kRun), visit_run, weight * kRun);
}

/// Writes one bag of the result. `weights` is null if the result has none.
void write_bag(const Bags input, std::int64_t bag, const Source& source, RawId* ids,
               float* weights) {
  using enum BagStep::Kind;
  const BagWindow kept = source.final_window();
  const auto kept_before = [&](std::int64_t place) {
    return std::clamp(place, kept.first, kept.end) - kept.first;
  };
  const std::int64_t from = source.range.first + kept.first;
  const std::int64_t copied = kept_before(source.range.length);
  for (std::int64_t i = 0; i < copied; ++i) ids[i] = input.indices[from + i];
  for (std::int64_t i = 0; weights != nullptr && i < copied; ++i)
    weights[i] = input.weights == nullptr ? 1.0F : input.weights[from + i];

  BagWindow window{0, source.range.length};
  for (const BagStep& step : source.steps) {
    const std::int64_t count = kept_before(window.end);
    if (step.kind == hash) {
      std::transform(ids, ids + count, ids,
                     [to_row = step.hash](RawId id) { return to_row.wide(id); });
    } else if (step.kind == clamp) {
      std::transform(ids, ids + count, ids,
                     [rows = step.rows](RawId id) { return portable::clamped(id, rows); });
    } else if (step.kind == weigh && weights != nullptr) {
      for (std::int64_t i = 0; i < count; ++i)
        weights[i] *= portable::position_weight(step, kept.first + i - window.first);
    } else if (step.kind == negatives) {
      Random draws = step.draws_for(bag).skip(kept.first + count - window.end);
      for (std::int64_t i = count, end = kept_before(window.end + step.count); i < end; ++i) {
        ids[i] = draws.below(step.rows);
        if (weights != nullptr) weights[i] = 1;
      }
    }
    window.take(step);
  }
}

}  // namespace

void edit_bags(Stream& stream, const BagEdits& edits, BackendBatch& out) {
  auto& cpu = static_cast<SimdStream&>(stream);
  const auto ends = cpu.workspace<Buffer<std::int32_t>>().resize(out.shape.bags());
  const Bags input(edits.batch);
  if (edits.keeps_layout) {
    cpu.for_each(ends.size(), [=](std::int64_t bag) {
      ends[bag] = static_cast<std::int32_t>(input.offsets[bag + 1]);
    });
  } else {
    for_each_bag(cpu, edits, out.shape, 1, [&](std::int64_t bag, const Source& source) {
      ends[bag] = static_cast<std::int32_t>(source.final_window().length());
    });
    SimdStream::inclusive_sum(ends);
  }

  const std::int64_t size = ends[ends.size() - 1];
  RawId* ids = out.indices.resize(size).data();
  float* weights = out.per_sample_weights.resize(edits.weighted ? size : 0).data();
  std::int64_t* offsets = out.offsets.data();
  offsets[0] = 0;
  for_each_bag(cpu, edits, out.shape, kBagWeight, [&](std::int64_t bag, const Source& source) {
    const std::int64_t first = sum_before(ends.data(), bag);
    offsets[bag + 1] = ends[bag];
    write_bag(input, bag, source, ids + first, edits.weighted ? weights + first : nullptr);
  });
}

}  // namespace embsim::simd
