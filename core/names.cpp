#include "core/names.h"

#include <algorithm>

#include "core/text.h"
#include "embsim/error.h"

namespace embsim {

std::size_t choose(std::string_view name, std::span<const std::string_view> choices,
                   const std::string& place) {
  const auto found = std::find(choices.begin(), choices.end(), name);
  if (found == choices.end()) {
    throw Error(place, in_quotes(name) + " is not known", "choose from " + joined(choices));
  }
  return found - choices.begin();
}

void require_known_key(std::string_view key, std::initializer_list<std::string_view> allowed,
                       const std::string& place) {
  if (std::find(allowed.begin(), allowed.end(), key) != allowed.end()) return;
  throw Error(place, "has the unknown key " + in_quotes(key), "its keys are " + joined(allowed));
}

}  // namespace embsim
