#include "tests/traces/importing.h"

#include <archive.h>
#include <archive_entry.h>

#include "core/base/files.h"

namespace embsim::test {
namespace {

template <class Choose>
std::string archived(const Files& members, const Choose& choose_format) {
  std::size_t size = 1 << 12;
  for (const auto& [name, content] : members) size += 1000 + 2 * content.size();
  std::string bytes(size, 0);
  archive* writer = archive_write_new();
  choose_format(writer);
  archive_write_set_bytes_in_last_block(writer, 1);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &size);
  for (const auto& [name, content] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(content));
    archive_write_header(writer, entry);
    archive_write_data(writer, content.data(), content.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes.substr(0, size);
}

}  // namespace

Imported import_files(const Files& files, ImportOptions options, std::size_t named) {
  const Scratch scratch;
  for (const auto& [name, content] : files) {
    const auto path = scratch.write(name, content);
    if (name.ends_with(".toml")) {
      options.tables_file = path;
    } else if (options.files.size() < named) {
      options.files.push_back(path);
    }
  }
  const auto path = scratch / "t.h5";
  try {
    return {import_trace(options, path), TraceReader(path).schema(), read_all(path),
            read_all(path, true).at(0).sparse.indices, read_file(path)};
  } catch (const Error&) {
    CHECK(scratch.files().size() == files.size());
    throw;
  }
}

Imported import_texts(const std::vector<std::string>& texts, ImportOptions options,
                      const std::string& tables) {
  Files files;
  for (const std::string& text : texts)
    files.emplace_back(std::to_string(files.size()) + ".csv", text);
  if (!tables.empty()) files.emplace_back("tables.toml", tables);
  return import_files(files, std::move(options));
}

Imported import_column(const std::string& cells, ImportOptions options) {
  options.columns = {"id"};
  return import_texts({"id\n" + cells}, options);
}

std::string gzipped(const std::string& text) {
  return archived({{"a", text}}, [](archive* writer) {
    archive_write_set_format_raw(writer);
    archive_write_add_filter_gzip(writer);
  });
}

std::string zstd_of(const std::string& text) {
  return archived({{"a", text}}, [](archive* writer) {
    archive_write_set_format_raw(writer);
    archive_write_add_filter_zstd(writer);
  });
}

std::string zipped(const Files& members, bool deflate) {
  return archived(members, [&](archive* writer) {
    archive_write_set_format_zip(writer);
    archive_write_set_options(writer,
                              deflate ? "zip:compression=deflate" : "zip:compression=store");
  });
}

std::string utf16_of(const std::string& text, bool big_endian) {
  std::string wide;
  for (const char c : text) wide += big_endian ? std::string{0, c} : std::string{c, 0};
  return wide;
}

}  // namespace embsim::test
