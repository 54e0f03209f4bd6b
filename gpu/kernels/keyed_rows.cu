#include "core/portable/keyed_rows.h"

#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// The rows of key-value tables. A warp initialises a row, and a thread counts a distinct key's
// lookups, as core/portable/ has it. Records may lie in pinned memory, across the link, so one
// thread moves each 16 bytes of them: every access there is 16 bytes wide, and a warp's are
// contiguous. Only the pool's side is narrower, for an array whose rows are not aligned.

namespace embsim::EMBSIM_GPU {
namespace {

static_assert(kRecordAlignment == sizeof(uint4));

/// The bytes of a pool that one word of a record stands for.
struct PoolWord {
  __device__ uint4 load() const {
    if (row_bytes % sizeof(uint4) == 0) return *reinterpret_cast<const uint4*>(data);
    return {load_quarter(0), load_quarter(4), load_quarter(8), load_quarter(12)};
  }

  __device__ void store(uint4 word) const {
    if (row_bytes % sizeof(uint4) == 0) {
      *reinterpret_cast<uint4*>(data) = word;
      return;
    }
    store_quarter(0, word.x);
    store_quarter(4, word.y);
    store_quarter(8, word.z);
    store_quarter(12, word.w);
  }

  __device__ unsigned load_quarter(int at) const {
    if (at >= bytes_left) return 0;
    if (row_bytes % 4 == 0) return *reinterpret_cast<const unsigned*>(data + at);
    const auto* halves = reinterpret_cast<const std::uint16_t*>(data + at);
    return halves[0] | (at + 2 < bytes_left ? unsigned{halves[1]} << 16 : 0);
  }

  __device__ void store_quarter(int at, unsigned value) const {
    if (at >= bytes_left) return;
    if (row_bytes % 4 == 0) {
      *reinterpret_cast<unsigned*>(data + at) = value;
      return;
    }
    auto* halves = reinterpret_cast<std::uint16_t*>(data + at);
    halves[0] = static_cast<std::uint16_t>(value);
    if (at + 2 < bytes_left) halves[1] = static_cast<std::uint16_t>(value >> 16);
  }

  std::byte* data;
  int row_bytes;   ///< The bytes of a slot in this array, which decide the alignment.
  int bytes_left;  ///< The slot's bytes from `data` on. The rest of the word is padding.
};

/// Finds the word that is `at` bytes into a slot's record.
__device__ PoolWord pool_word(const RecordMoves& moves, std::int64_t slot, int at) {
  constexpr int kArrays = std::tuple_size_v<decltype(RecordMoves::arrays)>;
  RecordMoves::Array array = moves.arrays[0];
#pragma unroll
  for (int next = 1; next < kArrays; ++next) {
    if (at < padded_part(array.bytes)) continue;
    at -= padded_part(array.bytes);
    array = moves.arrays[next];
  }
  return {array.data + slot * array.bytes + at, array.bytes, array.bytes - at};
}

template <RecordMoves::Direction kDirection>
EMBSIM_KERNEL move_records_by_word(const RecordMoves moves, int record_words) {
  const std::int64_t i = thread_in_grid();
  if (i * kRecordAlignment >= moves.records.size()) return;
  uint4* in_record = reinterpret_cast<uint4*>(moves.records.data()) + i;
  const std::int64_t record = i / record_words;
  const int at = static_cast<int>(i - record * record_words) * kRecordAlignment;
  const Slot slot = moves.slot_of(record);
  if constexpr (kDirection == RecordMoves::scatter) {
    if (slot != kNoSlot) pool_word(moves, slot, at).store(uint4{*in_record});
  } else if (slot != kNoSlot && moves.tags()[slot].valid != 0) {
    *in_record = pool_word(moves, slot, at).load();
  } else if (at == 0) {
    *in_record = uint4{};
  }
}

}  // namespace

void init_rows(Stream& stream, const RowInits& inits) {
  portable::init_rows<GpuStream>(stream, inits);
}

void count_rows(Stream& stream, const RowCounting& counting) {
  portable::count_rows<GpuStream>(stream, counting);
}

void use_cached_rows(Stream& stream, const CachedRowUse& use) {
  portable::use_cached_rows<GpuStream>(stream, use);
}

void drop_cached_rows(Stream& stream, const CachedRowDrops& drops) {
  portable::drop_cached_rows<GpuStream>(stream, drops);
}

void move_records(Stream& stream, const RecordMoves& moves) {
  static_cast<GpuStream&>(stream).launch_threads(
      "move_records_by_word",
      moves.direction == RecordMoves::gather ? move_records_by_word<RecordMoves::gather>
                                             : move_records_by_word<RecordMoves::scatter>,
      moves.records.size() / kRecordAlignment, moves, moves.record_bytes() / kRecordAlignment);
}

}  // namespace embsim::EMBSIM_GPU
