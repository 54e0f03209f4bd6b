#include "core/names.h"

#include <algorithm>
#include <vector>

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

void require_known_key(std::string_view key, std::initializer_list<std::string_view> allowed,
                       const std::string& place) {
  if (std::find(allowed.begin(), allowed.end(), key) != allowed.end()) return;
  throw Error(place, "has the unknown key " + in_quotes(key), "its keys are " + joined(allowed));
}

std::string_view type_name(const TableSpec& table) {
  return table.quantization == Quantization::none ? name_of(table.dtype)
                                                  : name_of(table.quantization);
}

void parse_type(std::string_view name, const std::string& place, TableSpec& table) {
  constexpr std::size_t kFloats = 3;
  std::vector<std::string_view> names(kNames<DType>.begin(), kNames<DType>.begin() + kFloats);
  names.insert(names.end(), kNames<Quantization>.begin() + 1, kNames<Quantization>.end());
  const std::size_t at = choose(name, names, place);
  table.dtype = at < kFloats ? static_cast<DType>(at) : DType::fp32;
  table.quantization = static_cast<Quantization>(at < kFloats ? 0 : 1 + at - kFloats);
}

}  // namespace embsim
