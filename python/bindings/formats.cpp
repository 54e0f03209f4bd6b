#include <algorithm>

#include "core/share.h"
#include "python/bindings/call.h"
#include "traces/import/converter.h"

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

/// Some rows of a column, each with any number of cells.
struct Cells {
  /// From `_parquet.Cells`.
  explicit Cells(nb::handle cells) {
    for (const auto& [name, starts] : {std::pair("rows", &row_starts), {"cells", &cell_starts}}) {
      const Array array(cells.attr(name), name, {DType::int64});
      starts->assign(typed<std::int64_t>(array.view).begin(),
                     typed<std::int64_t>(array.view).end());
    }
    const nb::bytes bytes(cells.attr("text"));
    text.assign(bytes.c_str(), bytes.size());
  }

  std::int64_t rows() const { return std::ssize(row_starts) - 1; }

  void copy_row(std::int64_t row, std::vector<std::string>& to) const {
    to.clear();
    for (std::int64_t c = row_starts[row]; c < row_starts[row + 1]; ++c)
      to.emplace_back(text, cell_starts[c], cell_starts[c + 1] - cell_starts[c]);
  }

  std::vector<std::int64_t> row_starts;
  std::vector<std::int64_t> cell_starts;
  std::string text;
};

void add_rows(const std::vector<Cells>& columns, std::int64_t first_row, Converter& converter) {
  converter.survey.absent.assign(columns.size(), false);
  std::vector<std::vector<std::string>> cells(columns.size());
  for (std::int64_t row = 0; row < columns.front().rows(); ++row) {
    for (std::size_t c = 0; c < columns.size(); ++c) columns[c].copy_row(row, cells[c]);
    converter.add_row(first_row + row + 1, cells);
  }
}

Layout lay_out(const nb::object& file) {
  Layout layout{"parquet", "Parquet"};
  convert(file.attr("columns"), "columns", layout.columns);
  layout.guess_roles([&](std::size_t column) {
    std::vector<std::string> cells;
    convert(file.attr("sample")(column), "cells", cells);
    return cells;
  });
  if (std::ranges::count(layout.columns, "dense") > 0)
    layout.defaults.push_back({Field::Role::dense, "dense"});
  return layout;
}

std::function<Block()> read_blocks(const nb::object& file, const Layout& layout,
                                   const std::vector<Field>& fields, const std::string& name) {
  nb::list wanted;
  for (const Field& field : fields) {
    const bool is_key = field.role == Field::Role::ids || field.role == Field::Role::bag_key;
    wanted.append(nb::make_tuple(layout.require(field.column, name), is_key));
  }
  return [blocks = shared(file.attr("blocks")(wanted)), first_row = std::int64_t{0},
          rows = nb::cast<std::int64_t>(file.attr("rows"))]() mutable {
    return with_gil([&]() -> Block {
      const nb::object block = nb::module_::import_("builtins").attr("next")(*blocks, nb::none());
      if (block.is_none()) return {};
      std::vector<Cells> columns;
      for (const nb::handle cells : block) columns.emplace_back(cells);
      const std::int64_t first = std::exchange(first_row, first_row + columns.front().rows());
      return {[first, cells = std::move(columns)](Converter& converter) {
                add_rows(cells, first, converter);
              },
              share(first_row, rows)};
    });
  };
}

Source open_parquet(const Input& given) {
  const Input input = uncompressed(given);
  return with_gil([&]() -> Source {
    const auto file =
        shared(nb::module_::import_("embsim._parquet")
                   .attr("ParquetFile")(to_python(input.path.string()), to_python(input.name)));
    const Layout layout = lay_out(*file);
    return {input.name, layout, [=](const std::vector<Field>& fields) {
              return with_gil([&] { return read_blocks(*file, layout, fields, input.name); });
            }};
  });
}

std::vector<Input> convert_torch(const std::vector<Input>& given) {
  std::vector<Input> archives;
  for (auto next = given.begin(); next != given.end();) {
    const auto copy = std::make_shared<const TemporaryFile>(".npz");
    archives.push_back({next->name, copy->path(), "", copy});
    // A file with one tensor may go with the next ones.
    auto arrays = with_gil(
        [] { return shared(nb::module_::import_("embsim._torch_files").attr("Arrays")()); });
    for (bool whole = false; !whole && next != given.end(); ++next) {
      const Input input = uncompressed(*next);
      whole = with_gil([&] {
        const nb::object after =
            next + 1 == given.end() ? nb::none() : nb::object(to_python(next[1].name));
        return nb::cast<bool>(
            arrays->attr("add")(to_python(input.path.string()), to_python(input.name), after));
      });
    }
    with_gil([&] { arrays->attr("save")(to_python(copy->path())); });
  }
  return archives;
}

}  // namespace

void offer_formats() { python_formats() = {open_parquet, convert_torch}; }

}  // namespace embsim::python
