#include "reference/host_backend.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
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
