#include "gpu/kernels/associative_directory.h"
#include "gpu/kernels/operators.h"

// The LFU policy, for the kernels of associative_directory.h: a warp adds its lookups of an id to
// that id's count with one atomic, and later a warp serves a set. The set's k-th most frequent miss
// takes its k-th rarest line, unless that line is more frequent.

namespace embsim::EMBSIM_GPU {
namespace {

struct Lfu {
  struct Candidate {
    __device__ bool operator<(const Candidate& other) const {
      return count != other.count ? count > other.count : id < other.id;
    }

    LinearId id;
    std::int64_t count;
  };

  __device__ void use(const Lookup& lookup, CacheLine /*line*/) const {
    if (lookup.uses == 0) return;
    atomicAdd(reinterpret_cast<unsigned long long*>(counts + lookup.id),
              static_cast<unsigned long long>(lookup.uses));
  }
  __device__ Candidate candidate(LinearId id) const { return {id, id == kNoMiss ? 0 : counts[id]}; }
  /// An empty line counts 0, which is below any id.
  __device__ std::int64_t cost(const Lines& lines, CacheLine line) const {
    const LinearId occupant = lines.tags[line];
    return occupant < 0 ? 0 : counts[occupant];
  }
  __device__ static bool claim(CacheLine /*line*/, std::int64_t count, const Candidate& miss) {
    return count <= miss.count;
  }

  std::int64_t* counts;
};

class LfuDirectory final : public AssociativeDirectory {
 public:
  LfuDirectory(Stream& stream, const CacheConfig& config)
      : AssociativeDirectory(stream, config), counts_(stream.backend(), config.sentinel) {
    stream.fill(counts_.view(), 0);
  }

 private:
  void populate(GpuStream& stream, const Step& step) override {
    populate_by(stream, step, Lfu{counts_.data()});
  }

  Buffer<std::int64_t> counts_;  ///< By id.
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lfu_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<LfuDirectory>(stream, config);
}

}  // namespace embsim::EMBSIM_GPU
