#include "core/base/files.h"

#include "core/base/text.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Names = std::vector<std::string>;

const OutputKind any = OutputKind::starting_with("text", "");

TEST_CASE("a pending file replaces the old one only when it is committed", "[core]") {
  const Scratch scratch;
  const auto path = scratch.write("out", "old");
  {
    const PendingFile abandoned(path, any);
    std::ofstream(abandoned.scratch_path()) << "half";
  }
  CHECK(read_file(path) == "old");
  CHECK(scratch.files() == Names{"out"});

  std::filesystem::create_symlink(path, scratch / "link");
  PendingFile(scratch / "link", any).commit("new");
  CHECK(read_file(path) == "new");
  CHECK(std::filesystem::is_symlink(scratch / "link"));
  CHECK(scratch.files() == Names{"link", "out"});
}

TEST_CASE("a file that appears while an output is being written is not replaced", "[core]") {
  const Scratch scratch;
  PendingFile pending(scratch / "out", OutputKind::starting_with("a table", "a,b\n"));
  scratch.write("out", "mine");
  CHECK_ERROR(pending.commit("a,b\n"), "out: would be overwritten, but is not a table");
  CHECK(read_file(scratch / "out") == "mine");
}

TEST_CASE("a growing file has one writer, and keeps what it held until it grows", "[core]") {
  const Scratch scratch;
  const auto path = scratch.write("out", "old");
  GrowingFile first(path, any, false);
  CHECK_ERROR(GrowingFile(path, any, false), "is being written by another job");
  CHECK(read_file(path) == "old");
  first.append("n");
  CHECK(read_file(path) == "n");
}

TEST_CASE("paths that cannot be used are refused with the cause", "[core]") {
  const Scratch scratch;
  CHECK_ERROR(read_file(scratch / "absent"), "absent: No such file");
  CHECK_ERROR(read_file(scratch.path()), "is a folder");
  CHECK_ERROR(PendingFile(scratch / "absent/out", any), "out: cannot be written: No such file");
  CHECK_ERROR(PendingFile(scratch.path(), any), "is not the name of a regular file");
}

TEST_CASE("text from files cannot drive a terminal", "[core]") {
  CHECK(printable("caf\xc3\xa9 \x1b[2J \xff") == "caf\xc3\xa9 \\x1b[2J \\xff");
  CHECK_FALSE(is_utf8("\xed\xa0\x80"));
  CHECK(with_commas(-123456) == "-123,456");
}

}  // namespace
}  // namespace embsim::test
