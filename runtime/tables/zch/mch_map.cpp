#include <algorithm>
#include <numeric>

#include "core/ops/operator_table.h"
#include "core/portable/random.h"
#include "core/staging.h"
#include "runtime/tables/zch/collision_map.h"

// Each bucket is one of TorchRec's modules, with a history of its own and a row for the ids that
// have none. So a bucket's rows do not depend on which part holds it.

namespace embsim {
namespace {

/// The buckets' entries, end to end.
struct Entries {
  Entries(const Backend& backend, std::int64_t size)
      : ids(backend, size),
        slots(backend, size),
        counts(backend, size),
        last_steps(backend, size) {}

  MchEntries from(std::int64_t first) const {
    return {ids.data() + first, slots.data() + first, counts.data() + first,
            last_steps.data() + first};
  }

  void copy_to(Stream& stream, const Entries& other, std::int64_t first, std::int64_t count) const {
    const auto copy = [&](const auto& from, const auto& to) {
      stream.copy(from.view().subview(first, count), to.view().subview(first, count));
    };
    copy(ids, other.ids);
    copy(slots, other.slots);
    copy(counts, other.counts);
    copy(last_steps, other.last_steps);
  }

  RawIdBuffer ids;
  Buffer<Slot> slots;
  Buffer<std::int64_t> counts;
  Buffer<std::int32_t> last_steps;
};

class MchMap final : public CollisionMap {
 public:
  MchMap(Stream& stream, const MapConfig& config)
      : CollisionMap(stream.backend(), config),
        entries_(stream.backend(), rows()),
        spare_(stream.backend(), 0),
        fences_(stream.backend(), ceil_div<std::int64_t>(rows(), kFenceSpacing)),
        staged_steps_(stream.backend()) {
    MchMap::load(stream, {0, std::vector<RawId>(rows(), kMchEmpty), std::vector<Usage>(rows())});
  }

  MapState state(Stream& stream) const override {
    MapState state{step_, std::vector<RawId>(rows()), std::vector<Usage>(rows()), histories_};
    const auto ids = entries_.ids.to_host(stream);
    const auto slots = entries_.slots.to_host(stream);
    const auto counts = entries_.counts.to_host(stream);
    const auto last_steps = entries_.last_steps.to_host(stream);
    for (int bucket = buckets_.first; bucket < buckets_.end; ++bucket) {
      const std::int64_t first = layout_.first_slot(bucket);
      for (std::int64_t at = first; at < layout_.first_slot(bucket + 1); ++at) {
        state.ids[first + slots[at]] = ids[at];
        state.usage[first + slots[at]] = {last_steps[at], counts[at]};
      }
    }
    return state;
  }

  // Empty entries never change their order, which is that of their slots.
  void load(Stream& stream, const MapState& state) override {
    std::vector<RawId> ids(rows());
    std::vector<Slot> slots(rows());
    std::vector<std::int64_t> counts(rows());
    std::vector<std::int32_t> last_steps(rows());
    for (int bucket = buckets_.first; bucket < buckets_.end; ++bucket) {
      const std::int64_t first = layout_.first_slot(bucket);
      const std::span order = std::span(slots).subspan(first, layout_.slots.size(bucket));
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](Slot slot) { return state.ids[first + slot]; });
      for (std::int64_t at = first; const Slot slot : order) {
        ids[at] = state.ids[first + slot];
        counts[at] = state.usage[first + slot].count;
        last_steps[at++] = static_cast<std::int32_t>(state.usage[first + slot].last_seen);
      }
    }
    entries_.ids.assign(stream, ids);
    entries_.slots.assign(stream, slots);
    entries_.counts.assign(stream, counts);
    entries_.last_steps.assign(stream, last_steps);
    histories_ = state.histories;
    histories_.resize(buckets_.size());
    step_ = state.step;
    fences_are_stale_ = true;
  }

 private:
  std::vector<Reassignment> do_learn(Stream& stream, ConstRawIdView ids,
                                     std::int64_t /*now*/) override {
    if (ids.memory() == Memory::host) {
      record(ids);
    } else {
      record(to_host(stream, ids));
    }
    std::vector<Reassignment> reassigned;
    if (step_ % config_.options.mch.eviction_interval != 0) return reassigned;
    if (spare_.ids.size() < rows()) spare_ = Entries(stream.backend(), rows());
    for (int bucket = buckets_.first; bucket < buckets_.end; ++bucket)
      update(stream, bucket, reassigned);
    std::swap(entries_, spare_);
    fences_are_stale_ = true;
    return reassigned;
  }

  void record(ConstRawIdView ids) {
    for (const RawId id : ids)
      histories_[layout_.buckets.of(id) - buckets_.first].ids.push_back(id);
    const MchOptions& options = config_.options.mch;
    for (BucketHistory& history : histories_) {
      const std::int64_t size = std::ssize(history.ids);
      if (options.history_size != 0) history.capacity = options.history_size;
      if (history.capacity == 0) {
        const std::int64_t usual = size * options.eviction_interval;
        history.capacity =
            std::min<std::int64_t>(usual + usual / 4, std::numeric_limits<std::int32_t>::max());
      }
      history.ids.resize(std::min(size, history.capacity));
      history.steps.resize(history.ids.size(), static_cast<std::int32_t>(step_));
      uncounted_ += size - std::ssize(history.ids);
    }
  }

  void update(Stream& stream, int bucket, std::vector<Reassignment>& reassigned) {
    BucketHistory& history = histories_[bucket - buckets_.first];
    const std::int64_t first = layout_.first_slot(bucket);
    const std::int64_t size = layout_.slots.size(bucket);
    if (history.ids.empty()) return entries_.copy_to(stream, spare_, first, size);
    const std::int64_t admitted = implementation(stream, &OperatorTable::mch_update, "mch_update")(
        stream,
        {staged_ids_.stage<RawId>(stream, history.ids),
         staged_steps_.stage<std::int32_t>(stream, history.steps), static_cast<std::int32_t>(step_),
         config_.options.mch, Random(config_.seed, step_).next(), size, entries_.from(first),
         spare_.from(first), reassigned_.resize(std::ssize(history.ids))});
    for (const auto [slot, id, former_id] :
         to_host(stream, reassigned_.view().subview(0, admitted)))
      reassigned.push_back({first + slot, id, former_id});
    history.ids.clear();
    history.steps.clear();
  }

  void do_find(Stream& stream, MapLookup lookup) override {
    lookup.held = entries_.ids.view();
    lookup.slots = entries_.slots.view();
    lookup.fences = fences_.view();
    lookup.fences_are_stale = std::exchange(fences_are_stale_, false);
    implementation(stream, &OperatorTable::mch_find, "mch_find")(stream, lookup);
  }

  Entries entries_;
  Entries spare_;  ///< Empty in a map that only finds.
  RawIdBuffer fences_;
  bool fences_are_stale_ = true;
  std::vector<BucketHistory> histories_;
  StagedArray staged_steps_;
};

}  // namespace

std::unique_ptr<CollisionMap> make_mch_map(Stream& stream, const MapConfig& config) {
  return std::make_unique<MchMap>(stream, config);
}

}  // namespace embsim
