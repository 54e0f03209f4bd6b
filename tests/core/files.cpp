#include "core/files.h"

#include "core/text.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("a pending file replaces the old one only when it is committed", "[core]") {
  const Scratch scratch;
  const auto path = scratch.write("out", "old");
  {
    const PendingFile abandoned(path);
    std::ofstream(abandoned.scratch_path()) << "half";
  }
  CHECK(read_file(path) == "old");
  CHECK(scratch.files() == Names{"out"});

  std::filesystem::create_symlink(path, scratch / "link");
  PendingFile(scratch / "link").commit("new");
  CHECK(read_file(path) == "new");
  CHECK(std::filesystem::is_symlink(scratch / "link"));
  CHECK(scratch.files() == Names{"link", "out"});
}

TEST_CASE("paths that cannot be used are refused with the cause", "[core]") {
  const Scratch scratch;
  CHECK_ERROR(read_file(scratch / "absent"), "absent: No such file");
  CHECK_ERROR(read_file(scratch.path()), "is a folder");
  CHECK_ERROR(PendingFile(scratch / "absent/out"), "out: cannot be written: No such file");
  CHECK_ERROR(PendingFile(scratch.path()), "is not the name of a regular file");
}

TEST_CASE("text from files cannot drive a terminal", "[core]") {
  CHECK(printable("caf\xc3\xa9 \x1b[2J \xff") == "caf\xc3\xa9 \\x1b[2J \\xff");
  CHECK_FALSE(is_utf8("\xed\xa0\x80"));
  CHECK(with_commas(-123456) == "-123,456");
}

}  // namespace
}  // namespace embsim::test
