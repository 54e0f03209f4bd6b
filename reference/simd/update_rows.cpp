#include "reference/simd/update_rows.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/portable/int_array.h"
#include "core/portable/stochastic_rounding.h"
#include "reference/simd/line_requests.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/update_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// How many lines ahead rows and gradients are asked for.
constexpr int kLinesAhead = 96;
/// A block of rows has its gradients added up, and is then updated.
constexpr int kMostBlockRows = 32;

using Scratch = std::array<float, kMaxDim>;

template <std::size_t kSize>
HWY_INLINE float sum_of(const std::array<float, kSize>& parts) {
  const hn::CappedTag<float, kSize> d;
  auto whole = hn::LoadU(d, parts.data());
  for (std::size_t p = hn::Lanes(d); p < kSize; p += hn::Lanes(d))
    whole = hn::Add(whole, hn::LoadU(d, &parts[p]));
  return hn::GetLane(hn::SumOfLanes(d, whole));
}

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
    float rest = 0;
    int c = 0;
    for (; c + kParts <= dim; c += kParts) {
#pragma omp simd
      for (int p = 0; p < kParts; ++p) parts[p] += value(c + p);
    }
    if (c + kParts / 2 <= dim) {
      std::array<float, kParts / 2> half;
#pragma omp simd
      for (int p = 0; p < kParts / 2; ++p) half[p] = value(c + p);
      rest = sum_of(half);
      c += kParts / 2;
    }
    float total = sum_of(parts) + rest;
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
    using Narrow = hn::CappedTag<float, 4>;
    constexpr int kFew = hn::MaxLanes(Narrow{});
    for (; c + kFew <= dim; c += kFew) visit(Narrow{}, c, row + c);
    for (; c < dim; ++c) visit(hn::CappedTag<float, 1>{}, c, row + c);
  };
  void* data = const_cast<void*>(array);
  if (dtype == DType::fp32) return over(static_cast<float*>(data) + first);
  if (dtype == DType::fp16) return over(static_cast<Half*>(data) + first);
  return over(static_cast<BFloat16*>(data) + first);
}

HWY_INLINE void prefetch_row(const void* array, std::int64_t start, int width, int element_bytes) {
  const char* first = static_cast<const char*>(array) + start * element_bytes;
  for (int at = 0; at < width * element_bytes; at += kLineBytes) __builtin_prefetch(first + at);
}

HWY_INLINE void pack_gradient(const TableStep& step, Term term, int dim, float* packed) {
  const ConstAnyView grad = step.args.grad_output;
  const float clip = step.update.max_gradient;
  if (dim % kPackedLanes != 0)
    std::fill_n(packed + packed_width(dim) - kPackedLanes, kPackedLanes, 0.0F);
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

/// Updates the rows of some sorted terms. How many terms a row has cannot be foreseen, and each
/// wrong guess would keep the processor from working on the next rows while it waits for this
/// one's. So no loop here branches on that: the rows are listed first, and then taken a block at a
/// time.
template <class Width>
class RowUpdater {
 public:
  HWY_INLINE RowUpdater(Width dim, const TableStep& step, View<const RowTerm> terms,
                        Scratch& gradients, Scratch& widened)
      : team_{dim},
        step_(step),
        table_(step.plan.tables()[step.table]),
        terms_(terms),
        gradients_(gradients),
        widened_(widened) {}

  /// `starts` has where each row's terms start, and then where the last one's end.
  HWY_INLINE void update(View<const std::int32_t> starts) {
    const int dim = team_.dim;
    const std::int64_t rows = starts.size() - 1;
    const int block = std::min(kMostBlockRows, kMaxDim / packed_width(dim));
    const int ahead = std::clamp(kLinesAhead * kLineBytes / (dim * size_of(table_.dtype)), 2, 64);
    for (std::int64_t r = 0; r < std::min<std::int64_t>(ahead, rows); ++r)
      request(terms_[starts[r]]);
    for (std::int64_t first = 0; first < rows; first += block) {
      const std::int64_t last = std::min(rows, first + block);
      add_gradients(starts[first], starts[last]);
      for (std::int64_t r = first; r < last; ++r) {
        if (r + ahead < rows) request(terms_[starts[r + ahead]]);
        apply(terms_[starts[r]], &gradients_[(r - first) * packed_width(dim)]);
      }
    }
  }

 private:
  HWY_INLINE Origin origin_of(RowTerm term) const {
    return origins_ == nullptr ? Origin{term.source(), kNotCached, 1} : origins_[term.source()];
  }
  HWY_INLINE StoredRow place_of(RowTerm term) const {
    return cache_.find(origin_of(term).line, table_, term.row());
  }

  HWY_INLINE void request(RowTerm term) const {
    const StoredRow place = place_of(term);
    prefetch_row(place.data, 0, team_.dim, size_of(place.dtype));
    prefetch_row(table_.momentum1, term.row() * table_.momentum1_width, table_.momentum1_width,
                 sizeof(float));
    prefetch_row(table_.momentum2, term.row() * table_.momentum2_width, table_.momentum2_width,
                 sizeof(float));
  }

  /// Adds each term to its row's place in `gradients_`. A row's first term is added to -0, which
  /// changes no bit of it.
  HWY_INLINE void add_gradients(std::int64_t first, std::int64_t last) {
    constexpr int kTermsAhead = 8;
    const hn::CappedTag<float, kPackedLanes> d;
    const std::ptrdiff_t width = packed_width(team_.dim);
    const float* const packed = step_.packed;
    std::ptrdiff_t place = -width;
    Row row = kPruned;
    for (std::int64_t i = first; i < last; ++i) {
      const bool is_new = std::exchange(row, terms_[i].row()) != terms_[i].row();
      place += width & -std::ptrdiff_t{is_new};
      const auto starts_anew = hn::FirstN(d, std::size_t{is_new} * kPackedLanes);
      const Origin origin = origin_of(terms_[i]);
      const float* const term = packed + origin.source * width;
      const float* const later =
          packed + origin_of(terms_[std::min(i + kTermsAhead, terms_.size() - 1)]).source * width;
      for (std::ptrdiff_t c = 0; c < width; c += hn::MaxLanes(d)) {
        if (c % kPackedLanes == 0) __builtin_prefetch(later + c);
        float* const sum = &gradients_[place + c];
        const auto before = hn::IfThenElse(starts_anew, hn::Set(d, -0.0F), hn::Load(d, sum));
        hn::Store(hn::MulAdd(hn::Set(d, origin.weight), hn::Load(d, term + c), before), d, sum);
      }
    }
  }

  HWY_INLINE void apply(RowTerm term, float* gradient) {
    const Row row = term.row();
    const StoredRow place = place_of(term);
    float* weights = widen_row(place, team_.dim, widened_);
    portable::update_row(team_, update_,
                         {weights, gradient, table_.momentum1 + row * table_.momentum1_width,
                          table_.momentum2 + row * table_.momentum2_width});
    if (place.dtype != DType::fp32) narrow_row(step_, row, place, team_.dim, weights);
  }

  const OneThread<Width> team_;
  const TableStep& step_;
  const PlannedTable table_;
  const View<const RowTerm> terms_;
  const portable::Update update_ = step_.update;
  const CachedRows cache_ = step_.cache;
  const Origin* const origins_ = step_.origins;
  Scratch& gradients_;
  Scratch& widened_;
};

// Flattened, so that the optimizers are compiled for this instruction set and width too.
template <class Width>
HWY_FLATTEN HWY_NOINLINE void update_rows_of(Width dim, const TableStep& step,
                                             View<const RowTerm> terms,
                                             View<const std::int32_t> starts) {
  HWY_ALIGN Scratch gradients;
  HWY_ALIGN Scratch widened;
  RowUpdater(dim, step, terms, gradients, widened).update(starts);
}

}  // namespace

void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                 std::int64_t last) {
  std::array<std::int32_t, kTermsPerTask + 1> starts;
  std::int64_t rows = 0;
  Row row = first == 0 ? kPruned : terms[first - 1].row();
  for (std::int64_t i = first; i < last; ++i) {
    starts[rows] = static_cast<std::int32_t>(i);
    rows += std::exchange(row, terms[i].row()) == terms[i].row() ? 0 : 1;
  }
  if (rows == 0) return;
  while (last < terms.size() && terms[last].row() == row) ++last;
  starts[rows] = static_cast<std::int32_t>(last);

  const int dim = step.plan.tables()[step.table].dim;
  const auto run = [&](auto width) {
    update_rows_of(width, step, terms, {starts.data(), rows + 1});
  };
  // In a narrow row, loops of unknown length would cost more than the arithmetic.
  if (dim == 16) return run(std::integral_constant<int, 16>());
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

  const std::int64_t width = packed_width(table.dim);
  const std::int64_t ahead =
      std::max<std::int64_t>(4, std::int64_t{kLinesAhead / 2} * kPackedLanes / width);
  std::int64_t count = 0;
  std::int32_t source = -1;
  for (const PlannedBags bags : step.plan.bags_of(step.table)) {
    for (std::int64_t bag = bags.first_bag; bag < bags.first_bag + bags.bags; ++bag) {
      if (bags.pooling != Pooling::none && bag + ahead < bags.first_bag + bags.bags) {
        prefetch_row(grad.data(), bags.term(bag + ahead, 1, 0).grad_start, table.dim,
                     size_of(grad.dtype()));
      }
      const std::int64_t begin = offsets[bag];
      const std::int64_t end = offsets[bag + 1];
      for (std::int64_t i = begin; i < end; ++i) {
        if (i == begin || bags.pooling == Pooling::none) {
          pack_gradient(step, bags.term(bag, end - begin, i), table.dim,
                        step.packed + ++source * width);
        }
        const Row row = indices[i];
        if (!weight_gradients.empty()) {
          weight_gradients[i] = row == kPruned ? 0 : dot(step.packed + source * width, i);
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
