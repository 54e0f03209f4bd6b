#include <memory>

#include "check/timing/arena.h"
#include "check/timing/workload_groups.h"
#include "embsim/postproc.h"

namespace embsim {
namespace {

/// Settings for any of the postprocs.
struct Settings {
  std::vector<int> reversed;
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> lengths;
  View<const float> position_weights;
};

using Postproc = void (*)(Stream&, const JaggedView&, const Settings&, BackendBatch&);

TimedOperator timed(const char* name, Postproc postproc) {
  return {name, "", [postproc](Stream& stream, const WorkloadData& data) {
            constexpr std::int64_t kLength = 10;
            const auto arena = std::make_shared<Arena>(stream, data);
            const auto out = std::make_shared<BackendBatch>(stream.backend());
            Settings settings;
            for (const int table : data.feature_table_map) {
              settings.reversed.insert(settings.reversed.begin(),
                                       static_cast<int>(settings.rows.size()));
              settings.rows.push_back(data.tables[table].rows);
              settings.lengths.push_back(kLength);
            }
            settings.position_weights = arena->array<float>(std::ssize(settings.rows) * kLength);
            return Workload{
                [=, &stream] { postproc(stream, arena->next().jagged, settings, *out); },
                data.lookups(), data.batch_bytes()};
          }};
}

/// Under VBE, all bags count as one feature's.
JaggedView with_fixed_shape(const JaggedView& batch) {
  return batch.shape.is_variable()
             ? JaggedView{BatchShape::fixed(1, batch.shape.bags()), batch.indices, batch.offsets,
                          batch.per_sample_weights}
             : batch;
}

/// Of the first batch, forward and backward.
Workload expand(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  const auto distinct = std::make_shared<BackendBatch>(stream.backend());
  deduplicate_bags(stream, with_fixed_shape(arena->next().jagged), *distinct);
  const int dim = data.tables.front().dim;
  const View pooled = arena->array<float>(distinct->shape.bags() * dim);
  const View whole = arena->array<float>(distinct->inverse_indices.size() * dim);
  return {[arena, distinct, pooled, whole, &stream,
           dims = std::vector(distinct->shape.features(), dim)] {
            const Expansion expansion{distinct->shape, distinct->inverse_indices.view(), dims};
            expand_pooled(stream, expansion, pooled, whole);
            expand_pooled_backward(stream, expansion, whole, pooled);
          },
          data.lookups(), 8 * static_cast<double>(pooled.size() + whole.size())};
}

}  // namespace

std::vector<TimedOperator> timed_postprocs() {
  using Batch = const JaggedView&;
  using With = const Settings&;
  using Out = BackendBatch&;
  return {
      timed("permute_features", [](Stream& s, Batch in, With with,
                                   Out out) { permute_features(s, in, with.reversed, out); }),
      timed("truncate_bags", [](Stream& s, Batch in, With with,
                                Out out) { truncate_bags(s, in, with.lengths, Keep::last, out); }),
      timed("hash_ids",
            [](Stream& s, Batch in, With with, Out out) { hash_ids(s, in, with.rows, out); }),
      timed("clamp_ids",
            [](Stream& s, Batch in, With with, Out out) { clamp_ids(s, in, with.rows, out); }),
      timed("append_negatives", [](Stream& s, Batch in, With with,
                                   Out out) { append_negatives(s, in, with.rows, {}, out); }),
      timed("weigh_positions", [](Stream& s, Batch in, With with,
                                  Out out) { weigh_positions(s, in, with.position_weights, out); }),
      timed("deduplicate_bags", [](Stream& s, Batch in, With /*with*/,
                                   Out out) { deduplicate_bags(s, with_fixed_shape(in), out); }),
      {"expand_pooled", "", expand}};
}

}  // namespace embsim
