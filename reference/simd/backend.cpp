#include "core/portable/operators.h"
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
    static constexpr OperatorTable kTable = portable::with_portable_operators<SimdStream>(
        {.tbe_forward = simd::tbe_forward,
         .tbe_backward = simd::tbe_backward,
         .linearize_cache_indices = simd::linearize_cache_indices,
         .make_lru_directory = simd::make_lru_directory,
         .make_lfu_directory = simd::make_lfu_directory,
         .make_direct_directory = simd::make_direct_directory,
         .make_key_index = simd::make_key_index,
         .update_usage = simd::update_usage});
    return kTable;
  }
};

}  // namespace

const Backend& backend() {
  static const SimdBackend instance;
  return instance;
}

}  // namespace embsim::simd
