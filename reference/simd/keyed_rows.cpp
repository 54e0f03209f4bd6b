#include <cstring>

#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {

void move_records(Stream& stream, const RecordMoves& moves) {
  constexpr int kWeightOfRecord = 8;
  const int record_bytes = moves.record_bytes();
  const bool gathers = moves.direction == RecordMoves::gather;
  const auto move = [&](std::int64_t i) {
    const std::int64_t slot = moves.slot_of(i);
    std::byte* part = &moves.records[i * record_bytes];
    if (gathers) std::memset(part, 0, sizeof(TableKey));
    if (slot == kNoSlot || (gathers && moves.tags()[slot].valid == 0)) return;
    for (const auto [data, bytes] : moves.arrays) {
      if (bytes == 0) continue;
      if (gathers) {
        std::memset(part + padded_part(bytes) - kRecordAlignment, 0, kRecordAlignment);
        std::memcpy(part, data + slot * bytes, bytes);
      } else {
        std::memcpy(data + slot * bytes, part, bytes);
      }
      part += padded_part(bytes);
    }
  };
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every record has a tag.
  static_cast<SimdStream&>(stream).for_each(moves.records.size() / record_bytes, move,
                                            kWeightOfRecord);
}

}  // namespace embsim::simd
