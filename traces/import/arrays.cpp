#include "traces/import/arrays.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/ratio.h"
#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "core/portable/half.h"
#include "traces/npy.h"

// Ids come in one of three forms: [samples, features] with an id each; [samples, bag length] for
// each feature; or FBGEMM's indices with offsets or lengths, as one batch of all the samples.

namespace embsim {
namespace {

using enum KeptColumn::Role;
using Arrays = std::map<std::string, NumberArray>;
/// Gives the next `count` samples of one column, from sample `first` on.
using Reader = std::function<TypedColumn(std::int64_t first, std::int64_t count)>;

constexpr std::int64_t kBlockValues = 1 << 16;
constexpr std::int64_t kCriteoTables = 26;

/// Calls `use` with a value of the type that NumPy calls `code`. Returns whether there is one.
template <class Use>
bool with_type(std::string_view code, const Use& use) {
  const auto is = [&](std::string_view name, auto value) {
    return code == name && (use(value), true);
  };
  return is("i1", std::int8_t()) || is("i2", std::int16_t()) || is("i4", std::int32_t()) ||
         is("i8", std::int64_t()) || is("u1", std::uint8_t()) || is("u2", std::uint16_t()) ||
         is("u4", std::uint32_t()) || is("u8", std::uint64_t()) || is("b1", std::uint8_t()) ||
         is("f2", Half()) || is("f4", float()) || is("f8", double());
}

/// Takes an array out of the map, if it is there.
std::optional<NumberArray> extract(Arrays& arrays, const std::string& role) {
  const auto node = arrays.extract(role);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

/// FBGEMM's layout, whose bags go by feature and then by sample.
struct Jagged {
  Jagged(Arrays& arrays, std::optional<int> given_features)
      : indices(*extract(arrays, "indices")),
        offsets(extract(arrays, "offsets")),
        lengths(extract(arrays, "lengths")),
        weights(extract(arrays, "weights")) {
    if (!indices.is_flat() || (offsets && !offsets->is_flat()) ||
        (weights && weights->size() != indices.size()))
      throw Error(indices.name,
                  "or its offsets are not flat, or it has not a weight for each index",
                  "save them flat");
    // Without include_last_offset, PyTorch leaves out the end of the last bag.
    const bool closed = offsets && offsets->size() > 0 &&
                        offsets->integers(offsets->size() - 1, 1)[0] == indices.size();
    const std::int64_t bags = lengths ? lengths->size() : offsets->size() - (closed ? 1 : 0);
    const bool shaped = lengths && !lengths->is_flat();
    features = given_features.value_or(shaped ? lengths->rows() : 1);
    if (features < 1 || features > kMostColumns || bags % features != 0 ||
        (shaped && features != lengths->rows()) ||
        (offsets && !in_range(offsets->size() - bags, 2))) {
      throw Error(bounds().name,
                  fmt::format("its {} do not suit {}, or the other arrays", pluralize(bags, "bag"),
                              pluralize(features, "feature")),
                  "every feature needs a bag for each sample");
    }
    samples = bags / features;
    for (std::int64_t f = 0; f < features; ++f) {
      std::int64_t& end = first_index.emplace_back(std::int64_t{first_index.back()});
      for (std::int64_t s = 0; s < samples; s += kBlockValues)
        end += starts_of(f * samples + s, std::min(kBlockValues, samples - s), end).back();
    }
    if (first_index.back() != indices.size())
      throw Error(
          indices.name,
          fmt::format("has {}, but its bags hold {}", pluralize(indices.size(), "index", "indices"),
                      with_commas(first_index.back())),
          "check that the arrays belong together");
  }

  const NumberArray& bounds() const { return offsets ? *offsets : *lengths; }

  /// Where `count` bags start, and then where they end, counted from the first one's `start`.
  std::vector<std::int64_t> starts_of(std::int64_t bag, std::int64_t count,
                                      std::int64_t start) const {
    std::vector<std::int64_t> ends;
    std::vector<std::int64_t> sizes;
    if (lengths) sizes = lengths->integers(bag, count);
    if (offsets) ends = offsets->integers(bag, std::min(count + 1, offsets->size() - bag));
    if (offsets) ends.resize(count + 1, indices.size());
    std::vector<std::int64_t> starts{0};
    for (std::int64_t b = 0; b < count; ++b) {
      const std::int64_t from = start + starts.back();
      const std::int64_t length = !offsets                                 ? sizes[b]
                                  : ends[b] == from && ends[b + 1] >= from ? ends[b + 1] - from
                                                                           : -1;
      if (length < 0 || length > indices.size() - from || (lengths && length != sizes[b]))
        throw Error(
            fmt::format("{}: bag {}", bounds().name, bag + b),
            "does not follow the one before within the indices",
            "offsets rise from 0 to the number of indices, and lengths are their differences");
      starts.push_back(starts.back() + length);
    }
    return starts;
  }

  /// Reads some of a feature's bags, and advances `next`, their start among the indices.
  TypedColumn read(std::int64_t feature, std::int64_t first, std::int64_t count,
                   std::int64_t& next) const {
    const std::vector<std::int64_t> starts = starts_of(feature * samples + first, count, next);
    TypedColumn column = indices.read(next, starts.back());
    column.starts = starts;
    const auto keep = [&](const auto& values) {
      if constexpr (requires { float(values[0]); })
        column.weights.assign(values.begin(), values.end());
    };
    if (weights) std::visit(keep, weights->read(next, starts.back()).values);
    next += starts.back();
    return column;
  }

  NumberArray indices;
  std::optional<NumberArray> offsets, lengths, weights;
  std::int64_t features = 0;
  std::int64_t samples = 0;
  std::vector<std::int64_t> first_index{0};  ///< Where each feature starts in `indices`.
};

/// Reads an array's whole rows, or else one `column` of them.
Reader rows_of(const NumberArray& array, std::optional<std::int64_t> column = {}) {
  return [=](std::int64_t first, std::int64_t count) {
    const std::int64_t width = array.width();
    TypedColumn read = column ? array.read(first * width + *column, count, width)
                              : array.read(first * width, count * width);
    read.starts = even_starts(count, column ? 1 : width);
    return read;
  };
}

/// The columns of a set of arrays, and how to read each.
struct Columns {
  Columns(const ArraySet& set, std::optional<int> given_features) {
    Arrays arrays(set.arrays.begin(), set.arrays.end());
    const auto has = [&](const std::string& role) { return arrays.contains(role); };
    const bool is_jagged = has("indices") && (has("offsets") || has("lengths"));
    // Alone, indices are an id a sample.
    if (!is_jagged && has("indices") && !has("sparse"))
      arrays.emplace("sparse", arrays.extract("indices").mapped());
    if (has("sparse") + has("indices") + has("0") > 1 ||
        (!is_jagged && (given_features || has("offsets") || has("lengths") || has("weights")))) {
      throw Error(set.name,
                  "needs exactly one form of ids, and only indices go with `features`, offsets, "
                  "lengths or weights",
                  "give one of: a sparse array; indices with offsets or lengths; an archive of "
                  "0.npy, 1.npy and so on");
    }
    const auto take = [&](const std::string& key, std::int64_t widest) {
      NumberArray array = arrays.extract(key).mapped();
      if (samples < 0) samples = array.rows();
      if (array.rows() != samples || array.width() < 1 || array.width() > widest)
        throw Error(array.name,
                    fmt::format("has {} of {}", pluralize(array.rows(), "row"),
                                pluralize(array.width(), "value")),
                    fmt::format("it needs a row for each of {}, and at most {} in a row",
                                pluralize(samples, "sample"), with_commas(widest)));
      values += array.size();
      return array;
    };
    if (is_jagged) add_bags(arrays, given_features);
    if (has("sparse")) {
      const NumberArray sparse = take("sparse", kMostColumns);
      for (std::int64_t f = 0; f < sparse.width(); ++f) readers.push_back(rows_of(sparse, f));
    }
    if (has("0")) layout.format = "npz";
    while (has(std::to_string(readers.size())))
      readers.push_back(rows_of(take(std::to_string(readers.size()), 1 << 24)));
    name_features(is_jagged);
    for (const auto& [role, key] :
         {std::pair(label, "labels"), {dense, "dense"}, {timestamp, "timestamps"}}) {
      if (!has(key)) continue;
      layout.defaults.push_back({role, layout.columns.emplace_back(key)});
      readers.push_back(rows_of(take(key, role == dense ? kMostColumns : 1)));
    }
    for (const auto& [key, array] : set.arrays) {
      if (!has(key)) continue;
      if (cells::as_decimal(key))
        throw Error(set.name, fmt::format("has {}.npy, but no {}.npy", key, features),
                    "number the features from 0");
      if (names_ids(layout.columns.emplace_back(key))) layout.defaults.push_back({ids, key});
      readers.push_back(rows_of(take(key, 1 << 24)));
    }
    layout.columns.insert(layout.columns.end(), set.left_out.begin(), set.left_out.end());
  }

  void add_bags(Arrays& arrays, std::optional<int> given_features) {
    const auto bags = std::make_shared<const Jagged>(arrays, given_features);
    for (std::int64_t f = 0; f < bags->features; ++f)
      readers.emplace_back(
          [=, next = bags->first_index[f]](std::int64_t first, std::int64_t count) mutable {
            return bags->read(f, first, count, next);
          });
    samples = bags->samples;
    values += bags->indices.size();
    layout.prunes = true;
    layout.weighted = bags->weights.has_value();
    if (!given_features && (!bags->lengths || bags->lengths->is_flat()))
      layout.notes.push_back(
          bags->bounds().name +
          ": its bags are read as one feature's; if they span several, pass `features`");
  }

  void name_features(bool is_jagged) {
    features = std::ssize(readers);
    layout.hashes = features == kCriteoTables && !is_jagged;
    layout.description =
        features == 0
            ? "named arrays"
            : fmt::format("{} of {}",
                          is_jagged                ? "indices in bags"
                          : layout.format == "npy" ? "an array of ids"
                                                   : "multi-hot arrays",
                          layout.hashes ? "Criteo's 26 features" : pluralize(features, "feature"));
    for (std::int64_t f = 1; f <= features; ++f)
      layout.defaults.push_back(
          {ids, layout.columns.emplace_back(fmt::format("{}{}", layout.hashes ? "C" : "", f))});
    if (layout.hashes && layout.format == "npy")
      layout.notes.emplace_back(
          "TorchRec writes an empty cell as id 0, so that id is likely to be popular");
  }

  Layout layout{"npy", ""};
  std::vector<Reader> readers;
  std::int64_t features = 0;
  std::int64_t samples = -1;
  std::int64_t values = 0;
};

}  // namespace

void NumberArray::require_numbers() const {
  std::int64_t element_bytes = 0;
  if (descr.find_first_of("<>|") != 0 ||
      !with_type(descr.substr(1), [&](auto value) { element_bytes = sizeof value; }))
    throw Error(name, "has elements of type " + in_quotes(descr),
                "convert it with astype to integers or floats");
  if (shape.empty() || shape.size() > 2)
    throw Error(name, "has " + pluralize(std::ssize(shape), "dimension"), "give it one or two");
  require_npy_size(size() * element_bytes, std::ssize(bytes), name);
}

TypedColumn NumberArray::read(std::int64_t first, std::int64_t count, std::int64_t stride) const {
  TypedColumn column;
  with_type(std::string_view(descr).substr(1), [&]<class T>(T value) {
    using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
    auto& values = column.values.emplace<std::vector<Wide>>(count);
    for (std::int64_t i = 0, at = first; i < count; ++i, at += stride) {
      const std::int64_t stored_at = fortran_order ? at % width() * rows() + at / width() : at;
      std::memcpy(&value, &bytes[stored_at * sizeof value], sizeof value);
      if (descr[0] == '>') std::ranges::reverse(std::as_writable_bytes(std::span(&value, 1)));
      if constexpr (std::is_same_v<T, Half>) {
        values[i] = to_float(value);
      } else {
        values[i] = value;  // NOLINT(bugprone-signed-char-misuse): i1 is a number.
      }
    }
    column.exact_below = sizeof value == 2 ? 0x1p11 : sizeof value == 4 ? 0x1p24 : 0x1p53;
  });
  // The pages before these elements are given back, so memory follows the block and not the file.
  constexpr std::uintptr_t kWindow = 1 << 21;
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(bytes.data()) % kWindow;
  const std::uintptr_t passed = size() == 0 ? 0 : bytes.size() / size() * first;
  if (is_mapped && passed > skipped + 2 * kWindow) {
    const char* start = &bytes[skipped + ((passed - skipped) / kWindow - 2) * kWindow];
    madvise(const_cast<char*>(start), 2 * kWindow, MADV_DONTNEED);
  }
  return column;
}

std::vector<std::int64_t> NumberArray::integers(std::int64_t first, std::int64_t count) const {
  TypedColumn column = read(first, count);
  if (column.values.index() == 0) return std::move(get<0>(column.values));
  std::vector<std::int64_t> whole;
  for (const double value : get<1>(column.values)) {
    if (value != std::floor(value) || !(std::abs(value) < column.exact_below))
      throw Error(name, "has a float that is not whole, or may have lost digits",
                  "save it as integers");
    whole.push_back(static_cast<std::int64_t>(value));
  }
  return whole;
}

Source open_array_set(const ArraySet& set, const ImportOptions& options) {
  const auto all = std::make_shared<const Columns>(set, options.features);
  const auto open = [all, name = set.name](const std::vector<KeptColumn>& fields) {
    std::vector<Reader> readers;
    for (const std::size_t c : all->layout.require(fields, name)) {
      if (c >= all->readers.size())
        throw Error(name,
                    fmt::format("its array {} cannot be chosen by number",
                                in_quotes(all->layout.columns[c])),
                    "give its name");
      readers.push_back(all->readers[c]);
    }
    const std::int64_t per_sample = all->values / std::max<std::int64_t>(1, all->samples);
    const std::int64_t at_once = 1 + kBlockValues / (std::ssize(readers) + per_sample);
    return [=, done = std::int64_t{0}]() mutable -> Block {
      if (done >= all->samples) return {};
      const std::int64_t first = std::exchange(done, std::min(all->samples, done + at_once));
      std::vector<TypedColumn> columns;
      for (Reader& read : readers) columns.push_back(read(first, done - first));
      return typed_block(std::move(columns), first, ratio(done, all->samples));
    };
  };
  return {set.name, all->layout, open};
}

}  // namespace embsim
