#include "tests/support/support.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "core/base/text.h"
#include "embsim/backends.h"

namespace embsim::test {

namespace fs = std::filesystem;

std::vector<std::string> backend_names() {
  if (const char* only = std::getenv("EMBSIM_TEST_BACKEND")) return {only};
  std::vector<std::string> names;
  for (const BackendStatus& backend : list_backends()) {
    if (backend.why_unavailable.empty()) names.push_back(backend.name);
  }
#ifdef __SANITIZE_THREAD__
  std::erase(names, "emulated");  // ThreadSanitizer cannot follow its fibers.
#endif
  return names;
}

std::unique_ptr<Stream> stream_on(const std::string& backend, const StreamOptions& options) {
  return find_backend(backend).make_stream(options);
}

Scratch::Scratch() {
  std::string pattern = fs::temp_directory_path() / "embsim-test-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Scratch::write(const std::string& name, const std::string& content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

std::vector<std::string> Scratch::files() const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path_)) names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

fs::path program_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

fs::path source_file(const std::string& name) { return program_folder() / "test-files" / name; }

std::optional<std::filesystem::path> test_data() {
  if (const char* folder = std::getenv("EMBSIM_TEST_DATA")) return folder;
  WARN("skipped: EMBSIM_TEST_DATA is not set");
  return std::nullopt;
}

std::vector<TraceBatch> read_all(const fs::path& path, bool raw) {
  TraceReader trace(path);
  std::vector<TraceBatch> batches(trace.batches());
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    raw ? trace.read_raw(b, batches[b]) : trace.read(b, batches[b]);
  }
  return batches;
}

std::string npy_bytes(const std::string& descr, const std::string& shape, ConstAnyView values) {
  const std::string header = fmt::format(
      "{:<117}\n",
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", descr, shape));
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + header +
         std::string(static_cast<const char*>(values.data()), values.bytes());
}

}  // namespace embsim::test
