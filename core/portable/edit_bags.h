#pragma once

#include "core/ops/bag_edits.h"
#include "core/portable/features.h"

// A step takes a bag: one measures it, and after a scan another writes it.

namespace embsim::portable {

/// Finds the edit and the source of each bag of the result.
struct EditedBags {
  EMBSIM_HOST_DEVICE const BagEdit& edit_of(std::int64_t bag) const {
    return edits[last_started(0, features - 1, [&](int f) { return edits[f].first_bag <= bag; })];
  }

  /// The part of its source that a bag keeps.
  EMBSIM_HOST_DEVICE Bags::Range kept(std::int64_t bag, const BagEdit& edit) const {
    const Bags::Range all =
        input[sources != nullptr ? sources[bag] : bag - edit.first_bag + edit.first_source_bag];
    const std::int64_t length = all.length < edit.max_length ? all.length : edit.max_length;
    return {all.first + (edit.keep == Keep::last ? all.length - length : 0), length};
  }

  Bags input;
  const BagEdit* edits;
  int features;
  const std::int32_t* sources;  ///< By bag, if they are not those that the edits name.
};

/// Writes one bag of the result, whose end the scan has given.
struct WriteBags {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t bag) const {
    const BagEdit edit = bags.edit_of(bag);
    const Bags::Range from = bags.kept(bag, edit);
    const std::int64_t end = offsets[bag + 1] = ends[bag];
    const std::int64_t first = end - from.length - edit.negatives;
    if (first < 0 || end > size) return;  // After bad offsets.
    for (std::int64_t i = 0; i < from.length; ++i) {
      ids[first + i] = mapped(bags.input.indices[from.first + i], edit);
      if (weights == nullptr) continue;
      float weight = bags.input.weights == nullptr ? 1.0F : bags.input.weights[from.first + i];
      if (edit.positions > 0)
        weight *= edit.position_weights[i < edit.positions ? i : edit.positions - 1];
      weights[first + i] = weight;
    }
    if (edit.negatives == 0) return;
    Random draws = edit.draws_for(bag - edit.first_bag);
    for (std::int64_t to = first + from.length; to < end; ++to) {
      ids[to] = draws.below(edit.rows);
      if (weights != nullptr) weights[to] = 1;
    }
  }

  EMBSIM_HOST_DEVICE static RawId mapped(RawId id, const BagEdit& edit) {
    if (edit.ids == BagEdit::Ids::hashed) return static_cast<RawId>(fmix64(id) % edit.rows);
    if (edit.ids == BagEdit::Ids::kept || id == kPruned) return id;
    return id < 0 ? 0 : id < edit.rows ? id : edit.rows - 1;
  }

  EditedBags bags;
  const std::int32_t* ends;
  std::int64_t size;
  std::int64_t* offsets;
  RawId* ids;
  float* weights;
};

/// The `weight` of a step that goes through a whole bag.
inline constexpr int kBagWeight = 8;

/// Fills `out`, which has its shape. `sources` is as in `EditedBags`, and may be null.
template <class Launcher>
void build_bags(Launcher& launcher, const BagEdits& edits, const std::int32_t* sources,
                BackendBatch& out) {
  const EditedBags bags{Bags(edits.batch), upload_table(launcher, edits.features),
                        static_cast<int>(edits.features.size()), sources};
  const std::int64_t count = out.shape.bags();
  const auto ends = launcher.template workspace<Buffer<std::int32_t>>().resize(count);
  launcher.for_each(count, [=] EMBSIM_DEVICE(std::int64_t bag) {
    const BagEdit& edit = bags.edit_of(bag);
    ends[bag] = static_cast<std::int32_t>(bags.kept(bag, edit).length + edit.negatives);
  });
  launcher.inclusive_sum(ends);
  const std::int64_t size =
      edits.length ? *edits.length : read_one(launcher, ends.subview(count - 1, 1));
  out.per_sample_weights.resize(edits.weighted ? size : 0);
  launcher.for_each(
      count,
      WriteBags{bags, ends.data(), size, out.offsets.data(), out.indices.resize(size).data(),
                edits.weighted ? out.per_sample_weights.data() : nullptr},
      kBagWeight);
}

template <class Launcher>
void edit_bags(Stream& stream, const BagEdits& edits, BackendBatch& out) {
  auto& launcher = static_cast<Launcher&>(stream);
  require_rising(launcher, edits.batch);
  build_bags(launcher, edits, nullptr, out);
}

}  // namespace embsim::portable
