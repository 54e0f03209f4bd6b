#include <algorithm>
#include <cstring>

#include "gpu/ptx/instructions/memory.h"
#include "gpu/ptx/instructions/request.h"

// `cp.async`, which copies from global to shared memory in the background, and the groups and the
// `mbarrier`s by which threads wait for it.
//
// The interpreter moves a copy's bytes at once, but the race detector marks the write as in flight,
// and then nothing is ordered after it. The wait lands the copy: from then on it is an ordinary
// store of the thread that issued it. So a read before the wait is a fault under every schedule,
// and so is another thread's read with no barrier after the wait.

namespace embsim::ptx {
namespace {

/// Reads the source of a copy of `mode` bytes. The second input says how many of them to read, and
/// the rest are zeros. The outputs get two words of data, and a bit for each byte that is defined.
void read_source(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int bytes = instruction.mode;
  const Register& sizes = warp.input(instruction, 1);
  warp.require_defined(instruction, sizes, lanes, "takes a size from");
  const auto lanes_with = [&](const auto& holds) {
    LaneMask some = 0;
    for_each_lane(lanes, [&](int lane) {
      some |= holds(from_word<std::uint32_t>(sizes.lanes[lane])) ? bit_of(lane) : 0;
    });
    return some;
  };
  if (const LaneMask wrong = lanes_with([&](std::int64_t size) { return size > bytes; })) {
    warp.fail(instruction, first_lane(wrong), "reads more bytes than its asynchronous copy writes",
              "the size of the source must not be negative, or exceed that of the copy");
  }

  std::array<std::array<Word, 2>, kLanes> data{};
  std::array<Word, kLanes> unwritten{};
  bool is_counted = false;
  const auto read = [&](LaneMask some, int first, int count) {
    if (some == 0) return;
    Register addresses = warp.input(instruction, 0);
    for (Word& address : addresses.lanes) address += first;
    Request request(warp, instruction, some, count, addresses);
    request.order();
    for_each_lane(some, [&](int lane) {
      const Request::Target source = request.target(lane);
      const Word written = source.storage->written(source.offset, count);
      if (written == 0 && first == 0) request.fail_unwritten(lane);
      unwritten[lane] |= (written ^ ((Word{1} << count) - 1)) << first;
      std::memcpy(reinterpret_cast<std::byte*>(data[lane].data()) + first, source.data(), count);
    });
    if (std::exchange(is_counted, true)) return;
    request.count(warp.launch.counts.loads);
    request.add_trip();
    request.note_round();
  };
  const LaneMask whole = lanes_with([&](std::int64_t size) { return size == bytes; });
  const LaneMask partial = lanes_with([](std::int64_t size) { return size > 0; }) & ~whole;
  read(whole, 0, bytes);
  for (int byte = 0; byte < bytes && partial != 0; ++byte) {
    read(partial & lanes_with([&](std::int64_t size) { return size > byte; }), byte, 1);
  }
  for_each_lane(lanes, [&](int lane) {
    warp.output(instruction, 0).lanes[lane] = data[lane][0];
    warp.output(instruction, 1).lanes[lane] = data[lane][1];
    warp.output(instruction, 2).lanes[lane] = unwritten[lane] ^ ((Word{1} << bytes) - 1);
  });
}

/// Writes what `read_source` gave, and leaves the write in flight.
void write_target(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int bytes = instruction.mode;
  const Register &low = warp.input(instruction, 1), &high = warp.input(instruction, 2);
  Request request(warp, instruction, lanes, bytes);
  LaneMask changed = 0;
  for_each_lane(lanes, [&](int lane) {
    const Request::Target target = request.target(lane);
    const std::array data{low.lanes[lane], high.lanes[lane]};
    changed |= std::memcmp(target.data(), data.data(), bytes) != 0 ? bit_of(lane) : 0;
    std::memcpy(target.data(), data.data(), bytes);
    target.storage->set_written(target.offset, bytes, warp.input(instruction, 3).lanes[lane]);
    warp.copies.push_back({target.storage, target.offset, bytes, lane, instruction.site,
                           warp.committed[lane], low.trips, warp.launch.machine.now});
  });
  request.order(~changed);
  request.note_round(changed != 0);
}

/// Lands the copies of a warp that `is_awaited` chooses, and returns the most trips among them.
/// They become stores of the time `when`, or of the time of their issue if that is 0.
template <class IsAwaited>
int land(Warp& warp, Time when, const IsAwaited& is_awaited) {
  int trips = 0;
  for (const AsyncCopy& copy : warp.copies) {
    if (!is_awaited(copy)) continue;
    const Access store(std::max(when, copy.issued), warp.launch.stream, copy.site, true, false,
                       warp.block.index);
    copy.target->shadow.note(copy.offset, copy.bytes, store.by(warp.thread_of(copy.lane)),
                             [](Access /*earlier*/) { return true; });
    trips = std::max(trips, copy.trips);
  }
  std::erase_if(warp.copies, is_awaited);
  return trips;
}

/// Makes a warp's later loads come after so many trips.
void wait_for_trips(Warp& warp, int trips) {
  warp.work.trips = std::max(warp.work.trips, trips);
  warp.work.blocking_trips = std::max(warp.work.blocking_trips, trips);
}

void commit_group(Warp& warp, const Instruction& /*instruction*/, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) { ++warp.committed[lane]; });
}

/// Waits for all but the latest `mode` groups of each lane.
void wait_for_groups(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const auto is_awaited = [&](const AsyncCopy& copy) {
    return has_lane(lanes, copy.lane) && copy.group < warp.committed[copy.lane] - instruction.mode;
  };
  wait_for_trips(warp, land(warp, ++warp.launch.machine.now, is_awaited));
}

void initialise(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  Request request(warp, instruction, lanes, sizeof(Word));
  request.order();
  for_each_lane(lanes, [&](int lane) {
    const int count = from_word<int>(warp.input(instruction, 1).lanes[lane]);
    warp.block.split_barriers[request.target(lane).data()] = {count, count};
  });
}

/// Checks each lane's access to its barrier, and calls `visit(barrier, lane)`.
template <class Visit>
void for_each_barrier(Warp& warp, const Instruction& instruction, LaneMask lanes,
                      const Visit& visit) {
  Request request(warp, instruction, lanes, sizeof(Word));
  request.order();
  for_each_lane(lanes, [&](int lane) {
    const auto found = warp.block.split_barriers.find(request.target(lane).data());
    if (found == warp.block.split_barriers.end() || found->second.expected <= 0) {
      warp.fail(instruction, lane, "uses a barrier in shared memory that is not initialised",
                "let one thread initialise it, and put __syncthreads before its first use");
    }
    visit(found->second, lane);
  });
  request.note_round(instruction.stores);
}

/// Counts some arrivals, and ends the phase if they are its last.
void count_arrivals(Warp& warp, const Instruction& instruction, int lane, SplitBarrier& barrier,
                    int count) {
  warp.tell(barrier.arrived, bit_of(lane));
  barrier.pending -= count;
  if (barrier.pending < 0) {
    warp.fail(instruction, lane, "makes more arrivals than the barrier still expects",
              "check the count with which the barrier is initialised");
  }
  if (barrier.pending > 0) return;
  const auto is_awaited = [&](const AsyncCopy& copy) { return copy.barrier == &barrier; };
  for (Warp& one : warp.block.warps)
    barrier.trips = std::max(barrier.trips, land(one, 0, is_awaited));
  barrier.pending = barrier.expected;
  barrier.completed = barrier.arrived;
  ++barrier.phase;
}

/// Gives the phase of the arrival. `mode` is 1 if later phases no longer expect these lanes.
void arrive(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_barrier(warp, instruction, lanes, [&](SplitBarrier& barrier, int lane) {
    const int count = from_word<int>(warp.input(instruction, 1).lanes[lane]);
    warp.output(instruction).lanes[lane] = barrier.phase;
    barrier.expected -= instruction.mode * count;
    count_arrivals(warp, instruction, lane, barrier, count);
  });
}

/// Makes the present phase wait for the lanes' copies. `mode` is 1 if that counts as an arrival.
void arrive_after_copies(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_barrier(warp, instruction, lanes, [&](SplitBarrier& barrier, int lane) {
    for (AsyncCopy& copy : warp.copies) {
      if (copy.lane == lane && copy.barrier == nullptr) copy.barrier = &barrier;
    }
    count_arrivals(warp, instruction, lane, barrier, instruction.mode);
  });
}

/// Says whether a phase is over. `mode` is 1 if the input has only the phase's lowest bit.
void test_phase(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const SplitBarrier* heard = nullptr;
  for_each_barrier(warp, instruction, lanes, [&](const SplitBarrier& barrier, int lane) {
    const Word difference = barrier.phase ^ warp.input(instruction, 1).lanes[lane];
    const bool is_over = (instruction.mode == 1 ? difference & 1 : difference) != 0;
    warp.output(instruction).lanes[lane] = is_over ? 1 : 0;
    if (!is_over || std::exchange(heard, &barrier) == &barrier) return;
    warp.hear(barrier.completed);
    wait_for_trips(warp, barrier.trips);
  });
}

/// Emits an operation on a barrier, which races with no other such one.
Instruction& emit_on_barrier(Decoder& decoder, Handler run, int mode, std::size_t address_at,
                             const std::vector<Slot>& values) {
  decoder.take_one({"release", "acquire", "relaxed"});
  const auto outputs = address_at == 0 ? std::vector<Slot>() : std::vector{decoder.output()};
  Instruction& instruction = emit_access(decoder, run, address_at, outputs, values);
  instruction.mode = mode;
  instruction.is_strong = true;
  instruction.stores = run != test_phase;
  return instruction;
}

void decode_split_barrier(Decoder& decoder) {
  if (const int ends = decoder.take_one({"init", "inval"}); ends >= 0) {
    const Slot count = ends == 0 ? decoder.input(1) : decoder.constant(0);
    // `cuda::pipeline` ends its barriers with no fence after the other lanes' last waits.
    emit_on_barrier(decoder, initialise, 0, 0, {count}).is_strong = ends == 1;
  } else if (const int drops = decoder.take_one({"arrive", "arrive_drop"}); drops >= 0) {
    decoder.take("noComplete");
    const Slot count = decoder.operands() > 2 ? decoder.input(2) : decoder.constant(1);
    emit_on_barrier(decoder, arrive, drops, 1, {count});
  } else {
    decoder.require_one({"test_wait", "try_wait"});
    emit_on_barrier(decoder, test_phase, decoder.take("parity") ? 1 : 0, 1, {decoder.input(2)});
  }
}

void decode_copy(Decoder& decoder) {
  const auto bytes = static_cast<int>(decoder.operand(2).bits);
  if (bytes != 4 && bytes != 8 && bytes != 16) decoder.refuse();
  Slot size = decoder.constant(bytes);
  if (decoder.operands() > (decoder.has("L2::cache_hint") ? 4 : 3)) {
    const auto unless_ignored =
        lanewise([](bool is_ignored, Word all) { return is_ignored ? 0 : all; });
    size = decoder.is_predicate(decoder.operand(3))
               ? decoder.compute(unless_ignored, {decoder.input(3), size})
               : decoder.input(3);
  }
  const std::vector staged{decoder.temporary(), decoder.temporary(), decoder.temporary()};
  emit_access(decoder, read_source, 1, staged, {size}).mode = bytes;
  Instruction& write = emit_access(decoder, write_target, 0, {}, staged);
  write.mode = bytes;
  write.stores = write.is_async = true;
  write.dependence = Dependence::forwards;
}

}  // namespace

bool decode_async(Decoder& decoder) {
  if (decoder.name() == "mbarrier") {
    decode_split_barrier(decoder);
  } else if (decoder.name() != "cp" || decoder.has("bulk") || !decoder.take("async")) {
    return false;
  } else if (decoder.take("commit_group")) {
    decoder.emit(commit_group, {}, {});
  } else if (decoder.take("wait_group")) {
    decoder.emit(wait_for_groups, {}, {}).mode = static_cast<int>(decoder.operand(0).bits);
  } else if (decoder.take("wait_all")) {
    decoder.emit(commit_group, {}, {});
    decoder.emit(wait_for_groups, {}, {});
  } else if (decoder.take("mbarrier") && decoder.take("arrive")) {
    emit_on_barrier(decoder, arrive_after_copies, decoder.take("noinc") ? 1 : 0, 0, {});
  } else {
    decode_copy(decoder);
  }
  return true;
}

}  // namespace embsim::ptx
