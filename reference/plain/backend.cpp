#include "reference/host_backend.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

// Each of these is in the file of its operator.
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

namespace {

class PlainBackend final : public HostBackend {
 public:
  std::string_view name() const override { return "plain"; }

  std::unique_ptr<Stream> make_stream(const StreamOptions& options) const override {
    return std::make_unique<HostStream>(*this, options);
  }

  const OperatorTable& operators() const override {
    static constexpr OperatorTable kTable{
        .tbe_forward = plain::tbe_forward,
        .tbe_backward = plain::tbe_backward,
        .bounds_check_indices = plain::bounds_check_indices,
        .linearize_cache_indices = plain::linearize_cache_indices,
        .linearize_cache_indices_from_row_idx = plain::linearize_cache_indices_from_row_idx,
        .get_unique_indices = plain::get_unique_indices,
        .make_lru_directory = plain::make_cache_directory,
        .make_lfu_directory = plain::make_cache_directory,
        .make_direct_directory = plain::make_cache_directory,
        .move_rows = plain::move_rows,
        .quantize_rows = plain::quantize_rows,
        .pruned_lookup = plain::pruned_lookup,
        .block_bucketize = plain::block_bucketize,
        .make_key_index = plain::make_key_index,
        .update_usage = plain::update_usage,
        .init_rows = plain::init_rows,
        .move_records = plain::move_records,
        .kv_cache_populate = plain::kv_cache_populate,
        .mch_find = plain::mch_find,
        .mch_update = plain::mch_update,
        .hash_find = plain::hash_find,
        .hash_insert = plain::hash_insert,
        .edit_bags = plain::edit_bags,
        .deduplicate_bags = plain::deduplicate_bags,
        .expand_pooled = plain::expand_pooled,
        .expand_pooled_backward = plain::expand_pooled_backward};
    return kTable;
  }
};

}  // namespace

const Backend& backend() {
  static const PlainBackend instance;
  return instance;
}

}  // namespace embsim::plain
