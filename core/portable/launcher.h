#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/async_stream.h"
#include "core/portable/element_math.h"

// A portable operator is written once for the tuned backends, as host/device steps that a
// `Launcher` (a backend's stream) runs through its own primitives. Each i is in [0, n), n is at
// least 1, and steps run in any order. A step is a struct, or a lambda `[=] EMBSIM_DEVICE(i)`. A
// GPU gets a copy of the step, so whatever the step points to must be in the backend's memory.
//
//   workspace<W>()               scratch kept between calls
//   for_each(n, step, weight)    step(i), which does the work of `weight` light ones (default 1)
//   for_each_row(n, step)        step.look_up(i).write(team) where step.wanted(i).
//                                team.each(visit) visits the columns below team.dim
//   count(n, step, total)        adds to `total` how often step(i) is true
//   require(n, step)             an error at the first i for which step(i) is false:
//                                step.error(i) on the host, or one of kind Step::kFault
//   sort_pairs(keys, values, keys_out, values_out, bits)
//                                stable, by the keys' low bits; all 64 are signed
//   inclusive_max(values)        in place

namespace embsim {

/// The last place in [low, high] for which `starts_by(place)` holds, or else `low`.
template <class Int, class StartsBy>
EMBSIM_HOST_DEVICE Int last_started(Int low, Int high, const StartsBy& starts_by) {
  while (low < high) {
    const Int middle = (low + high + 1) / 2;
    if (starts_by(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/// The sum of the values before position `i`, from the result of `inclusive_sum`.
EMBSIM_HOST_DEVICE inline std::int32_t sum_before(const std::int32_t* sums, std::int64_t i) {
  return i == 0 ? 0 : sums[i - 1];
}

/// Waits for the stream, and returns the first element.
template <class T>
T read_one(Stream& stream, View<T> values) {
  T value{};
  stream.copy(values.subview(0, 1), View<T>(&value, 1));
  stream.synchronize();
  return value;
}

/// Sort keys, each with the position that it had before the sort.
template <class Key = std::int64_t>
struct Keyed {
  /// Gives position `i` its key, ahead of the sort.
  EMBSIM_HOST_DEVICE void set(std::int64_t i, Key key) const {
    keys[i] = key;
    positions[i] = static_cast<std::int32_t>(i);
  }

  Key* keys;
  std::int32_t* positions;
};

/// The arrays of a stable sort of positions by key. Fill `unsorted`, and then call `sorted`.
template <class Key = std::int64_t>
struct PairSort {
  Keyed<Key> unsorted(std::int64_t size) {
    return {keys.resize(size).data(), positions.resize(size).data()};
  }
  /// Sorts by the keys' low `bits`.
  template <class Launcher>
  Keyed<Key> sorted(Launcher& launcher, int bits) {
    launcher.sort_pairs(keys.view(), positions.view(), sorted_keys.resize(keys.size()),
                        sorted_positions.resize(keys.size()), bits);
    return {sorted_keys.data(), sorted_positions.data()};
  }

  const Backend& backend;
  Buffer<Key> keys{backend}, sorted_keys{backend};
  Buffer<std::int32_t> positions{backend}, sorted_positions{backend};
};

/// The last table of `T` that `upload_table` was given, on the host and in the backend's memory.
template <class T>
struct UploadedTable {
  const Backend& backend;
  std::vector<T> host{};
  Buffer<T> device{backend};
};

/// Brings a small array of launch parameters to the backend's memory, unless the last one of its
/// element type was the same. The result is valid until the next such call on this stream.
/// A captured kernel gets a table of its own, which never changes.
template <class Range, class Entry = typename Range::value_type>
const Entry* upload_table(WorkspaceStream& stream, const Range& entries) {
  if (capture_id_of(stream) != 0) {
    const auto bytes = std::as_bytes(std::span(entries.data(), entries.size()));
    return static_cast<const Entry*>(
        AsyncStream::of(stream)->upload_for_graph({bytes.data(), std::ssize(bytes)}));
  }
  auto& table = stream.workspace<UploadedTable<Entry>>();
  if (!std::equal(entries.begin(), entries.end(), table.host.begin(), table.host.end())) {
    table.host.clear();  // The upload may throw.
    table.device.assign(stream, {entries.data(), std::ssize(entries)});
    table.host.assign(entries.begin(), entries.end());
  }
  return table.device.data();
}

/// Uploads the table of `entry_of(0)` to `entry_of(count - 1)`, which are called in that order.
template <class EntryOf>
const auto* upload_table(WorkspaceStream& stream, int count, const EntryOf& entry_of) {
  thread_local std::vector<decltype(entry_of(0))> entries;  // Kept, so as not to allocate.
  entries.clear();
  for (int i = 0; i < count; ++i) entries.push_back(entry_of(i));
  return upload_table(stream, entries);
}

}  // namespace embsim
