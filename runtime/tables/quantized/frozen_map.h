#pragma once

#include <cstdint>
#include <memory>

#include "embsim/backend.h"
#include "runtime/tables/checkpoint/reader.h"

namespace embsim {

/// Finds raw ids among one part's saved rows, and never changes.
class FrozenMap {
 public:
  FrozenMap() = default;
  FrozenMap(const FrozenMap&) = delete;
  FrozenMap& operator=(const FrozenMap&) = delete;
  virtual ~FrozenMap() = default;

  /// Each id's row or `kPruned`, in the backend's memory as the ids are, and valid until the next
  /// call. There is at least one id.
  virtual ConstAnyView find(Stream& stream, View<const RawId> ids, std::int64_t& unseen) = 0;
};

/// In a dense or key-value table, an unseen id gets `fallback`, which may be `kPruned`.
std::unique_ptr<FrozenMap> make_frozen_map(Stream& stream, const checkpoint::TableReader& reader,
                                           const Part& part, Row fallback);

}  // namespace embsim
