#pragma once

#include <span>
#include <vector>

#include "runtime/sharding/input_dist_recv.h"
#include "runtime/sharding/ranks/comm_buffer.h"

namespace embsim {

/// Brings the shards' output to the ranks whose samples it is for, and its gradient back.
///
/// One all-to-all takes every shard's rows to their readers, which add up partial sums as they
/// arrive; so it also stands for the reduce-scatter of row-wise tables, and for their all-gather on
/// the way back. If there are several hosts, table-row-wise and grid shards first send their
/// partial sums to a relay on their own host, and only each relay's total goes on to the reader.
class OutputDist {
 public:
  OutputDist(const ShardLayout& layout, Communicator& ranks);

  /// Makes `output` from all ranks' `rows`, which are `recv.rows()` on the host and get
  /// overwritten. Returns the bytes that this rank sent.
  std::int64_t forward(const InputDistSend& send, const InputDistRecv& recv, float* rows,
                       std::span<float> output);
  /// Makes the gradient of `rows` from all ranks' `grad_output`. Returns the bytes that this rank
  /// sent.
  std::int64_t backward(const InputDistSend& send, const InputDistRecv& recv,
                        std::span<const float> grad_output, float* rows);

 private:
  /// The way of one of this rank's pieces to or from another rank.
  struct Link {
    int rank;
    int segment;
    int reader;
    CommDtypes dtypes;
  };
  /// One of the members of `CommDtypes`.
  using Direction = CommDtype CommDtypes::*;

  /// Makes room in a buffer for the pieces of some links.
  void make_room(const std::vector<Link>& links, const InputDistRecv& recv, Direction direction,
                 CommBuffer& buffer) const;
  /// Makes room in `received_` or `sent_` for the rows of this rank's own samples.
  void make_room(const InputDistSend& send, Direction direction, CommBuffer& buffer) const;
  /// Copies the links' pieces of `rows` to `sent_`.
  void pack(const std::vector<Link>& links, const InputDistRecv& recv, Direction direction,
            const float* rows);
  /// Copies `received_` to the links' pieces of `rows`.
  void unpack(const std::vector<Link>& links, const InputDistRecv& recv, float* rows);
  /// The bytes that a lone rank's shards give it in fp32.
  std::int64_t bytes_in_place(const InputDistRecv& recv) const;

  const ShardLayout& layout_;
  Communicator& ranks_;
  /// Whether this is a lone rank with nothing to round, which uses its shards' rows in place.
  bool is_in_place_;
  bool has_relays_ = false;  ///< Whether any rank is a relay.
  std::vector<Link> to_readers_, to_relays_, from_blocks_;
  CommBuffer sent_, received_;
};

}  // namespace embsim
