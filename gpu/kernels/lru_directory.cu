#include "gpu/kernels/associative_directory.h"
#include "gpu/kernels/operators.h"

// The LRU policy, for the kernels of associative_directory.h: a thread probes for a distinct id and
// stamps its line, and a warp serves a set. The set's k-th smallest miss takes its k-th oldest
// line, unless that line is locked or was just used.

namespace embsim::EMBSIM_GPU {
namespace {

struct Lru {
  struct Candidate {
    __device__ bool operator<(const Candidate& other) const { return id < other.id; }

    LinearId id;
  };

  __device__ void use(const Lookup& /*lookup*/, CacheLine line) const {
    if (line != kNotCached) stamps[line] = time.now();
  }
  __device__ static Candidate candidate(LinearId id) { return {id}; }
  __device__ std::int64_t cost(const Lines& /*lines*/, CacheLine line) const {
    return stamps[line];
  }
  __device__ bool claim(CacheLine line, std::int64_t stamp, const Candidate& /*miss*/) const {
    if (stamp > time.released()) return false;
    stamps[line] = time.now();
    return true;
  }

  std::int64_t* stamps;
  PassTime time;
};

class LruDirectory final : public AssociativeDirectory {
 public:
  LruDirectory(Stream& stream, const CacheConfig& config)
      : AssociativeDirectory(stream, config), stamps_(stream.backend(), config.sets * kCacheWays) {
    stream.fill(stamps_.view(), 0);
  }

 private:
  void populate(GpuStream& stream, const Step& step) override {
    populate_by(stream, step, Lru{stamps_.data(), step.time});
  }

  Buffer<std::int64_t> stamps_;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<LruDirectory>(stream, config);
}

}  // namespace embsim::EMBSIM_GPU
