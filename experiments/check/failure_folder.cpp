#include "experiments/check/failure_folder.h"

#include <algorithm>
#include <cctype>

#include "check/cases/case_writer.h"
#include "core/base/text.h"

namespace embsim {
namespace {

namespace fs = std::filesystem;

std::string fit_for_a_file(std::string name) {
  name.resize(std::min<std::size_t>(name.size(), 60));
  const auto is_odd = [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; };
  std::replace_if(name.begin(), name.end(), is_odd, '_');
  return name;
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

}  // namespace

FailureFolder::FailureFolder(const CheckOptions& options) : folder_(options.failures_folder) {
  for (const fs::path& path : options.cases) taken_.insert(resolved(path));
}

fs::path FailureFolder::write(const Check& check, const Slice& slice) {
  const fs::path source = check.source;
  const std::string stem =
      fmt::format("{}.{}",
                  source.has_extension() ? fit_for_a_file(source.stem().string())
                                         : fit_for_a_file(check.source + "-" + check.op),
                  fit_for_a_file(check.backend));
  fs::path path = folder_ / (stem + ".shrunk.json");
  const auto is_users = [&] { return fs::exists(path) && !shrunk_case_kind().is_own(path); };
  for (int copy = 2; is_users() || !taken_.insert(resolved(path)).second; ++copy) {
    path = folder_ / fmt::format("{}.shrunk{}.json", stem, copy);
  }
  write_case(path, slice,
             fmt::format("Shrunk from {}, where {} failed: {}", check.source, check.backend,
                         check.failure));
  return path;
}

}  // namespace embsim
