#include <algorithm>

#include "core/portable/int_array.h"
#include "reference/simd/line_requests.h"
#include "reference/simd/update_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/list_terms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/row_loops-inl.h"

// Each pass is a short loop with no branch that depends on a bag's length, unless the bag is long.

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// How many lines ahead gradients are asked for.
constexpr int kLinesAhead = 48;

/// Adds the bags that have lookups to the `listed` sources, and returns how many there are then.
/// Each lookup gets a term that has its source, and no row yet.
template <class Offset>
std::int64_t list_sources(const PlannedBags bags, const Offset* offsets, Term* sources,
                          std::int64_t listed, RowTerm* terms) {
  if (bags.pooling == Pooling::none) {
    for (std::int64_t i = offsets[bags.first_bag]; i < offsets[bags.first_bag + bags.bags]; ++i) {
      *terms++ = {0, listed};
      sources[listed++] = bags.term(0, 1, i);
    }
    return listed;
  }
  // What is written beyond a bag's end, or for an empty bag, is overwritten by the next bag.
  const hn::CappedTag<std::uint64_t, kTermsPerStore> d;
  for (std::int64_t bag = bags.first_bag; bag < bags.first_bag + bags.bags; ++bag) {
    const std::int64_t length = offsets[bag + 1] - offsets[bag];
    std::int64_t i = 0;
    do {
      for (int lane = 0; lane < kTermsPerStore; lane += hn::MaxLanes(d))
        hn::StoreU(hn::Set(d, RowTerm(0, listed).bits), d, &terms[i + lane].bits);
      i += kTermsPerStore;
    } while (i < length);
    terms += length;
    sources[listed] = bags.term(bag, std::max<std::int64_t>(length, 1), 0);
    listed += length > 0 ? 1 : 0;
  }
  return listed;
}

/// Gives the terms their rows, and returns whether any is pruned.
template <class Index>
bool set_rows(View<const Index> rows, RowTerm* terms) {
  Index signs = 0;
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    terms[i].bits |= rows[i] == kPruned ? ~std::uint64_t{0} : RowTerm(rows[i], 0).bits;
    signs |= rows[i];
  }
  return signs < 0;
}

/// Packs the gradients of the sources in [first, end).
template <class Width>
void pack_gradients(Width dim, const TableStep& step, std::int64_t first, std::int64_t end) {
  const View<const Term> sources(step.sources + first, end - first);
  const ConstAnyView grad = step.args.grad_output;
  const int bytes = size_of(grad.dtype());
  const float clip = step.update.max_gradient;
  const int width = packed_width(dim);
  const std::int64_t ahead = std::max(4, kLinesAhead * kPackedLanes / width);
  const auto request = [&](const Term& source) {
    request_bytes(static_cast<const std::byte*>(grad.data()) + source.grad_start * bytes,
                  std::size_t{1} * dim * bytes);
  };
  for (std::int64_t s = 0; s < std::min(ahead, sources.size()); ++s) request(sources[s]);
  float* packed = step.packed + first * width;
  for (std::int64_t s = 0; s < sources.size(); ++s, packed += width) {
    if (s + ahead < sources.size()) request(sources[s + ahead]);
    if (dim != width) std::fill_n(packed + width - kPackedLanes, kPackedLanes, 0.0F);
    const float scale = sources[s].scale;
    for_each_vector(grad.data(), grad.dtype(), sources[s].grad_start, dim,
                    [&](auto d, int c, const auto* from) HWY_ATTR {
                      const auto values = load_floats(d, from);
                      const auto limit = hn::Set(d, clip);
                      const auto clipped = hn::IfThenElse(hn::Gt(hn::Abs(values), limit),
                                                          hn::CopySign(limit, values), values);
                      hn::StoreU(hn::Mul(hn::Set(d, scale), clipped), d, packed + c);
                    });
  }
}

/// The terms are those of the lookups from `position` on.
void write_weight_gradients(const TableStep& step, std::int64_t position,
                            View<const RowTerm> terms) {
  const PlannedTable table = step.plan.tables()[step.table];
  HWY_ALIGN Scratch widened;
  for (const RowTerm term : terms) {
    float dot = 0;
    if (!term.is_pruned()) {
      const float* gradient = step.packed + std::int64_t{term.source()} * packed_width(table.dim);
      const float* values = widen_row(
          step.cache.find(step.cache.line_of(position), table, term.row()), table.dim, widened);
      dot = OneThread<int>{table.dim}.sum([=](int c) { return gradient[c] * values[c]; });
    }
    step.args.grad_per_sample_weights[position++] = dot;
  }
}

/// Moves the sources of the terms in [first, end) to their origins. The terms are those of the
/// lookups from `position` on.
void list_origins(const TableStep& step, std::int64_t position, RowTerm* terms, std::int64_t first,
                  std::int64_t end) {
  const View<const float> weights = step.args.batch.per_sample_weights;
  const CachedRows cache = step.cache;
  Origin* origins = step.origins;
  for (std::int64_t t = first; t < end; ++t, ++position) {
    origins[t] = {terms[t].source(), cache.line_of(position),
                  weights.empty() ? 1 : weights[position]};
    if (!terms[t].is_pruned()) terms[t] = {terms[t].row(), t};
  }
}

}  // namespace

HWY_FLATTEN std::int64_t list_terms(const TableStep& step, RowTerm* terms) {
  const JaggedView& batch = step.args.batch;
  const IntArray offsets(batch.offsets);
  std::int64_t count = 0;
  std::int64_t listed = 0;
  bool has_pruned = false;
  for (const PlannedBags& bags : step.plan.bags_of(step.table)) {
    const std::int64_t position = offsets[bags.first_bag];
    const std::int64_t lookups = offsets[bags.first_bag + bags.bags] - position;
    const std::int64_t first_source = listed;
    listed = visit_ints(batch.offsets, [&](auto all) {
      return list_sources(bags, all.data(), step.sources, listed, terms + count);
    });
    has_pruned |= visit_ints(batch.indices, [&](auto all) {
      return set_rows(all.subview(position, lookups), terms + count);
    });
    visit_width(step.plan.tables()[step.table].dim,
                [&](auto dim) { pack_gradients(dim, step, first_source, listed); });
    if (!step.args.grad_per_sample_weights.empty())
      write_weight_gradients(step, position, {terms + count, lookups});
    if (step.origins != nullptr) list_origins(step, position, terms, count, count + lookups);
    count += lookups;
  }
  if (!has_pruned) return count;
  return std::remove_if(terms, terms + count, [](RowTerm term) { return term.is_pruned(); }) -
         terms;
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(list_terms);

std::int64_t list_terms(const TableStep& step, RowTerm* terms) {
  return HWY_DYNAMIC_DISPATCH(list_terms)(step, terms);
}

}  // namespace embsim::simd
#endif
