#include "embsim/graph.h"

#include "core/async_stream.h"
#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {

Graph::Graph(Stream& stream, const std::function<void()>& work) {
  AsyncStream* async = AsyncStream::of(stream);
  if (async == nullptr) {
    throw Error("graph",
                fmt::format("the {} backend runs its work at once, so there is none to capture",
                            stream.backend().name()),
                "choose the cuda or the emulated backend");
  }
  replay_ = async->capture(work);
}

}  // namespace embsim
