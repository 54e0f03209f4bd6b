#include "sim/replay/job_memory.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/error.h"

namespace embsim {
namespace {

/// Keeps the ids whose hash ends in `zeros_` zero bits, and asks for one more whenever it is full.
class IdSample {
 public:
  void add(RawId id) {
    const std::uint64_t hash = fmix64(id);
    if (is_left_out(hash)) return;
    hashes_.insert(hash);
    while (hashes_.size() > kMost) {
      ++zeros_;
      absl::erase_if(hashes_, [&](std::uint64_t kept) { return is_left_out(kept); });
    }
  }

  double distinct() const { return std::ldexp(static_cast<double>(hashes_.size()), zeros_); }

 private:
  static constexpr std::size_t kMost = 4096;

  bool is_left_out(std::uint64_t hash) const {
    return (hash & ((std::uint64_t{1} << zeros_) - 1)) != 0;
  }

  absl::flat_hash_set<std::uint64_t> hashes_;
  int zeros_ = 0;
};

}  // namespace

std::vector<double> estimate_distinct_ids(TraceReader& trace, bool raw) {
  const TraceSchema& schema = trace.schema();
  std::vector<IdSample> samples(schema.tables.size());
  TraceBatch batch;
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    if (raw) {
      trace.read_raw(b, batch);
    } else {
      trace.read(b, batch);
    }
    for (int f = 0; f < std::ssize(schema.features); ++f) {
      for (const RawId id : batch.sparse.indices_of(f)) samples[schema.features[f].table].add(id);
    }
  }
  std::vector<double> ids;
  for (const IdSample& sample : samples) ids.push_back(sample.distinct());
  return ids;
}

void require_memory(double bytes, std::string_view hint) {
  const auto limit = static_cast<double>(memory_limit());
  if (bytes <= limit) return;
  throw Error("memory",
              fmt::format("this job needs about {}, but the process may have {}", in_bytes(bytes),
                          in_bytes(limit)),
              std::string(hint));
}

void require_memory(TraceReader& trace, const MemoryNeed& need, std::string_view hint) {
  std::vector<double> most;
  for (const TableSpec& table : trace.schema().tables)
    most.push_back(static_cast<double>(std::min(table.rows, trace.lookups())));
  if (need(most) > static_cast<double>(memory_limit()))
    require_memory(need(estimate_distinct_ids(trace, /*raw=*/false)), hint);
}

}  // namespace embsim
