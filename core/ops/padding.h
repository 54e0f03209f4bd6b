#pragma once

#include "core/async_stream.h"
#include "embsim/batch.h"
#include "embsim/error.h"

namespace embsim {

/// Throws if a padded batch is used during a capture. The host knows its length from one postproc
/// only, and a replay would keep that length for every later batch.
inline void refuse_captured_padding(Stream& stream, const JaggedView& batch) {
  if (!batch.is_padded() || capture_id_of(stream) == 0) return;
  throw Error("batch", "is padded, so it cannot be captured in a graph",
              "give the graph a batch whose last offset is its number of ids");
}

}  // namespace embsim
