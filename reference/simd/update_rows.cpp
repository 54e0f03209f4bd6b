#include "reference/simd/update_rows.h"

#include <algorithm>
#include <array>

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
/// How many lookups ahead rows are requested from memory.
constexpr int kAhead = 24;

using Scratch = std::array<float, kMaxDim>;

/// The team of core/portable/optimizers.h, whose loops the compiler turns into vectors.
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

  int dim;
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

/// Adds a term to `gradient`, or starts it with one.
template <bool kAdds>
HWY_INLINE void apply_term(const KeyedTerms& lookups, Term term, int dim, float* gradient) {
  const float clip = lookups.update.max_gradient;
  const bool clips = std::isfinite(clip);
  for_each_vector(lookups.grad_output.data(), lookups.grad_output.dtype(), term.grad_start, dim,
                  [&](auto d, int c, const auto* from) HWY_ATTR {
                    auto values = load_floats(d, from);
                    if (clips) {
                      values = hn::IfThenElse(hn::Gt(hn::Abs(values), hn::Set(d, clip)),
                                              hn::CopySign(hn::Set(d, clip), values), values);
                    }
                    const auto before = kAdds ? hn::LoadU(d, gradient + c) : hn::Zero(d);
                    hn::StoreU(hn::MulAdd(hn::Set(d, term.scale), values, before), d, gradient + c);
                  });
}

/// The row itself if it is fp32, and otherwise a copy in `scratch`.
HWY_INLINE float* widen_row(const PlannedTable& table, Row row, Scratch& scratch) {
  if (table.dtype == DType::fp32) return static_cast<float*>(table.weights) + row * table.dim;
  for_each_vector(table.weights, table.dtype, row * table.dim, table.dim,
                  [&](auto d, int c, const auto* from)
                      HWY_ATTR { hn::StoreU(load_floats(d, from), d, &scratch[c]); });
  return scratch.data();
}

HWY_INLINE void narrow_row(const portable::Update& update, const PlannedTable& table, int t,
                           Row row, float* values) {
  if (update.stochastic_rounding) {
    const portable::StochasticRounding round(table.dtype, update.step_key, t, row);
    OneThread{table.dim}.each([=](int c) { values[c] = round(values[c], c); });
  }
  for_each_vector(table.weights, table.dtype, row * table.dim, table.dim,
                  [&](auto d, int c, auto* to)
                      HWY_ATTR { store_floats(hn::LoadU(d, values + c), d, to); });
}

HWY_INLINE void prefetch_row(const void* array, std::int64_t start, int width, int element_bytes) {
  const char* first = static_cast<const char*>(array) + start * element_bytes;
  for (int at = 0; at < width * element_bytes; at += kLineBytes) __builtin_prefetch(first + at);
}

HWY_INLINE void prefetch_lookup(const KeyedTerms& sorted, std::int64_t i) {
  if (i >= sorted.keys.size() || sorted.keys[i] == sorted.plan.sentinel()) return;
  const PlannedTable& table = sorted.plan.tables()[sorted.terms[i].table];
  const ConstAnyView grad = sorted.grad_output;
  prefetch_row(grad.data(), sorted.terms[i].grad_start, table.dim, size_of(grad.dtype()));
  if (sorted.keys[i] == sorted.keys[i - 1]) return;
  const Row row = sorted.keys[i] - table.first_key;
  prefetch_row(table.weights, row * table.dim, table.dim, size_of(table.dtype));
  prefetch_row(table.momentum1, row * table.momentum1_width, table.momentum1_width, sizeof(float));
  prefetch_row(table.momentum2, row * table.momentum2_width, table.momentum2_width, sizeof(float));
}

}  // namespace

// Flattened, so that the optimizers are compiled for this instruction set too.
HWY_FLATTEN void update_rows(const KeyedTerms& sorted, std::int64_t first, std::int64_t last) {
  const View<const std::int64_t> keys = sorted.keys;
  HWY_ALIGN Scratch gradient;
  HWY_ALIGN Scratch widened;
  std::int64_t i = first;
  while (i > 0 && i < last && keys[i] == keys[i - 1]) ++i;

  while (i < last && keys[i] != sorted.plan.sentinel()) {
    const std::int64_t key = keys[i];
    const int t = sorted.terms[i].table;
    const PlannedTable& table = sorted.plan.tables()[t];
    prefetch_lookup(sorted, i + kAhead);
    apply_term<false>(sorted, sorted.terms[i], table.dim, gradient.data());
    for (++i; i < keys.size() && keys[i] == key; ++i) {
      prefetch_lookup(sorted, i + kAhead);
      apply_term<true>(sorted, sorted.terms[i], table.dim, gradient.data());
    }

    const Row row = key - table.first_key;
    float* weights = widen_row(table, row, widened);
    portable::update_row(OneThread{table.dim}, sorted.update,
                         {weights, gradient.data(), table.momentum1 + row * table.momentum1_width,
                          table.momentum2 + row * table.momentum2_width});
    if (table.dtype != DType::fp32) narrow_row(sorted.update, table, t, row, weights);
  }
}

HWY_FLATTEN void dot_terms(const KeyedTerms& lookups, std::int64_t first, std::int64_t last,
                           float* out) {
  HWY_ALIGN Scratch gradient;
  HWY_ALIGN Scratch widened;
  for (std::int64_t i = first; i < last; ++i) {
    out[i] = 0;
    if (lookups.keys[i] == lookups.plan.sentinel()) continue;
    if (i + kAhead < last) prefetch_lookup(lookups, i + kAhead);
    const PlannedTable& table = lookups.plan.tables()[lookups.terms[i].table];
    apply_term<false>(lookups, lookups.terms[i], table.dim, gradient.data());
    const float* row = widen_row(table, lookups.keys[i] - table.first_key, widened);
    out[i] = OneThread{table.dim}.sum([&](int c) { return gradient[c] * row[c]; });
  }
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(update_rows);
HWY_EXPORT(dot_terms);

void update_rows(const KeyedTerms& sorted, std::int64_t first, std::int64_t last) {
  HWY_DYNAMIC_DISPATCH(update_rows)(sorted, first, last);
}

void dot_terms(const KeyedTerms& lookups, std::int64_t first, std::int64_t last, float* out) {
  HWY_DYNAMIC_DISPATCH(dot_terms)(lookups, first, last, out);
}

}  // namespace embsim::simd
#endif
