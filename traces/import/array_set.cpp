#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "traces/import/arrays.h"

namespace embsim {
namespace {

namespace fs = std::filesystem;

constexpr auto kRoles = std::to_array<std::string_view>(
    {"sparse", "indices", "offsets", "lengths", "weights", "labels", "dense", "timestamps"});

/// A name taken apart: data/day_0_ and sparse, of data/day_0_sparse_multi_hot.npz.
struct Name {
  explicit Name(const fs::path& path) {
    const std::string file = path.filename().string();
    const std::string lower = absl::AsciiStrToLower(file);
    std::size_t start = std::string::npos;
    std::size_t end = 0;
    for (const std::string_view word : kRoles) {
      const std::string_view singular =
          word == "indices" || !word.ends_with('s') ? word : word.substr(0, word.size() - 1);
      const std::size_t at = lower.rfind(singular);
      if (at == std::string::npos || (start != std::string::npos && at < start)) continue;
      start = at;
      end = at + (lower.find(word, at) == at ? word.size() : singular.size());
      role = word;
    }
    prefix = (path.parent_path() / file.substr(0, start)).string();
    if (!role.empty()) suffix = file.substr(end, file.find('.', end) - end);
    if (suffix == "_multi_hot" || suffix == "_contig_freq") suffix.clear();  // TorchRec's.
  }

  std::string prefix;
  std::string role;    ///< Empty if the name has none.
  std::string suffix;  ///< As in indices_3.npy.
};

}  // namespace

bool ArraySet::takes(const std::string& key, const Request& request) {
  const auto is_key = [&](const std::string& word) { return absl::EqualsIgnoreCase(word, key); };
  const auto is_feature = [](std::string word) {  // Such as 3 or C3.
    return cells::as_decimal(word.erase(0, word.find_first_not_of("cC"))).has_value();
  };
  const std::string role = Name(key + ".").role;
  const std::vector<std::string>& columns = request.options.columns;
  const bool by_names = !columns.empty() && !is_feature(columns[0].substr(0, columns[0].find('-')));
  const bool has_use = by_names
                           ? role != "weights" && (role == key || role == key + "s")
                           : !role.empty() || key == "values" || names_ids(key) || is_feature(key);
  if (has_use || std::ranges::any_of(request.wanted, is_key)) return true;
  left_out.push_back(key);
  return false;
}

void ArraySet::add(const std::string& key, NumberArray array) {
  const Name parts(key + ".");
  const std::string role = key == "values"                        ? "indices"
                           : parts.role.empty() || names_ids(key) ? key
                                                                  : parts.role;
  if (const auto other = std::ranges::find(arrays, role, [](auto& entry) { return entry.first; });
      other != arrays.end())
    throw Error(array.name, fmt::format("holds {}, and so does {}", role, other->second.name),
                "name each once");
  arrays.emplace_back(role, std::move(array));
}

// Files go together by the ends of their names: day_0_sparse.npy brings day_0_dense.npy.
std::vector<Source> open_arrays(const Request& request) {
  std::vector<std::pair<Name, ArraySet>> sets;
  for (const Input& input : request.inputs) {
    const Name name(input.copy ? "" : input.path);
    auto own = std::ranges::find_if(sets, [&](const auto& other) {
      return !name.role.empty() && other.first.prefix == name.prefix &&
             other.first.suffix == name.suffix;
    });
    if (own == sets.end()) own = sets.insert(own, {name, {input.name}});
    const ArraySet file = map_arrays(input, request);
    own->second.left_out = file.left_out;
    for (const auto& [key, array] : file.arrays)
      own->second.add(!key.empty() ? key : name.role.empty() ? "sparse" : name.role, array);
    if (name.role == "sparse" || name.role == "indices") own->second.name = input.name;
  }
  std::vector<Source> sources;
  for (auto& [name, set] : sets) {
    const auto has = [&arrays = set.arrays](std::string_view role) {
      return std::ranges::count(arrays, role, [](auto& entry) { return entry.first; }) > 0;
    };
    for (const std::string_view role : std::span(kRoles).subspan(has("indices") ? 2 : 5)) {
      const fs::path path = fmt::format("{}{}{}.npy", name.prefix, role, name.suffix);
      if (std::error_code is_absent;
          !name.role.empty() && !has(role) && is_regular_file(path, is_absent))
        set.add(std::string(role), map_arrays({path.string(), path}, request).arrays.at(0).second);
    }
    Layout& layout = sources.emplace_back(open_array_set(set, request.options)).layout;
    if (sources.size() == 2 && layout.columns.size() == 1)
      layout.notes.push_back(set.name +
                             ": its ids follow the first file's, in the same table; for several "
                             "features, stack them as columns");
    if (const Source& first = sources.front(); layout.description != first.layout.description)
      throw Error(set.name,
                  fmt::format("is {}, but {} is {}", layout.description, first.name,
                              first.layout.description),
                  "import them apart");
  }
  return sources;
}

}  // namespace embsim
