#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/trace.h"
#include "tests/support/errors.h"

namespace embsim::test {

/// The backends that can run here, so that one test body covers them all. The environment
/// variable EMBSIM_TEST_BACKEND names one instead.
std::vector<std::string> backend_names();
#define EACH_BACKEND() GENERATE(from_range(::embsim::test::backend_names()))

std::unique_ptr<Stream> stream_on(const std::string& backend, const StreamOptions& options = {});

template <class T>
Buffer<T> upload(Stream& stream, const std::vector<T>& values) {
  Buffer<T> buffer(stream.backend());
  buffer.assign(stream, values);
  return buffer;
}

/// A folder that goes away with its owner.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path write(const std::string& name, const std::string& content) const;
  /// The names of its files, sorted.
  std::vector<std::string> files() const;

 private:
  std::filesystem::path path_;
};

/// The folder of this program, in which `embsim` and the tests' other programs are too.
std::filesystem::path program_folder();

/// A file under tests/.
std::filesystem::path source_file(const std::string& name);

/// The folder of public data. If there is none, it tells CTest that the test is skipped.
std::optional<std::filesystem::path> test_data();

/// Every batch of a trace, with rows or with raw ids.
std::vector<TraceBatch> read_all(const std::filesystem::path& path, bool raw = false);

/// The bytes of a .npy file.
std::string npy_bytes(const std::string& descr, const std::string& shape, ConstAnyView values);

}  // namespace embsim::test
