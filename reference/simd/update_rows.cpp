#include "reference/simd/update_rows.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/portable/int_array.h"
#include "core/portable/prefetch.h"
#include "core/portable/stochastic_rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/update_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

constexpr int kLineBytes = 64;
/// How many lines of rows ahead are requested from memory.
constexpr int kLinesAhead = 96;
constexpr int kBagsAhead = 12;

using Scratch = std::array<float, kMaxDim>;

/// The team of core/portable/optimizers.h, whose loops the compiler turns into vectors.
/// `Width` is int, or a constant.
template <class Width>
struct OneThread {
  template <class Visit>
  void each(const Visit& visit) const {
#pragma omp simd
    for (int c = 0; c < dim; ++c) visit(c);
  }

  /// The order is spelt out, so that it cannot depend on a row's alignment.
  template <class Value>
  float sum(const Value& value) const {
    constexpr int kParts = 16;
    std::array<float, kParts> parts{};
    int c = 0;
    for (; c + kParts <= dim; c += kParts) {
#pragma omp simd
      for (int p = 0; p < kParts; ++p) parts[p] += value(c + p);
    }
    const hn::CappedTag<float, kParts> d;
    auto whole = hn::Zero(d);
    for (std::size_t p = 0; p < kParts; p += hn::Lanes(d))
      whole = hn::Add(whole, hn::LoadU(d, &parts[p]));
    float total = hn::GetLane(hn::SumOfLanes(d, whole));
    for (; c < dim; ++c) total += value(c);
    return total;
  }

  static void set(float* target, float value) { *target = value; }

  Width dim;
};

/// Calls `visit(d, column, address)` over a row of any float type, by vectors and then by elements.
template <class Visit>
HWY_INLINE void for_each_vector(const void* array, DType dtype, std::int64_t first, int dim,
                                const Visit& visit) {
  const auto over = [&](auto* row) HWY_ATTR {
    using Wide = hn::CappedTag<float, 16>;
    constexpr int kLanes = hn::MaxLanes(Wide{});
    int c = 0;
    for (; c + kLanes <= dim; c += kLanes) visit(Wide{}, c, row + c);
    for (; c < dim; ++c) visit(hn::CappedTag<float, 1>{}, c, row + c);
  };
  void* data = const_cast<void*>(array);
  if (dtype == DType::fp32) return over(static_cast<float*>(data) + first);
  if (dtype == DType::fp16) return over(static_cast<Half*>(data) + first);
  return over(static_cast<BFloat16*>(data) + first);
}

HWY_INLINE void prefetch_row(const void* array, std::int64_t start, int width, int element_bytes) {
  const char* first = static_cast<const char*>(array) + start * element_bytes;
  for (int at = 0; at < width * element_bytes; at += kLineBytes) request_line(first + at);
}

HWY_INLINE void pack_gradient(const TableStep& step, Term term, int dim, float* packed) {
  const ConstAnyView grad = step.args.grad_output;
  const float clip = step.update.max_gradient;
  for_each_vector(grad.data(), grad.dtype(), term.grad_start, dim,
                  [&](auto d, int c, const auto* from) HWY_ATTR {
                    const auto values = load_floats(d, from);
                    const auto limit = hn::Set(d, clip);
                    const auto clipped = hn::IfThenElse(hn::Gt(hn::Abs(values), limit),
                                                        hn::CopySign(limit, values), values);
                    hn::StoreU(hn::Mul(hn::Set(d, term.scale), clipped), d, packed + c);
                  });
}

/// The row itself if it is fp32, and otherwise a copy in `scratch`.
HWY_INLINE float* widen_row(StoredRow row, int dim, Scratch& scratch) {
  if (row.dtype == DType::fp32) return static_cast<float*>(row.data);
  for_each_vector(row.data, row.dtype, 0, dim, [&](auto d, int c, const auto* from) HWY_ATTR {
    hn::StoreU(load_floats(d, from), d, &scratch[c]);
  });
  return scratch.data();
}

HWY_INLINE void narrow_row(const TableStep& step, Row row, StoredRow place, int dim,
                           float* values) {
  if (step.update.stochastic_rounding) {
    const portable::StochasticRounding round(
        place.dtype,
        step.cache.rounding_key(step.update.step_key, step.update.step, step.table, row));
    OneThread<int>{dim}.each([=](int c) { values[c] = round(values[c], c); });
  }
  for_each_vector(place.data, place.dtype, 0, dim, [&](auto d, int c, auto* to) HWY_ATTR {
    store_floats(hn::LoadU(d, values + c), d, to);
  });
}

// Flattened, so that the optimizers are compiled for this instruction set and width too.
template <class Width>
HWY_FLATTEN void update_rows_of(Width dim, const TableStep& step, View<const RowTerm> terms,
                                std::int64_t first, std::int64_t last) {
  const PlannedTable table = step.plan.tables()[step.table];
  const portable::Update update = step.update;
  const float* packed = step.packed;
  const OneThread<Width> team{dim};
  const int ahead = std::clamp(kLinesAhead * kLineBytes / (dim * size_of(table.dtype)), 2, 64);
  HWY_ALIGN Scratch gradient;
  HWY_ALIGN Scratch widened;

  const CachedRows cache = step.cache;
  const Origin* origins = step.origins;
  const auto origin_of = [&](RowTerm term) {
    return origins == nullptr ? Origin{term.source(), kNotCached, 1} : origins[term.source()];
  };
  const auto gradient_of = [&](RowTerm term) {
    return packed + std::int64_t{origin_of(term).source} * dim;
  };
  const auto place_of = [&](RowTerm term) {
    return cache.find(origin_of(term).line, table, term.row());
  };
  const auto take_term = [&](std::int64_t i) __attribute__((always_inline)) {
    if (i + ahead < terms.size()) {
      const RowTerm later = terms[i + ahead];
      prefetch_row(gradient_of(later), 0, dim, sizeof(float));
      if (later.row() != terms[i + ahead - 1].row()) {
        const StoredRow place = place_of(later);
        prefetch_row(place.data, 0, dim, size_of(place.dtype));
        prefetch_row(table.momentum1, later.row() * table.momentum1_width, table.momentum1_width,
                     sizeof(float));
        prefetch_row(table.momentum2, later.row() * table.momentum2_width, table.momentum2_width,
                     sizeof(float));
      }
    }
    return std::pair(origin_of(terms[i]).weight, gradient_of(terms[i]));
  };

  std::int64_t i = first;
  while (i > 0 && i < last && terms[i].row() == terms[i - 1].row()) ++i;
  while (i < last) {
    const Row row = terms[i].row();
    const StoredRow place = place_of(terms[i]);
    team.each([&, term = take_term(i)](int c) { gradient[c] = term.first * term.second[c]; });
    for (++i; i < terms.size() && terms[i].row() == row; ++i) {
      team.each([&, term = take_term(i)](int c) { gradient[c] += term.first * term.second[c]; });
    }
    float* weights = widen_row(place, dim, widened);
    portable::update_row(team, update,
                         {weights, gradient.data(), table.momentum1 + row * table.momentum1_width,
                          table.momentum2 + row * table.momentum2_width});
    if (place.dtype != DType::fp32) narrow_row(step, row, place, dim, weights);
  }
}

}  // namespace

// In a narrow row, loops of unknown length would cost more than the arithmetic.
void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                 std::int64_t last) {
  const int dim = step.plan.tables()[step.table].dim;
  const auto run = [&](auto width) { update_rows_of(width, step, terms, first, last); };
  if (dim == 32) return run(std::integral_constant<int, 32>());
  if (dim == 64) return run(std::integral_constant<int, 64>());
  if (dim == 128) return run(std::integral_constant<int, 128>());
  return run(dim);
}

HWY_FLATTEN std::int64_t list_terms(const TableStep& step, RowTerm* terms) {
  const PlannedTable table = step.plan.tables()[step.table];
  const IntArray indices(step.args.batch.indices);
  const IntArray offsets(step.args.batch.offsets);
  const View<const float> weights = step.args.batch.per_sample_weights;
  const ConstAnyView grad = step.args.grad_output;
  const View<float> weight_gradients = step.args.grad_per_sample_weights;
  const auto dot = [&](const float* gradient, std::int64_t i) {
    HWY_ALIGN Scratch widened;
    const float* values =
        widen_row(step.cache.find(step.cache.line_of(i), table, indices[i]), table.dim, widened);
    return OneThread<int>{table.dim}.sum([=](int c) { return gradient[c] * values[c]; });
  };

  std::int64_t count = 0;
  std::int32_t source = -1;
  for (const PlannedBags bags : step.plan.bags_of(step.table)) {
    for (std::int64_t bag = bags.first_bag; bag < bags.first_bag + bags.bags; ++bag) {
      if (bags.pooling != Pooling::none && bag + kBagsAhead < bags.first_bag + bags.bags) {
        prefetch_row(grad.data(), bags.term(bag + kBagsAhead, 1, 0).grad_start, table.dim,
                     size_of(grad.dtype()));
      }
      const std::int64_t begin = offsets[bag];
      const std::int64_t end = offsets[bag + 1];
      for (std::int64_t i = begin; i < end; ++i) {
        if (i == begin || bags.pooling == Pooling::none) {
          pack_gradient(step, bags.term(bag, end - begin, i), table.dim,
                        step.packed + std::int64_t{++source} * table.dim);
        }
        const Row row = indices[i];
        if (!weight_gradients.empty()) {
          weight_gradients[i] =
              row == kPruned ? 0 : dot(step.packed + std::int64_t{source} * table.dim, i);
        }
        terms[count] = {row, step.origins == nullptr ? source : count};
        if (step.origins != nullptr) {
          step.origins[count] = {source, step.cache.line_of(i), weights.empty() ? 1 : weights[i]};
        }
        count += row == kPruned ? 0 : 1;
      }
    }
  }
  return count;
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(list_terms);
HWY_EXPORT(update_rows);

std::int64_t list_terms(const TableStep& step, RowTerm* terms) {
  return HWY_DYNAMIC_DISPATCH(list_terms)(step, terms);
}

void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                 std::int64_t last) {
  HWY_DYNAMIC_DISPATCH(update_rows)(step, terms, first, last);
}

}  // namespace embsim::simd
#endif
