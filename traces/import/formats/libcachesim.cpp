#include <cstring>

#include "core/base/text.h"
#include "traces/import/converter.h"
#include "traces/oracle_general.h"

// oracleGeneral is requests end to end. An lcs file has a header before them, and in version 2 they
// are four bytes longer. In both, a request starts with its time and its id.

namespace embsim {
namespace {

constexpr std::string_view kLcsMark = "\xf0\xde\xbc\x9a\x78\x56\x34\x12";
constexpr std::size_t kLcsHeaderBytes = 8192;

OracleRequest request_at(std::string_view bytes, std::size_t start) {
  OracleRequest request{};
  std::memcpy(&request, &bytes[start], sizeof request);
  return request;
}

/// Whether the bytes can be requests. With `later`, a request's next one must not come before it.
bool are_requests(std::string_view start, bool later) {
  for (std::size_t r = 0; r < start.size() / sizeof(OracleRequest); ++r) {
    const std::int64_t next = request_at(start, r * sizeof(OracleRequest)).next;
    const bool never =
        next == OracleRequest::kNever || next == std::numeric_limits<std::int64_t>::max();
    if (!never &&
        (next < (later ? static_cast<std::int64_t>(r) + 1 : -2) || next >= std::int64_t{1} << 48))
      return false;
  }
  return start.size() >= sizeof(OracleRequest);
}

}  // namespace

bool looks_like_libcachesim(std::string_view start) {
  return start.starts_with(kLcsMark) || are_requests(start, /*later=*/true);
}

Source open_libcachesim(const Input& input, const Request& /*request*/) {
  const std::string start = open_bytes(input).take(kLcsHeaderBytes);
  const int lcs_version = start.starts_with(kLcsMark) && start.size() == kLcsHeaderBytes
                              ? static_cast<unsigned char>(start[8])
                              : 0;
  if (lcs_version > 2 || (lcs_version == 0 && !are_requests(start, /*later=*/false)))
    throw Error(input.name, "is not oracleGeneral, nor version 1 or 2 of lcs",
                "convert it with libCacheSim's traceConv");
  const std::size_t size = sizeof(OracleRequest) + (lcs_version == 2 ? 4 : 0);
  const Layout layout{"oracleGeneral",
                      "libCacheSim's requests, without their sizes",
                      {"id", "time"},
                      {{KeptColumn::Role::ids, "id"}, {KeptColumn::Role::timestamp, "time"}}};
  const auto open = [=](const std::vector<KeptColumn>& fields) {
    const ByteSource bytes = open_bytes(input);
    bytes.take(lcs_version > 0 ? kLcsHeaderBytes : 0);
    return [=, positions = layout.require(fields, input.name), done = std::int64_t{0}]() mutable {
      const std::string block = bytes.take(size << 14);
      const std::int64_t first = std::exchange(done, done + block.size() / size);
      if (block.size() % size != 0)
        throw Error(input.name, "ends within request " + with_commas(done + 1),
                    "check that the file is whole");
      std::vector<TypedColumn> columns;
      for (const std::size_t c : positions) {
        std::vector<std::int64_t> values(done - first);
        for (std::size_t r = 0; r < values.size(); ++r)
          values[r] = c == 0 ? request_at(block, r * size).id : +request_at(block, r * size).time;
        columns.push_back({even_starts(done - first, 1), std::move(values)});
      }
      return block.empty() ? Block() : typed_block(std::move(columns), first, bytes.share_read());
    };
  };
  return {input.name, layout, open};
}

}  // namespace embsim
