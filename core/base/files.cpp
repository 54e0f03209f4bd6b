#include "core/base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <iterator>
#include <random>
#include <system_error>

#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

namespace fs = std::filesystem;

/// The scratch files that a signal should remove. Any beyond these go only with their owners.
std::array<std::atomic<const char*>, 16> scratch_files;

void replace_entry(const char* from, const char* to) {
  for (auto& entry : scratch_files) {
    const char* expected = from;
    if (entry.compare_exchange_strong(expected, to)) return;
  }
}

bool sync_to_disk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool on_disk = descriptor >= 0 && fsync(descriptor) == 0;
  if (descriptor >= 0) close(descriptor);
  return on_disk;
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

bool have_same_bytes(const fs::path& one, const fs::path& other) {
  std::ifstream first(one, std::ios::binary);
  std::ifstream second(other, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return first && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

/// It names the host, since processes on others may share the folder and have the same numbers.
std::string scratch_suffix() {
  utsname system{};
  uname(&system);
  return fmt::format(".{}.partial", static_cast<const char*>(system.nodename));
}

std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace

std::ifstream open_input(const fs::path& path) {
  std::error_code problem;
  const fs::file_status status = fs::status(path, problem);
  if (problem) throw Error(path.string(), problem.message(), "check the path");
  if (fs::is_directory(status)) throw Error(path.string(), "is a folder", "name a file in it");
  if (!fs::is_regular_file(status)) {
    throw Error(path.string(), "is a pipe or a device", "save its content to a file first");
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(path.string(), last_system_error(), "check the file's permissions");
  return file;
}

std::string read_file(const fs::path& path) {
  std::ifstream file = open_input(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string read_start(const fs::path& path, std::size_t most) {
  std::string start(most, '\0');
  start.resize(open_input(path).read(start.data(), std::ssize(start)).gcount());
  return start;
}

std::string built_in_or_file(const std::string& name, std::span<const BuiltInFile> built_in,
                             const std::string& option) {
  std::vector<std::string_view> names;
  for (const BuiltInFile& file : built_in) {
    if (file.name == name) return std::string(file.text);
    names.push_back(file.name);
  }
  std::error_code is_absent;
  if (name.find_first_of("./") != std::string::npos || std::filesystem::exists(name, is_absent))
    return read_file(name);
  throw Error(option, in_quotes(name) + " is not known",
              fmt::format("choose from {}, or name a TOML file", joined(names)));
}

void require_different_files(const fs::path& input, const fs::path& output) {
  std::error_code either_is_missing;
  if (!fs::equivalent(input, output, either_is_missing)) return;
  throw Error(output.string(), "is an input, and would be overwritten", "choose another output");
}

OutputKind OutputKind::starting_with(std::string noun, std::string start) {
  return {std::move(noun), [mark = std::move(start)](const fs::path& path) {
            return read_start(path, mark.size()) == mark;
          }};
}

void require_replaceable(const fs::path& path, const OutputKind& kind) {
  std::error_code is_absent;
  if (!fs::is_regular_file(path, is_absent) || fs::is_empty(path, is_absent)) return;
  if (kind.is_own && kind.is_own(path)) return;
  throw Error(path.string(), fmt::format("would be overwritten, but is not {}", kind.noun),
              "choose another name, or insist with `overwrite`");
}

PendingFile::PendingFile(fs::path path, OutputKind kind, bool overwrite)
    : path_(std::move(path)), kind_(std::move(kind)), overwrite_(overwrite) {
  std::error_code ignored;  // Creating the scratch file reports any trouble with the path.
  const fs::file_status status = fs::status(path_, ignored);
  if (!path_.has_filename() || (fs::exists(status) && !fs::is_regular_file(status))) {
    throw Error(path_.empty() ? "output" : path_.string(), "is not the name of a regular file",
                "give a file name to write to");
  }
  if (!overwrite_ && kind_.is_own) require_replaceable(path_, kind_);
  target_ = fs::exists(status) ? fs::canonical(path_) : path_;  // Write through a link.
  static std::atomic<int> serial;
  scratch_ = fmt::format("{}.{}-{}{}", target_.string(), getpid(), serial++, scratch_suffix());
  replace_entry(nullptr, scratch_.c_str());  // First, so that no signal can leave the file behind.
  if (!std::ofstream(scratch_)) {
    replace_entry(scratch_.c_str(), nullptr);
    fail();
  }
  if (fs::exists(status))  // A private file stays private.
    fs::permissions(scratch_, status.permissions() | fs::perms::owner_write, ignored);
}

PendingFile::~PendingFile() {
  unlink(scratch_.c_str());
  replace_entry(scratch_.c_str(), nullptr);
}

void PendingFile::require_commit() const {
  if (!overwrite_ && (kind_.is_own || !have_same_bytes(target_, scratch_)))
    require_replaceable(path_, kind_);
}

void PendingFile::commit() {
  require_commit();
  if (!sync_to_disk(scratch_) || std::rename(scratch_.c_str(), target_.c_str()) != 0) fail();
  sync_to_disk(folder_of(target_));  // Where that is not possible, the file is still whole.
}

void PendingFile::commit(std::string_view content) {
  std::ofstream file(scratch_, std::ios::binary);
  file << content;
  file.close();
  if (!file) fail();
  commit();
}

void PendingFile::remove_abandoned() const {
  const std::string prefix = target_.filename().string() + ".";
  std::error_code ignored;  // They only waste room.
  for (const fs::path& path : fs::directory_iterator(folder_of(target_), ignored)) {
    const std::string name = path.filename();
    if (!name.starts_with(prefix) || !name.ends_with(scratch_suffix())) continue;
    pid_t writer = 0;
    const char* after = std::from_chars(&name[prefix.size()], &name.back(), writer).ptr;
    if (*after == '-' && writer > 0 && kill(writer, 0) != 0 && errno == ESRCH)
      fs::remove(path, ignored);
  }
}

void PendingFile::remove_all() noexcept {
  for (const auto& entry : scratch_files) {
    if (const char* path = entry.load()) unlink(path);
  }
}

void PendingFile::fail() const {
  throw Error(path_.string(), "cannot be written: " + last_system_error(),
              "choose a folder that exists, is writable and has room");
}

GrowingFile::GrowingFile(fs::path path, const OutputKind& kind, bool overwrite)
    : path_(std::move(path)), is_new_(!fs::exists(path_)) {
  const PendingFile refuses_a_bad_name(path_, kind, overwrite);
  lock_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (flock(lock_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  close(lock_);
  throw Error(path_.string(), "is being written by another job", "choose another name");
}

GrowingFile::~GrowingFile() {
  if (is_new_ && !file_.is_open()) unlink(path_.c_str());
  close(lock_);
}

void GrowingFile::append(std::string_view text) {
  if (!file_.is_open()) file_.open(path_);
  if (!(file_ << text << std::flush))
    throw Error(path_.string(), "cannot be written", "check that its disk has room");
}

TemporaryFile::TemporaryFile(std::string_view extension) {
  std::error_code problem;
  const fs::path folder = fs::temp_directory_path(problem);
  if (problem) throw Error("TMPDIR", problem.message(), "set it to a folder with room for a trace");
  path_ = folder / fmt::format("embsim-{}-{:08x}{}", getpid(), std::random_device()(), extension);
  replace_entry(nullptr, path_.c_str());
}

TemporaryFile::~TemporaryFile() {
  unlink(path_.c_str());
  replace_entry(path_.c_str(), nullptr);
}

}  // namespace embsim
