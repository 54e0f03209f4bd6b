#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/view.h"

namespace embsim {

/// A 64-bit digest of a sequence of numbers, by their bits. The digest tells runs apart, but is no
/// defence against forgery.
class ShortDigest {
 public:
  void add_word(std::uint64_t word) {
    state_ = (std::rotl(state_, 29) ^ word) * 0x9e3779b97f4a7c15ULL;
  }
  void add(View<const float> values) {
    for (const float value : values) add_word(std::bit_cast<std::uint32_t>(value));
  }
  void add(std::string_view text) {
    for (const char c : text) add_word(static_cast<unsigned char>(c));
  }
  std::string text() const { return fmt::format("{:016x}", fmix64(state_)); }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace embsim
