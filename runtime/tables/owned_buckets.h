#pragma once

#include "core/base/text.h"
#include "core/portable/buckets.h"
#include "core/staging.h"
#include "embsim/error.h"
#include "embsim/sharding.h"

namespace embsim {

/// The run of a table's buckets that one part has.
struct OwnedBuckets {
  OwnedBuckets(const Buckets& of_table, const Part& owner)
      : all(of_table),
        part(owner),
        first(static_cast<int>(EvenSplit{all.count, part.count}.first(part.index))),
        end(static_cast<int>(EvenSplit{all.count, part.count}.first(part.index + 1))) {}

  int size() const { return end - first; }

  /// Throws if an id lies in another part's bucket. The ids are in the host's memory or the
  /// backend's.
  void require_own(Stream& stream, ConstRawIdView ids) const {
    if (size() == all.count) return;
    for (const RawId id : to_host(stream, ids)) require_own(id);
  }

  /// Throws if the id lies in another part's bucket.
  void require_own(RawId id) const {
    if (all.of(id) >= first && all.of(id) < end) return;
    throw Error(fmt::format("id {}", id),
                fmt::format("lies in bucket {}, which part {} of {} does not have", all.of(id),
                            part.index, part.count),
                "route ids with block_bucketize and keep_orig_idx, a block to a bucket");
  }

  Buckets all;
  Part part;
  int first;
  int end;
};

}  // namespace embsim
