#pragma once

#include <bit>
#include <cstdint>

namespace embsim {

/// One request in libCacheSim's `oracleGeneral` format, which is nothing but these end to end.
struct [[gnu::packed]] OracleRequest {
  static constexpr std::int64_t kNever = -1;

  std::uint32_t time;
  std::int64_t id;
  std::uint32_t size;
  std::int64_t next;  ///< The number of the id's next request, from 1.
};

static_assert(sizeof(OracleRequest) == 24 && std::endian::native == std::endian::little);

}  // namespace embsim
