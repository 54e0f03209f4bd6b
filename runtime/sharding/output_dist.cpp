#include "runtime/sharding/output_dist.h"

#include <tuple>

namespace embsim {
namespace {

using Segment = ShardLayout::Segment;

/// The types of partial sums. NCCL cannot add fp8, so TorchRec sends fp16 forward and bf16 back.
CommDtypes summable(CommDtypes dtypes) {
  return {dtypes.forward == CommDtype::fp8 ? CommDtype::fp16 : dtypes.forward,
          dtypes.backward == CommDtype::fp8 ? CommDtype::bf16 : dtypes.backward};
}

/// The types in which a segment's rows reach their reader.
CommDtypes dtypes_of(const ShardLayout& layout, const Segment& segment) {
  const Sharding sharding = layout.plan.tables[segment.shard.table].sharding;
  if (sharding == Sharding::data_parallel) return {};
  const bool are_partial =
      layout.is_pooled() &&
      (sharding == Sharding::row_wise || (splits_rows(sharding) && layout.plan.hosts() == 1));
  return are_partial ? summable(layout.plan.comm) : layout.plan.comm;
}

}  // namespace

OutputDist::OutputDist(const ShardLayout& layout, Communicator& ranks)
    : layout_(layout),
      ranks_(ranks),
      is_in_place_(ranks.ranks() == 1 && layout.plan.comm.forward == CommDtype::fp32 &&
                   layout.plan.comm.backward == CommDtype::fp32) {
  const std::vector<Segment>& own = layout.destinations[ranks.rank()].segments;
  const CommDtypes partial = summable(layout.plan.comm);
  for (int reader = 0; reader < ranks.ranks(); ++reader) {
    for (const Segment& segment : layout.destinations[reader].segments)
      has_relays_ |= !segment.relays.empty();
    for (int s = 0; s < std::ssize(own); ++s) {
      if (!own[s].relays.empty())
        to_relays_.push_back({own[s].relay_for(reader), s, reader, partial});
      if (!own[s].reaches(reader)) continue;
      to_readers_.push_back({reader, s, reader, dtypes_of(layout, own[s])});
      for (const int block : own[s].relays) from_blocks_.push_back({block, s, reader, partial});
    }
  }
  for (auto s = static_cast<int>(own.size());
       const Segment& segment : layout.destinations.back().segments)
    to_readers_.push_back({ranks.ranks(), s++, ranks.ranks(), dtypes_of(layout, segment)});

  // Both ends of a link must list it in one order, though their segments are numbered differently.
  for (std::vector<Link>* links : {&to_relays_, &from_blocks_}) {
    std::ranges::sort(*links, {}, [&](const Link& link) {
      const Segment& segment = own[link.segment];
      return std::tuple(link.rank, segment.feature, segment.shard.first_column, link.reader);
    });
  }
}

void OutputDist::make_room(const std::vector<Link>& links, const InputDistRecv& recv,
                           Direction direction, CommBuffer& buffer) const {
  buffer.clear();
  for (const auto& [rank, segment, reader, dtypes] : links)
    buffer.add({rank, recv.piece(segment, reader).count, dtypes.*direction});
  buffer.allocate(ranks_.ranks());
}

void OutputDist::make_room(const InputDistSend& send, Direction direction,
                           CommBuffer& buffer) const {
  buffer.clear();
  for (int d = 0; d < std::ssize(layout_.destinations); ++d) {
    for (const Segment& segment : layout_.destinations[d].segments) {
      if (!segment.reaches(ranks_.rank())) continue;
      buffer.add(
          {d, send.rows_of(segment) * segment.shard.dim, dtypes_of(layout_, segment).*direction});
    }
  }
  buffer.allocate(ranks_.ranks());
}

void OutputDist::pack(const std::vector<Link>& links, const InputDistRecv& recv,
                      Direction direction, const float* rows) {
  make_room(links, recv, direction, sent_);
  for (float* to = sent_.data(); const Link& link : links) {
    const InputDistRecv::Piece& piece = recv.piece(link.segment, link.reader);
    to = std::copy_n(rows + piece.first, piece.count, to);
  }
}

void OutputDist::unpack(const std::vector<Link>& links, const InputDistRecv& recv, float* rows) {
  for (const float* from = received_.data(); const Link& link : links) {
    const InputDistRecv::Piece& piece = recv.piece(link.segment, link.reader);
    std::copy_n(std::exchange(from, from + piece.count), piece.count, rows + piece.first);
  }
}

std::int64_t OutputDist::bytes_in_place(const InputDistRecv& recv) const {
  return size_of(DType::fp32) *
         total_of(to_readers_, [&](const Link& link) { return recv.piece(link.segment, 0).count; });
}

std::int64_t OutputDist::forward(const InputDistSend& send, const InputDistRecv& recv, float* rows,
                                 std::span<float> output) {
  constexpr Direction kForward = &CommDtypes::forward;
  if (is_in_place_) {
    send.assemble(rows, output);
    return bytes_in_place(recv);
  }
  std::int64_t bytes = 0;
  if (has_relays_) {
    pack(to_relays_, recv, kForward, rows);
    make_room(from_blocks_, recv, kForward, received_);
    bytes += sent_.exchange(ranks_, received_);
    // Each total takes the place of the relay's own partial sum.
    const std::vector<Segment>& own = layout_.destinations[ranks_.rank()].segments;
    for (const float* from = received_.data(); const Link& link : from_blocks_) {
      const InputDistRecv::Piece& piece = recv.piece(link.segment, link.reader);
      float* total = rows + piece.first;
      if (link.rank == own[link.segment].relays.front()) std::fill_n(total, piece.count, 0);
      std::transform(total, total + piece.count, std::exchange(from, from + piece.count), total,
                     std::plus());
    }
  }
  pack(to_readers_, recv, kForward, rows);
  make_room(send, kForward, received_);
  bytes += sent_.exchange(ranks_, received_);
  send.assemble(received_.data(), output);
  return bytes;
}

std::int64_t OutputDist::backward(const InputDistSend& send, const InputDistRecv& recv,
                                  std::span<const float> grad_output, float* rows) {
  constexpr Direction kBackward = &CommDtypes::backward;
  if (is_in_place_) {
    send.split(grad_output, rows);
    return bytes_in_place(recv);
  }
  make_room(send, kBackward, sent_);
  send.split(grad_output, sent_.data());
  make_room(to_readers_, recv, kBackward, received_);
  std::int64_t bytes = sent_.exchange(ranks_, received_);
  unpack(to_readers_, recv, rows);
  if (!has_relays_) return bytes;
  pack(from_blocks_, recv, kBackward, rows);
  make_room(to_relays_, recv, kBackward, received_);
  bytes += sent_.exchange(ranks_, received_);
  unpack(to_relays_, recv, rows);
  return bytes;
}

}  // namespace embsim
