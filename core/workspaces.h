#pragma once

#include <map>
#include <memory>
#include <typeindex>

#include "embsim/backend.h"

namespace embsim {

/// A stream that keeps its operators' scratch between calls, so that they run without allocating.
class WorkspaceStream : public Stream {
 public:
  using Stream::Stream;

  /// Returns the stream's one object of this type, which is built from the backend on first use.
  /// Operators that ask for the same type share the object, so its contents last only until the
  /// next operator runs.
  template <class Workspace>
  Workspace& workspace() {
    std::shared_ptr<void>& slot = slots_[typeid(Workspace)];
    if (!slot) slot = std::make_shared<Workspace>(Workspace{backend()});
    return *static_cast<Workspace*>(slot.get());
  }

 private:
  std::map<std::type_index, std::shared_ptr<void>> slots_;
};

}  // namespace embsim
