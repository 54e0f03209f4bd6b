#include <algorithm>
#include <numeric>

#include "core/ops/operator_table.h"
#include "core/portable/random.h"
#include "runtime/tables/zch/mch_history.h"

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

  MchEntries view() const { return {ids.data(), slots.data(), counts.data(), last_steps.data()}; }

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
        fences_(stream.backend()),
        history_(stream, layout_, config.options.mch) {
    MchMap::load(stream, {0, std::vector<RawId>(rows(), kMchEmpty), std::vector<Usage>(rows())});
  }

  std::int64_t uncounted(Stream& stream) const override {
    return history_.totals(stream).uncounted;
  }

  MapState state(Stream& stream) const override {
    MapState state{step_, std::vector<RawId>(rows()), std::vector<Usage>(rows()),
                   history_.to_host(stream)};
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
    history_.load(stream, state.histories);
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
    std::vector<RawId> fences;
    for (std::int64_t at = 0; at < rows(); at += kFenceSpacing) fences.push_back(ids[at]);
    fences_.assign(stream, fences);
    step_ = state.step;
  }

  MchTable table() const {
    return {layout_,
            config_.options.mch,
            entries_.view(),
            fences_.data(),
            history_.view(),
            static_cast<std::int32_t>(step_),
            Random(config_.seed, step_).next(),
            is_due(),
            spare_.view()};
  }

  /// Makes room for this step's lookups, and for the update that may follow them.
  void begin_step(Stream& stream, std::int64_t lookups) {
    history_.expect(stream, lookups);
    if (is_due() && spare_.ids.size() < rows()) spare_ = Entries(stream.backend(), rows());
  }

  /// Takes over what this step's update wrote, if there was one.
  void end_step() {
    if (!is_due()) return;
    std::swap(entries_, spare_);
    history_.note_emptied();
  }

 private:
  /// Whether this step ends an interval that has had lookups.
  bool is_due() const {
    return step_ % config_.options.mch.eviction_interval == 0 && history_.view().bound > 0;
  }

  Entries entries_;
  Entries spare_;  ///< Empty in a map that only finds.
  RawIdBuffer fences_;
  HistoryBuffer history_;
};

std::vector<MchTable> tables_of(MapGroup maps) {
  std::vector<MchTable> tables;
  for (const CollisionMap* map : maps) tables.push_back(static_cast<const MchMap*>(map)->table());
  return tables;
}

std::unique_ptr<CollisionMap> make(Stream& stream, const MapConfig& config) {
  return std::make_unique<MchMap>(stream, config);
}

void learn(Stream& stream, MapGroup maps, const MapBatch& batch, std::int64_t /*now*/,
           ReassignmentList& reassigned) {
  std::vector<std::int64_t> lookups(maps.size());
  for (const IdRun& run : batch.runs) lookups[run.table] += run.count;
  for (std::size_t t = 0; t < maps.size(); ++t)
    static_cast<MchMap*>(maps[t])->begin_step(stream, lookups[t]);

  const std::vector<MchTable> tables = tables_of(maps);
  implementation(stream, &OperatorTable::mch_record, "mch_record")(stream, tables, batch);
  std::int64_t most = 0;
  for (const MchTable& table : tables) most += table.most_reassigned();
  reassigned.rewrite(most, [&](const Reassignments& room) {
    return implementation(stream, &OperatorTable::mch_update, "mch_update")(stream, tables, room);
  });
  for (CollisionMap* map : maps) static_cast<MchMap*>(map)->end_step();
}

void find(Stream& stream, MapGroup maps, const MapLookup& lookup) {
  implementation(stream, &OperatorTable::mch_find, "mch_find")(stream, tables_of(maps), lookup);
}

}  // namespace

constexpr MapKind kMchKind{make, learn, find};

}  // namespace embsim
