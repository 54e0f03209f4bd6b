#include "core/names.h"

#include <algorithm>
#include <vector>

#include <absl/strings/match.h>
#include "core/base/text.h"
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

Sharding parse_sharding(std::string_view name, const std::string& place) {
  for (const auto& names : {kNames<Sharding>, kTorchRecShardings}) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (absl::EqualsIgnoreCase(std::string(name), std::string(names[i])))
        return static_cast<Sharding>(i);
    }
  }
  return parse_name<Sharding>(name, place);
}

std::string_view type_name(const TableSpec& table) {
  return table.quantization == Quantization::none ? name_of(table.dtype)
                                                  : name_of(table.quantization);
}

void parse_type(std::string_view name, const std::string& place, TableSpec& table) {
  constexpr std::size_t kFloats = 3;
  const std::size_t at = choose(name, kTableTypes, place);
  table.dtype = at < kFloats ? static_cast<DType>(at) : DType::fp32;
  table.quantization = static_cast<Quantization>(at < kFloats ? 0 : 1 + at - kFloats);
}

}  // namespace embsim
