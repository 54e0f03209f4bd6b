#pragma once

#include <map>
#include <memory>
#include <typeindex>
#include <utility>

namespace embsim {

/// A stream's scratch objects, one of each type, built on first use. Keeping them between calls
/// is what lets operators run without allocating.
class Workspaces {
 public:
  template <class Workspace, class... Args>
  Workspace& get(Args&&... args) {
    std::shared_ptr<void>& slot = slots_[typeid(Workspace)];
    if (!slot) slot = std::make_shared<Workspace>(std::forward<Args>(args)...);
    return *static_cast<Workspace*>(slot.get());
  }

 private:
  std::map<std::type_index, std::shared_ptr<void>> slots_;
};

}  // namespace embsim
