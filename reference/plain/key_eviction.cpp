#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {
namespace {

bool has_lapsed(const Lapse& lapse, Usage& usage) {
  if (lapse.count_decay != 1)
    usage.count = static_cast<std::int64_t>(static_cast<double>(usage.count) * lapse.count_decay);
  return usage.last_seen <= lapse.seen_by && usage.count <= lapse.most_count;
}

double norm_of(const TrainedTable& rows, std::int64_t slot) {
  double squares = 0;
  for (const double weight : read_row(elements_from(rows.weights, slot * rows.dim), rows.dim))
    squares += weight * weight;
  return std::sqrt(squares);
}

}  // namespace

void select_evicted(Stream& /*stream*/, const EvictionChoice& choice) {
  const EvictionRound& round = choice.round;
  std::fill_n(choice.goes, choice.tags.size(), 0);
  std::vector<Slot> held;
  for (Slot slot = 0; slot < choice.tags.size(); ++slot) {
    if (choice.tags[slot].valid != 0) held.push_back(slot);
  }
  if (round.kind == EvictionRound::oldest) {
    std::ranges::sort(held, {}, [&](Slot slot) {
      return std::tuple(choice.usage[slot].last_seen, choice.tags[slot].table,
                        choice.tags[slot].key);
    });
    for (std::int64_t i = 0; i < round.excess; ++i) choice.goes[held[i]] = 1;
    return;
  }
  for (const Slot slot : held) {
    choice.goes[slot] = round.kind == EvictionRound::small
                            ? norm_of(choice.rows, slot) < round.min_norm
                            : has_lapsed(round.lapse, choice.usage[slot]);
  }
}

void count_rows(Stream& /*stream*/, const RowCounting& counting) {
  for (Slot slot = 0; slot < counting.tags.size(); ++slot) {
    if (counting.tags[slot].valid != 0 && counting.usage[slot].count <= counting.most_count)
      ++counting.found[0];
  }
}

}  // namespace embsim::plain
