#include "app/cli/shared_options.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>

namespace embsim::cli {

OptionGroup sharding_group() {
  return {"Options for ranks (by default, one rank holds all tables)",
          {{"ranks", "N", "spread the tables over N ranks"},
           {"sharding", "HOW", "tw (default), rw, cw, or a TOML file such as `plan` writes"},
           {"one-tbe-per-table", "", "give each table a cache of its own"}}};
}

ShardingOptions sharding_options(const Arguments& arguments) {
  ShardingOptions options{.ranks = arguments.find<int>("ranks"),
                          .one_tbe_per_table = arguments.has("one-tbe-per-table")};
  if (const auto plan = arguments.find("plan")) {
    for (const char* other : {"sharding", "load-factor"}) {
      if (arguments.has(other))
        throw Error("--plan", fmt::format("says what --{} does", other), "pass one of them");
    }
    options.file = *plan;
  }
  const auto how = arguments.find("sharding");
  if (!how) return options;
  std::error_code is_absent;
  const bool named = std::ranges::count(kNames<Sharding>, *how) > 0;
  if (!named &&
      (how->find_first_of("./") != std::string::npos || std::filesystem::exists(*how, is_absent))) {
    options.file = *how;
  } else {
    options.sharding = parse_name<Sharding>(*how, "--sharding");
  }
  return options;
}

std::int64_t parse_bytes(const std::string& text) {
  double number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(end));
  double factor = unit.empty() || unit == "b" ? 1 : 0;
  for (int power = 1; const std::string prefix : {"k", "m", "g", "t", "p"}) {
    if (unit == prefix + "b") factor = std::pow(1000, power);
    if (unit == prefix + "ib") factor = std::pow(1024, power);
    ++power;
  }
  if (number * factor >= 1 && number * factor < 0x1p53)
    return static_cast<std::int64_t>(number * factor);
  throw Error("--budget", in_quotes(text) + " is not a size",
              "write it as in 20GiB, 500MB or 4096");
}

}  // namespace embsim::cli
