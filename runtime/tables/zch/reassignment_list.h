#pragma once

#include <cstdint>
#include <vector>

#include "core/ops/collision.h"
#include "core/staging.h"

namespace embsim {

/// Reports that a slot has a new owner.
struct Reassignment {
  int table;  ///< The map's place among those that learnt together.
  Row row;
  RawId id;
  RawId former_id;  ///< The former owner, or the id of an empty slot.
};

/// Owns the `Reassignments` of one batch, in the backend's memory.
class ReassignmentList {
 public:
  explicit ReassignmentList(const Backend& backend)
      : tables_(backend), rows_(backend), ids_(backend), former_ids_(backend) {}

  /// Replaces the list. `write` is given `room` entries unless that is 0, and returns how many of
  /// them it wrote.
  template <class Write>
  void rewrite(std::int64_t room, const Write& write) {
    size_ = 0;
    if (room == 0) return;
    size_ = write(Reassignments{tables_.resize(room), rows_.resize(room), ids_.resize(room),
                                former_ids_.resize(room)});
  }

  bool empty() const { return size_ == 0; }

  Reassignments view() const {
    return {tables_.view().subview(0, size_), rows_.view().subview(0, size_),
            ids_.view().subview(0, size_), former_ids_.view().subview(0, size_)};
  }

  /// Waits for the stream, and returns the entries that are used.
  std::vector<Reassignment> to_host(Stream& stream) const {
    const Reassignments all = view();
    const std::vector<std::int32_t> tables = embsim::to_host(stream, all.tables);
    const std::vector<Row> rows = embsim::to_host(stream, all.rows);
    const std::vector<RawId> ids = embsim::to_host(stream, all.ids);
    const std::vector<RawId> former_ids = embsim::to_host(stream, all.former_ids);
    std::vector<Reassignment> used;
    for (std::int64_t i = 0; i < size_; ++i) {
      if (rows[i] >= 0) used.push_back({tables[i], rows[i], ids[i], former_ids[i]});
    }
    return used;
  }

 private:
  Buffer<std::int32_t> tables_;
  RowIdBuffer rows_;
  RawIdBuffer ids_;
  RawIdBuffer former_ids_;
  std::int64_t size_ = 0;
};

}  // namespace embsim
