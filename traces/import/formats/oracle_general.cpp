#include "traces/oracle_general.h"

#include <cstring>
#include <limits>

#include "core/text.h"
#include "traces/import/converter.h"

namespace embsim {
namespace {

using enum Field::Role;

constexpr std::size_t kBlockRequests = 1 << 14;

OracleRequest request_at(std::string_view bytes, std::size_t number) {
  OracleRequest request{};
  std::memcpy(&request, &bytes[number * sizeof request], sizeof request);
  return request;
}

Records to_records(std::string_view bytes, const std::vector<Field>& fields) {
  Records records(1);
  records.rows = static_cast<std::int64_t>(bytes.size() / sizeof(OracleRequest));
  for (const Field& field : fields) {
    for (std::int64_t r = 0; r < records.rows; ++r) {
      const OracleRequest request = request_at(bytes, r);
      if (field.role == timestamp) records.timestamps.push_back(request.time);
      if (field.role == sort_key) records.sort_moments.push_back({request.time});
      if (field.role != ids) continue;
      records.features[0].ids.push_back(RawId{request.id});
      records.features[0].starts.push_back(r + 1);
    }
  }
  return records;
}

}  // namespace

bool looks_like_oracle_general(std::string_view start) {
  const auto count = static_cast<std::int64_t>(start.size() / sizeof(OracleRequest));
  for (std::int64_t r = 0; r < count; ++r) {
    const std::int64_t next = request_at(start, r).next;
    const bool never =
        next == OracleRequest::kNever || next == std::numeric_limits<std::int64_t>::max();
    if (!never && (next <= r || next >> 48 != 0)) return false;
  }
  return count > 0;
}

Source open_oracle_general(const Input& input) {
  const Layout layout{"oracleGeneral",
                      "libCacheSim's oracleGeneral, without its sizes",
                      {"id", "time"},
                      {{ids, "id"}, {timestamp, "time"}}};
  return {
      input.name, layout, [=](const std::vector<Field>& fields) {
        for (const Field& field : fields) {
          const bool is_time = layout.require(field.column, input.name) == 1;
          if (is_time ? field.role == timestamp || field.role == sort_key
                      : field.role == ids && &field == fields.data())
            continue;
          throw Error(input.name,
                      fmt::format("its column {} cannot be read for that", in_quotes(field.column)),
                      "it has ids in id, and times in time");
        }
        const std::shared_ptr<ByteSource> bytes = open_bytes(input);
        return [=, first = std::int64_t{0}]() mutable -> Block {
          std::string block = bytes->take(kBlockRequests * sizeof(OracleRequest));
          if (block.empty()) return {};
          const std::int64_t start =
              std::exchange(first, first + block.size() / sizeof(OracleRequest));
          if (block.size() % sizeof(OracleRequest) != 0) {
            throw Error(input.name, fmt::format("ends within request {}", with_commas(first + 1)),
                        "each has 24 bytes: check that the file is whole, and is oracleGeneral");
          }
          return {[fields, start, requests = std::move(block)](Converter& converter) {
                    converter.adopt(to_records(requests, fields), start);
                  },
                  bytes->share_read()};
        };
      }};
}

}  // namespace embsim
