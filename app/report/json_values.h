#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "embsim/sharding.h"

// Programs rely on the keys that jobs write: add to them, but do not rename or remove one.

namespace embsim::report {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json json_of_bytes(const CollectiveBytes& bytes) {
  return {{"exchange_sizes", bytes.exchange_sizes},
          {"exchange_ids", bytes.exchange_ids},
          {"exchange_output", bytes.exchange_output},
          {"exchange_gradients", bytes.exchange_gradients},
          {"all_reduce", bytes.all_reduce}};
}

/// A path need not be UTF-8, but JSON must.
inline std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace embsim::report
