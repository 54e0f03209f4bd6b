#include <nanobind/ndarray.h>

#include <algorithm>

#include "core/base/ratio.h"
#include "python/bindings/call.h"
#include "traces/import/arrays.h"

// An import calls these on any of its threads, without the GIL.

namespace embsim::python {
namespace {

/// Calls Python, and gives its `Error` as the library's.
template <class Work>
auto with_gil(const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("embsim._errors").attr("Error"))) throw;
    const auto part = [&](const char* name) {
      return path_of(error.value().attr(name), name).string();
    };
    throw Error(part("place"), part("cause"), part("hint"));
  }
}

/// An object that can be dropped without the GIL.
std::shared_ptr<nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

template <class T>
std::vector<T> elements_of(nb::handle array) {
  const auto flat = nb::cast<nb::ndarray<const T, nb::ndim<1>, nb::c_contig>>(array);
  return {flat.data(), flat.data() + flat.size()};
}

/// From an `_arrow.Column`.
TypedColumn column_of(nb::handle given) {
  TypedColumn column{elements_of<std::int64_t>(given.attr("starts")),
                     {},
                     nb::cast<double>(given.attr("exact_below"))};
  const nb::object values = given.attr("values");
  if (const nb::object text = given.attr("text"); !text.is_none()) {
    const std::vector<std::int64_t> bounds = elements_of<std::int64_t>(values);
    const char* bytes = nb::bytes(text).c_str();
    auto& strings = column.values.emplace<2>();
    for (std::size_t s = 0; s + 1 < bounds.size(); ++s)
      strings.emplace_back(bytes + bounds[s], bytes + bounds[s + 1]);
  } else if (nb::cast<std::string>(values.attr("dtype").attr("kind")) == "f") {
    column.values = elements_of<double>(values);
  } else {
    column.values = elements_of<std::int64_t>(values);
  }
  return column;
}

std::function<Block()> read_blocks(const nb::object& table, const std::vector<std::size_t>& columns,
                                   const std::vector<KeptColumn>& fields) {
  constexpr std::array kRoles{"ids", "dense", "label", "timestamp", "bag_key", "sort_key"};
  nb::list wanted;
  for (std::size_t f = 0; f < fields.size(); ++f)
    wanted.append(nb::make_tuple(columns[f], kRoles[static_cast<int>(fields[f].role)]));
  return [blocks = shared(table.attr("blocks")(wanted)), done = std::int64_t{0},
          rows = nb::cast<std::int64_t>(table.attr("count_rows")())]() mutable {
    return with_gil([&]() -> Block {
      const nb::object block = nb::module_::import_("builtins").attr("next")(*blocks, nb::none());
      if (block.is_none()) return {};
      std::vector<TypedColumn> read;
      for (const nb::handle column : block) read.push_back(column_of(column));
      const std::int64_t first = std::exchange(done, done + std::ssize(read.front().starts) - 1);
      return {[first, values = std::move(read)](Converter& converter) mutable {
                converter.add_columns(std::move(values), first);
              },
              ratio(done, rows)};
    });
  };
}

/// From an `_arrow.ArrowTable`. Only an import's first source chooses the columns.
Source table_source(nb::handle table, bool is_first, const std::vector<Input>& copies) {
  const std::string name = path_of(table.attr("name"), "name");
  Layout layout{"parquet", nb::cast<std::string>(table.attr("description"))};
  convert(table.attr("columns"), "columns", layout.columns);
  const auto sample = [&](std::size_t column) {
    std::vector<std::string> cells;
    convert(table.attr("sample")(column), "cells", cells);
    return cells;
  };
  if (is_first) layout.guess_roles(sample);
  return {
      name, layout,
      [name, layout, kept = copies,
       held = shared(nb::borrow(table))](const std::vector<KeptColumn>& fields) {
        return with_gil([&] { return read_blocks(*held, layout.require(fields, name), fields); });
      }};
}

/// From a name, and a dict of contiguous NumPy arrays.
ArraySet array_set_of(nb::handle named, const Request& request) {
  ArraySet set{path_of(named[0], "name")};
  for (const auto [key, array] : nb::dict(named[1])) {
    const auto member = nb::cast<std::string>(key);
    if (!set.takes(member, request)) continue;
    const auto bytes =
        nb::cast<nb::ndarray<const std::uint8_t>>(array.attr("reshape")(-1).attr("view")("uint8"));
    std::vector<std::int64_t> shape;
    convert(array.attr("shape"), "shape", shape);
    set.add(member, {fmt::format("{}: {}", set.name, member),
                     nb::cast<std::string>(array.attr("dtype").attr("str")),
                     shape,
                     /*fortran_order=*/false,
                     {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                     shared(nb::borrow(array))});
  }
  return set;
}

}  // namespace

decltype(ImportOptions::open_foreign) foreign_formats(nb::handle open) {
  return [open](const Request& request) {
    std::vector<Input> inputs = request.inputs;
    std::vector<Input> copies;  // They must last as long as the sources.
    for (Input& input : inputs) {
      if (std::error_code in_memory; is_regular_file(input.path, in_memory))
        input = uncompressed(input);
      if (input.copy) copies.push_back(input);
    }
    return with_gil([&] {
      nb::list files;
      for (const Input& input : inputs)
        files.append(nb::make_tuple(to_python(input.path.string()), to_python(input.name)));
      std::vector<Source> sources;
      for (const nb::handle opened : open(request.format, files)) {
        sources.push_back(nb::isinstance<nb::tuple>(opened)
                              ? open_array_set(array_set_of(opened, request), request.options)
                              : table_source(opened, sources.empty(), copies));
      }
      return sources;
    });
  };
}

}  // namespace embsim::python
