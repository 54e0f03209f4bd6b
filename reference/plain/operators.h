#pragma once

#include "core/ops/operator_table.h"

// The oracle: loops that read like the formulas and accumulate in fp64. It is never tuned and
// shares no arithmetic with the other backends, so that they cannot share a mistake. The one
// exception is in rows.h.

namespace embsim::plain {

const Backend& backend();

void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output);
void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache);

void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args);

void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             View<LinearId> out, std::int64_t indices_base_offset);
void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView features, ConstAnyView rows, AnyView out);

void get_unique_indices(Stream& stream, View<const LinearId> ids, LinearId max_index,
                        const UniqueIndices& out);

std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream, const CacheConfig& config);
void move_rows(Stream& stream, const RowMoves& moves);

void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out);
void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   View<Row> out);
void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out);

std::unique_ptr<KeyIndex> make_key_index(Stream& stream);
void update_usage(Stream& stream, const UsageUpdate& notes);
void init_rows(Stream& stream, const RowInits& starts);
void move_records(Stream& stream, const RecordMoves& moves);
void kv_cache_populate(Stream& stream, const KeyPlacing& step);
void mch_find(Stream& stream, const MapLookup& lookup);
std::int64_t mch_update(Stream& stream, const MchUpdate& update);
void hash_find(Stream& stream, const MapLookup& lookup);
std::int64_t hash_insert(Stream& stream, const HashInsertion& insertion);

void edit_bags(Stream& stream, const BagEdits& edits, BackendBatch& out);
void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out);
void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output);
void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled);

}  // namespace embsim::plain
