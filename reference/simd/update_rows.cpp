#include "reference/simd/update_rows.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/portable/stochastic_rounding.h"
#include "reference/simd/line_requests.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/update_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// How many lines ahead rows are asked for.
constexpr int kLinesAhead = 96;
/// How many terms ahead packed gradients are asked for.
constexpr int kTermsAhead = 8;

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

/// Updates the rows of some sorted terms, one after another.
template <class Width>
class RowUpdater {
 public:
  HWY_INLINE RowUpdater(Width dim, const TableStep& step, View<const RowTerm> terms)
      : team_{dim}, step_(step), table_(step.plan.tables()[step.table]), terms_(terms) {}

  /// `starts` has where each row's terms start, and then where the last one's end.
  HWY_INLINE void update(View<const std::int32_t> starts) {
    const int dim = team_.dim;
    const std::int64_t rows = starts.size() - 1;
    const int ahead = std::clamp(kLinesAhead * kLineBytes / (dim * size_of(table_.dtype)), 2, 64);
    for (std::int64_t r = 0; r < std::min<std::int64_t>(ahead, rows); ++r)
      request(terms_[starts[r]]);
    for (std::int64_t r = 0; r < rows; ++r) {
      if (r + ahead < rows) request(terms_[starts[r + ahead]]);
      add_gradients(starts[r], starts[r + 1]);
      apply(terms_[starts[r]]);
    }
  }

 private:
  using D = hn::CappedTag<float, kPackedLanes>;
  static constexpr int kLanes = hn::MaxLanes(D{});

  HWY_INLINE Origin origin_of(RowTerm term) const {
    return origins_ == nullptr ? Origin{term.source(), kNotCached, 1} : origins_[term.source()];
  }
  HWY_INLINE StoredRow place_of(RowTerm term) const {
    return cache_.find(origin_of(term).line, table_, term.row());
  }

  HWY_INLINE void request(RowTerm term) const {
    const StoredRow place = place_of(term);
    request_bytes(place.data, team_.dim * size_of(place.dtype));
    request_bytes(table_.momentum1 + term.row() * table_.momentum1_width,
                  table_.momentum1_width * sizeof(float));
    request_bytes(table_.momentum2 + term.row() * table_.momentum2_width,
                  table_.momentum2_width * sizeof(float));
  }

  /// Adds up the terms in [first, last) into `gradient_`, by as many columns as fit in registers.
  template <int kVectors = 8>
  HWY_INLINE void add_gradients(std::int64_t first, std::int64_t last, int column = 0) {
    constexpr int kColumns = kVectors * kLanes;
    for (; column + kColumns <= packed_width(team_.dim); column += kColumns)
      add_columns<kVectors>(first, last, column);
    if constexpr (kColumns > kPackedLanes) add_gradients<kVectors / 2>(first, last, column);
  }

  /// The first term is added to -0, which changes no bit of it.
  template <int kVectors>
  HWY_INLINE void add_columns(std::int64_t first, std::int64_t last, int column) {
    const std::ptrdiff_t width = packed_width(team_.dim);
    const float* const packed = step_.packed + column;
    std::array<hn::Vec<D>, kVectors> sums;
    sums.fill(hn::Set(D{}, -0.0F));
    for (std::int64_t i = first; i < last; ++i) {
      const Origin later = origin_of(terms_[std::min(i + kTermsAhead, terms_.size() - 1)]);
      request_lines<sizeof(sums)>(reinterpret_cast<std::uintptr_t>(packed + later.source * width));
      const Origin origin = origin_of(terms_[i]);
      const float* const term = packed + origin.source * width;
#pragma GCC unroll 8
      for (std::ptrdiff_t v = 0; v < kVectors; ++v)
        sums[v] =
            hn::MulAdd(hn::Set(D{}, origin.weight), hn::Load(D{}, term + v * kLanes), sums[v]);
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) hn::Store(sums[v], D{}, &gradient_[column + v * kLanes]);
  }

  HWY_INLINE void apply(RowTerm term) {
    const Row row = term.row();
    const StoredRow place = place_of(term);
    float* weights = widen_row(place, team_.dim, widened_);
    portable::update_row(
        team_, update_,
        {weights, gradient_.data(), table_.momentum1 + row * table_.momentum1_width,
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
  HWY_ALIGN Scratch gradient_;
  HWY_ALIGN Scratch widened_;
};

}  // namespace

// Flattened, so that the optimizers are compiled for this instruction set and each width too.
HWY_FLATTEN void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                             std::int64_t last) {
  // The rows are listed first, so that each can be asked for a fixed number of rows ahead.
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

  visit_width(step.plan.tables()[step.table].dim, [&](auto dim) HWY_ATTR {
    RowUpdater(dim, step, terms).update({starts.data(), rows + 1});
  });
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(update_rows);

void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                 std::int64_t last) {
  HWY_DYNAMIC_DISPATCH(update_rows)(step, terms, first, last);
}

}  // namespace embsim::simd
#endif
