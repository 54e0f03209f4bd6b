#include "traces/import/array_set.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "embsim/error.h"
#include "traces/import/cells.h"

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

  bool same_set(const Name& other) const {
    return prefix == other.prefix && suffix == other.suffix;
  }

  std::string prefix;
  std::string role;    ///< Empty if the name has none.
  std::string suffix;  ///< As in indices_3.npy.
};

void add(ArraySet& set, const std::string& role, const Input& input) {
  const auto [entry, is_new] = set.arrays.emplace(role, input);
  if (is_new) return;
  throw Error(input.name, fmt::format("holds {}, and so does {}", role, entry->second.name),
              "name each once");
}

void add_members(ArraySet& set, const Input& archive) {
  std::map<std::uint64_t, Input> numbered;
  for (const Input& member : members_of(archive)) {
    const fs::path path = member.member;
    if (path.extension() != ".npy") {
      throw Error(
          archive.name,
          "is a zip archive of other files than NumPy arrays, such as " + in_quotes(member.member),
          "unpack it; save a workbook as CSV");
    }
    const std::string stem = path.stem().string();
    const std::string role = stem == "values" ? "indices" : Name(path).role;
    if (const auto number = cells::as_decimal(stem) ? cells::value_of(stem, 10) : std::nullopt) {
      numbered.emplace(*number, member);
    } else if (!role.empty()) {
      add(set, role, member);
    } else {
      throw Error(member.name, "its name does not say what it holds",
                  "name the members 0, 1, 2 and so on, or from " + joined(kRoles));
    }
  }
  for (const auto& [number, member] : numbered) {
    if (number != set.numbered.size()) {
      throw Error(archive.name,
                  fmt::format("has {}.npy, but no {}.npy", number, set.numbered.size()),
                  "number the features from 0");
    }
    set.numbered.push_back(member);
  }
}

void add_siblings(ArraySet& set, const Name& name) {
  if (name.role.empty()) return;
  for (const std::string_view role :
       std::span(kRoles).subspan(set.arrays.contains("indices") ? 2 : 5)) {
    const fs::path path = fmt::format("{}{}{}.npy", name.prefix, role, name.suffix);
    std::error_code is_absent;
    if (fs::is_regular_file(path, is_absent)) set.arrays.emplace(role, Input{path.string(), path});
  }
}

}  // namespace

std::vector<ArraySet> gather_arrays(const std::vector<Input>& inputs) {
  std::vector<ArraySet> sets;
  std::vector<Name> names;
  for (const Input& input : inputs) {
    const Name name(input.copy ? "" : input.path);
    auto known =
        name.role.empty()
            ? names.end()
            : std::ranges::find_if(names, [&](const Name& other) { return other.same_set(name); });
    if (known == names.end()) {
      known = names.insert(known, name);
      sets.push_back({input.name});
    }
    ArraySet& set = sets[known - names.begin()];
    if (open_bytes(input)->take(2) == "PK") {
      add_members(set, input);
    } else {
      add(set, name.role.empty() ? "sparse" : name.role, input);
    }
    if (name.role == "sparse" || name.role == "indices") set.name = input.name;
  }
  for (std::size_t s = 0; s < sets.size(); ++s) add_siblings(sets[s], names[s]);
  return sets;
}

}  // namespace embsim
