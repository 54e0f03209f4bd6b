#include "traces/recording/recording.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <system_error>
#include <utility>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"
#include "traces/format.h"
#include "traces/recording/share.h"

namespace embsim::recording {
namespace {

namespace fs = std::filesystem;

/// How a pointer starts. The folder's name follows, on the last line.
constexpr std::string_view kPointer =
    "embsim is recording this trace, or was stopped while it did. Its batches are in the folder\n";
constexpr std::string_view kFolderInfix = ".recording-";

fs::path share_path(const fs::path& folder, int rank) {
  return folder / fmt::format("rank-{}", rank);
}

/// A rank leaves this empty file beside its share once it has closed the share.
fs::path closed_mark(const fs::path& share) { return share.string() + ".closed"; }

/// Opens a new file for writing. Returns -1 if the file exists, or cannot be made.
int create_new(const fs::path& path) {
  return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

bool create_mark(const fs::path& path) {
  const int descriptor = create_new(path);
  return descriptor >= 0 && close(descriptor) == 0;
}

Error write_failure(const fs::path& path) {
  return {path.string(), "cannot be written: " + std::generic_category().message(errno),
          "choose a folder that exists, is writable and has room"};
}

}  // namespace

bool is_pointer(const fs::path& path) { return read_start(path, kPointer.size()) == kPointer; }

bool is_recording(const fs::path& path) {
  std::error_code reported_when_opened;
  if (fs::is_regular_file(path, reported_when_opened)) return is_pointer(path) || is_share(path);
  return fs::is_directory(path, reported_when_opened) &&
         fs::canonical(path).filename().string().find(kFolderInfix) != std::string::npos;
}

fs::path resolve(const fs::path& path) {
  if (fs::is_directory(path) || !is_pointer(path)) return path;
  const std::string name = read_file(path).substr(kPointer.size());
  return fs::canonical(path).replace_filename(name.substr(0, name.find('\n')));
}

Recorder::Recorder(fs::path trace, RecorderOptions options)
    : trace_(std::move(trace)), options_(std::move(options)) {
  require_count(options_.world_size, trace_format::kMaxRanks, "world_size");
  if (!in_range(options_.rank, options_.world_size)) {
    throw Error(
        "rank",
        fmt::format("{} is not one of {}", options_.rank, pluralize(options_.world_size, "rank")),
        "ranks count from 0");
  }
  const PendingFile refuses_a_bad_name(trace_, trace_format::output_kind(), options_.overwrite);
  trace_ = fs::weakly_canonical(fs::absolute(trace_));
  join_folder();
}

Recorder::~Recorder() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

/// Jobs that cannot be told apart by name get numbered folders. A rank joins the last one if that
/// lacks the rank, and otherwise starts the next. So it spoils no earlier recording.
void Recorder::join_folder() {
  const std::string prefix =
      fmt::format("{}{}{}-", trace_.filename().string(), kFolderInfix, options_.job);
  int number = 1;
  for (const fs::path& other : fs::directory_iterator(trace_.parent_path())) {
    const std::string name = other.filename();
    int found = 0;
    if (name.starts_with(prefix)) std::from_chars(&name[prefix.size()], &name[name.size()], found);
    number = std::max(number, found);
  }
  for (; descriptor_ < 0; ++number) {
    folder_ = trace_.parent_path() / (prefix + std::to_string(number));
    if (mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST) throw write_failure(folder_);
    descriptor_ = create_new(share_path(folder_, options_.rank));
    if (descriptor_ < 0 && errno != EEXIST) throw write_failure(folder_);
  }
}

void Recorder::describe(TraceSchema schema) {
  TraceSchema decided = schema;
  for (TableSpec& table : decided.tables) {
    if (table.ids == IdMode::checked && table.rows == 0) table.ids = IdMode::dense;
  }
  trace_format::require_schema(decided, /*may_infer_rows=*/true);
  schema_ = std::move(schema);
}

void Recorder::require(const TraceBatch& batch) const {
  const BatchShape& shape = batch.sparse.shape;
  if (shape.ranks() != std::max(1, schema_.vbe_ranks)) {
    throw Error("batch sizes",
                fmt::format("are those of {}, but the first batch had {}",
                            pluralize(shape.ranks(), "rank"), std::max(1, schema_.vbe_ranks)));
  }
  trace_format::require_batch(schema_, batch, shape.is_variable() ? shape.ranks() : 0);
}

void Recorder::append(std::int64_t step, const TraceBatch& batch) {
  if (has_batches_) return write(encode(step, batch));
  write(encode({options_.rank, options_.world_size, schema_}) + encode(step, batch));
  has_batches_ = true;
  PendingFile pointer(trace_, trace_format::output_kind(), options_.overwrite);
  // An earlier trace lasts until this one is whole.
  if (std::error_code is_absent; fs::exists(trace_, is_absent) && !is_pointer(trace_))
    fs::rename(trace_, folder_ / fmt::format("replaced-{}.h5", options_.rank), is_absent);
  pointer.commit(fmt::format("{}{}\n", kPointer, folder_.filename().string()));
}

void Recorder::write(const std::string& bytes) {
  for (std::string_view left = bytes; !left.empty();) {
    const ssize_t written = ::write(descriptor_, left.data(), left.size());
    if (written < 0 && errno != EINTR) throw write_failure(share_path(folder_, options_.rank));
    left.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

std::vector<std::string> Recorder::close() {
  const fs::path share = share_path(folder_, options_.rank);
  std::error_code ignored;  // What stays behind only takes room.
  const bool is_stored = ::close(std::exchange(descriptor_, -1)) == 0;
  if (!has_batches_) {
    // Among several ranks, the empty share keeps a later recorder out of this folder.
    if (options_.world_size == 1) fs::remove_all(folder_, ignored);
    return {};
  }
  if (!is_stored || !create_mark(closed_mark(share))) throw write_failure(share);
  for (int rank = 0; rank < options_.world_size; ++rank) {
    if (!fs::exists(closed_mark(share_path(folder_, rank)), ignored)) return {};
  }
  if (!create_mark(folder_ / "merging")) return {};  // Two ranks have closed at once.

  std::vector<std::string> warnings = merge(folder_, trace_, options_.overwrite);
  if (!warnings.empty()) {
    warnings.push_back(fmt::format("what the trace lacks is kept in {}", folder_.string()));
    return warnings;
  }
  // Under its own name, a folder that lacks some shares would invite the ranks' next recorders.
  const fs::path spent =
      fs::path(folder_).replace_filename("merged-" + folder_.filename().string());
  fs::rename(folder_, spent, ignored);
  fs::remove_all(spent, ignored);
  return {};
}

}  // namespace embsim::recording
