#include <algorithm>

#include "core/int_array.h"
#include "core/preconditions.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"
#include "reference/simd/update_rows.h"

namespace embsim::simd {
namespace {

/// The share of the lookups that a thread takes at a time.
constexpr std::int64_t kChunk = 2048;

struct BackwardWorkspace {
  explicit BackwardWorkspace(const Backend& backend)
      : keys(backend),
        sorted_keys(backend),
        positions(backend),
        order(backend),
        terms(backend),
        sorted_terms(backend) {}

  BackwardPlan plan;
  Buffer<std::int64_t> keys, sorted_keys;
  Buffer<std::int32_t> positions, order;
  Buffer<Term> terms, sorted_terms;
};

void describe_lookups(const JaggedView& batch, BackwardWorkspace& scratch) {
  const IntArray indices(batch.indices);
  const IntArray offsets(batch.offsets);
  const View<std::int64_t> keys = scratch.keys.resize(indices.size());
  const View<std::int32_t> positions = scratch.positions.resize(indices.size());
  const View<Term> terms = scratch.terms.resize(indices.size());
  for (const PlannedBags bags : scratch.plan.bags()) {
    const PlannedTable table = scratch.plan.tables()[bags.table];
    for (std::int64_t bag = bags.first_bag; bag < bags.first_bag + bags.bags; ++bag) {
      const std::int64_t begin = offsets[bag];
      const std::int64_t end = offsets[bag + 1];
      for (std::int64_t i = begin; i < end; ++i) {
        const Row row = indices[i];
        if (row != kPruned && !in_range(row, table.rows)) {
          throw index_outside_table(i, row, bags.feature, table.rows);
        }
        keys[i] = row == kPruned ? scratch.plan.sentinel() : table.first_key + row;
        positions[i] = static_cast<std::int32_t>(i);
        terms[i] = bags.term(bag, end - begin, i);
      }
    }
  }
}

template <class Work>
void for_each_chunk([[maybe_unused]] const Stream& stream, std::int64_t count, const Work& work) {
#pragma omp parallel for schedule(dynamic) num_threads(threads_of(stream)) if (count > kChunk)
  for (std::int64_t first = 0; first < count; first += kChunk) {
    work(first, std::min(count, first + kChunk));
  }
}

}  // namespace

void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup) {
  auto& simd = static_cast<SimdStream&>(stream);
  auto& scratch = simd.workspace<BackwardWorkspace>();
  const std::int64_t n = args.batch.indices.size();
  const portable::Update update(args.optimizer, args.step);
  scratch.plan.rebuild(args, lookup);
  describe_lookups(args.batch, scratch);

  if (!args.grad_per_sample_weights.empty()) {
    const KeyedTerms lookups{scratch.plan, scratch.keys.view(), scratch.terms.data(),
                             args.grad_output, update};
    for_each_chunk(stream, n, [&](std::int64_t first, std::int64_t last) {
      dot_terms(lookups, first, last, args.grad_per_sample_weights.data());
    });
  }

  const View<std::int32_t> order = scratch.order.resize(n);
  const View<Term> terms = scratch.sorted_terms.resize(n);
  const View<const float> weights = args.batch.per_sample_weights;
  simd.sort_pairs(scratch.keys.view(), scratch.positions.view(), scratch.sorted_keys.resize(n),
                  order, scratch.plan.key_bits());
  simd.for_each(n, [&](std::int64_t i) {
    terms[i] = scratch.terms.data()[order[i]];
    if (!weights.empty()) terms[i].scale *= weights[order[i]];
  });

  const KeyedTerms sorted{scratch.plan, scratch.sorted_keys.view(), terms.data(), args.grad_output,
                          update};
  for_each_chunk(stream, n,
                 [&](std::int64_t first, std::int64_t last) { update_rows(sorted, first, last); });
}

}  // namespace embsim::simd
