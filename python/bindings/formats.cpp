#include "python/bindings/formats.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "traces/import/arrays.h"

// An import reads these sources on any of its threads, without the GIL. What the package has opened
// outlives the import, and is only looked at and iterated.

namespace embsim::python {
namespace {

/// Ends a job at files that the package has yet to open. This is no failure, so it passes the
/// handlers of `std::exception`.
struct Unopened {};

Error error_of(nb::handle error) {
  const auto part = [&](const char* name) { return text_of(error.attr(name), name); };
  return {part("place"), part("cause"), part("hint")};
}

/// Does the work with the GIL, and gives Python's `Error` as the library's.
template <class Work>
auto with_gil(const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(error_class())) throw;
    throw error_of(error.value());
  }
}

template <class T>
std::vector<T> copy_of(nb::handle array) {
  const auto flat = nb::cast<nb::ndarray<const T, nb::c_contig>>(array, /*convert=*/false);
  return {flat.data(), flat.data() + flat.size()};
}

/// Copies an `_arrow.Column`.
TypedColumn column_of(nb::handle given) {
  TypedColumn column{
      copy_of<std::int64_t>(given.attr("starts")), {}, nb::cast<double>(given.attr("exact_below"))};
  const nb::object values = given.attr("values");
  if (const nb::object text = given.attr("text"); !text.is_none()) {
    const std::vector<std::int64_t> bounds = copy_of<std::int64_t>(values);
    const char* bytes = nb::bytes(text).c_str();
    auto& strings = column.values.emplace<2>();
    for (std::size_t s = 0; s + 1 < bounds.size(); ++s)
      strings.emplace_back(bytes + bounds[s], bytes + bounds[s + 1]);
  } else if (nb::isinstance<nb::ndarray<const double>>(values)) {
    column.values = copy_of<double>(values);
  } else {
    column.values = copy_of<std::int64_t>(values);
  }
  return column;
}

std::function<Block()> read_blocks(nb::handle table, const std::vector<std::size_t>& columns,
                                   const std::vector<KeptColumn>& fields) {
  constexpr std::array kRoles{"ids", "dense", "label", "timestamp", "bag_key", "sort_key"};
  nb::list wanted;
  for (std::size_t f = 0; f < fields.size(); ++f)
    wanted.append(nb::make_tuple(columns[f], kRoles[static_cast<int>(fields[f].role)]));
  table.attr("wanted") = wanted;
  const std::shared_ptr<nb::iterator> blocks(new nb::iterator(nb::iter(table)),
                                             [](auto* held) { with_gil([&] { delete held; }); });
  return [blocks, done = std::int64_t{0}]() mutable {
    return with_gil([&]() -> Block {
      if (++*blocks == nb::iterator::sentinel()) return {};
      const nb::handle block = **blocks;
      std::vector<TypedColumn> read;
      for (const nb::handle column : block[0]) read.push_back(column_of(column));
      const std::int64_t first = std::exchange(done, done + std::ssize(read.front().starts) - 1);
      return {[first, values = std::move(read)](Converter& converter) mutable {
                converter.add_columns(std::move(values), first);
              },
              nb::cast<double>(block[1])};
    });
  };
}

/// Wraps an `_arrow.ArrowTable`. Only an import's first source chooses the columns.
Source table_source(nb::handle table, bool is_first) {
  using Texts = std::vector<std::string>;
  const std::string name = text_of(table.attr("name"), "name");
  Layout layout{"parquet", nb::cast<std::string>(table.attr("description")),
                nb::cast<Texts>(table.attr("columns"))};
  const auto sample = [&](std::size_t column) {
    return nb::cast<Texts>(nb::list(nb::object(table.attr("samples")[column])));
  };
  if (is_first) layout.guess_roles(sample);
  return {
      name, layout, [name, layout, table](const std::vector<KeptColumn>& fields) {
        return with_gil([&] { return read_blocks(table, layout.require(fields, name), fields); });
      }};
}

/// Wraps a `_sources.ArraySet`.
Source array_source(nb::handle given, const Request& request) {
  ArraySet set{text_of(given[0], "name")};
  for (const auto [key, array] : nb::dict(given[1])) {
    const std::string member = text_of(key, set.name);
    if (!set.takes(member, request)) continue;
    const AnyView bytes = Array(array[2]).view;
    set.add(member, {fmt::format("{}: {}", set.name, member), nb::cast<std::string>(array[0]),
                     nb::cast<std::vector<std::int64_t>>(array[1]),
                     /*fortran_order=*/false,
                     std::string_view(static_cast<const char*>(bytes.data()), bytes.size()),
                     /*owner=*/nullptr});
  }
  return open_array_set(set, request.options);
}

std::vector<Source> sources_of(nb::handle opened, const Request& request) {
  if (!nb::isinstance<nb::list>(opened)) throw error_of(opened);
  std::vector<Source> sources;
  for (const nb::handle one : opened)
    sources.push_back(request.format == "torch" ? array_source(one, request)
                                                : table_source(one, sources.empty()));
  return sources;
}

}  // namespace

void Foreign::attempt(const std::function<void(const ImportOptions&)>& job) {
  ImportOptions defaults;
  for (const Input& file : files) defaults.files.push_back(file.path);  // A pipe is empty by now.
  defaults.open_foreign = [this](const Request& request) {
    if (opened.is_valid()) return with_gil([&] { return sources_of(opened, request); });
    format = request.format;
    for (const Input& input : request.inputs) {
      std::error_code reported_when_opened;
      files.push_back(is_regular_file(input.path, reported_when_opened) ? uncompressed(input)
                                                                        : input);
    }
    throw Unopened();
  };
  try {
    job(defaults);
  } catch (const Unopened&) {
    return;
  }
}

void bind_formats(nb::module_& module) {
  nb::class_<Foreign>(module, "Foreign")
      .def(nb::init<>())
      .def_rw("opened", &Foreign::opened)
      .def_ro("format", &Foreign::format)
      .def_prop_ro("files", [](const Foreign& self) {
        nb::list files;
        for (const Input& file : self.files)
          files.append(nb::make_tuple(to_python(file.path), to_python(file.name)));
        return files;
      });
}

}  // namespace embsim::python
