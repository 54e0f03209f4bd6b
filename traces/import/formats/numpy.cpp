#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "traces/import/arrays.h"
#include "traces/npy.h"

// The .npy and .npz files of an import are grouped into sets of arrays by the roles in their names.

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
    if (suffix == "_multi_hot" || suffix == "_contig_freq") suffix.clear();  // TorchRec adds these.
  }

  std::string prefix;
  std::string role;    ///< The role that the name has, if any.
  std::string suffix;  ///< What follows the role, as in indices_3.npy.
};

/// A file's bytes. A mapping needs no open file, and outlives a temporary one.
struct Mapping {
  explicit Mapping(const Input& input) {
    const std::size_t size = file_size(input.path);
    const int file = open(input.path.c_str(), O_RDONLY | O_CLOEXEC);
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    if (start == MAP_FAILED)
      throw Error(input.name, "is empty, or cannot be mapped", "copy it to a local disk");
    owner = {start, [size](void* mapped) { munmap(mapped, size); }};
    bytes = {static_cast<const char*>(start), size};
  }

  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

NumberArray array_in(const Mapping& file, const std::string& name) {
  const NpyHeader header(file.bytes, name);
  return {name,
          header.descr,
          header.shape,
          header.fortran_order,
          file.bytes.substr(header.bytes),
          file.owner,
          /*is_mapped=*/true};
}

/// Adds the members of an .npz file to the set, or the one array of a .npy file under `role`.
void add_file(const Input& input, const std::string& role, const Request& request, ArraySet& set) {
  const Mapping file(uncompressed(input));
  if (!file.bytes.starts_with("PK")) return set.add(role, array_in(file, input.name));
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_read_new(), archive_read_free);
  const auto require = [&](std::int64_t status) {
    if (status < 0)
      throw Error(input.name, "its zip data is truncated or damaged", "save it again");
    return status;
  };
  archive_read_support_format_zip_seekable(zip.get());
  require(archive_read_open_memory(zip.get(), file.bytes.data(), file.bytes.size()));
  for (archive_entry* entry = nullptr;
       require(archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    const char* given = archive_entry_pathname(entry);
    const fs::path path = given == nullptr ? "?" : given;
    if (path.extension() != ".npy")
      throw Error(
          input.name,
          "is a zip archive of other files than NumPy arrays, such as " + in_quotes(path.string()),
          "unpack it; save a workbook as CSV");
    if (!set.takes(path.stem(), request)) continue;
    const std::string name = input.name + ": " + path.string();
    // A member that is not compressed is read where it lies, once its checksum has been checked.
    Mapping member = file;
    if (!absl::StrContains(archive_format_name(zip.get()), "uncompressed")) {
      member = Mapping(spooled(name, [&](std::span<char> to) {
        return require(archive_read_data(zip.get(), to.data(), to.size()));
      }));
    } else {
      const void* data = nullptr;
      std::size_t size = 0;
      la_int64_t offset = 0;
      require(archive_read_data_block(zip.get(), &data, &size, &offset));
      member.bytes = {static_cast<const char*>(data), size};
      while (require(archive_read_data_block(zip.get(), &data, &size, &offset)) != ARCHIVE_EOF)
        continue;
    }
    set.add(path.stem(), array_in(member, name));
  }
}

const NumberArray* find(const ArraySet& set, std::string_view role) {
  const auto found = std::ranges::find(set.arrays, role, [](auto& entry) { return entry.first; });
  return found == set.arrays.end() ? nullptr : &found->second;
}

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
  array.require_numbers();
  const Name parts(key + ".");
  const std::string role = key == "values"                        ? "indices"
                           : parts.role.empty() || names_ids(key) ? key
                                                                  : parts.role;
  if (const NumberArray* other = find(*this, role))
    throw Error(array.name, fmt::format("holds {}, and so does {}", role, other->name),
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
    add_file(input, name.role.empty() ? "sparse" : name.role, request, own->second);
    if (name.role == "sparse" || name.role == "indices") own->second.name = input.name;
  }
  std::vector<Source> sources;
  for (auto& [name, set] : sets) {
    for (const std::string_view role : std::span(kRoles).subspan(find(set, "indices") ? 2 : 5)) {
      const fs::path path = fmt::format("{}{}{}.npy", name.prefix, role, name.suffix);
      std::error_code is_absent;
      if (!name.role.empty() && !find(set, role) && is_regular_file(path, is_absent))
        add_file({path.string(), path}, std::string(role), request, set);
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
