#include "core/portable/bounds_check.h"
#include "core/portable/linearize.h"
#include "core/portable/move_rows.h"
#include "core/portable/unique.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

class SimdBackend final : public HostBackend {
 public:
  std::string_view name() const override { return "simd"; }

  std::unique_ptr<Stream> make_stream(const StreamOptions& options) const override {
    return std::make_unique<SimdStream>(*this, options);
  }

  const OperatorTable& operators() const override {
    static constexpr OperatorTable kTable{
        .tbe_forward = simd::tbe_forward,
        .tbe_backward = simd::tbe_backward,
        .bounds_check_indices = portable::bounds_check_indices<SimdStream>,
        .linearize_cache_indices = simd::linearize_cache_indices,
        .linearize_cache_indices_from_row_idx =
            portable::linearize_cache_indices_from_row_idx<SimdStream>,
        .get_unique_indices = portable::get_unique_indices<SimdStream>,
        .make_lru_directory = simd::make_lru_directory,
        .make_lfu_directory = simd::make_lfu_directory,
        .make_direct_directory = simd::make_direct_directory,
        .move_rows = portable::move_rows<SimdStream>};
    return kTable;
  }
};

}  // namespace

const Backend& backend() {
  static const SimdBackend instance;
  return instance;
}

}  // namespace embsim::simd
