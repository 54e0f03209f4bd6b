#include "app/cli/arguments.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <algorithm>
#include <bit>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <span>

namespace embsim::cli {

namespace po = boost::program_options;

namespace {

po::options_description describe(const std::vector<OptionGroup>& groups) {
  po::options_description description;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) {
      description.add_options()(option.name.c_str(), new po::untyped_value(option.value.empty()));
    }
  }
  return description;
}

}  // namespace

std::string help_for(const std::vector<OptionGroup>& groups) {
  std::string help;
  for (const OptionGroup& group : groups) {
    help += fmt::format("\n{}:\n", group.title);
    for (const Option& option : group.options) {
      const std::vector<std::string> names = absl::StrSplit(option.name, ',');
      const std::string letter = names.size() > 1 ? "-" + names[1] + ", " : "";
      help += fmt::format(
          "  {:<22} {}\n", fmt::format("{}--{} {}", letter, names[0], option.value),
          absl::StrJoin(absl::StrSplit(option.help, '\n'), "\n" + std::string(25, ' ')));
    }
  }
  return help;
}

// 256,512 is a list, but 1,500 and 65,536 hardly are, and nobody writes 024.
void require_list_of_numbers(const std::string& option, const std::string& value) {
  const std::vector<std::string> items = absl::StrSplit(value, ',');
  const auto is_padded = [](const std::string& item) {
    return item.size() > 2 && item[0] == '0' && absl::ascii_isdigit(item[1]);
  };
  const auto is_group = [](const std::string& item) { return item.size() == 3; };
  const auto rest = std::span(items).subspan(1);
  std::uint64_t whole = 0;
  const bool are_groups = !rest.empty() && items[0].size() <= 3 &&
                          std::ranges::all_of(rest, is_group) &&
                          absl::SimpleAtoi(absl::StrJoin(items, ""), &whole);
  if (std::ranges::none_of(rest, is_padded) &&
      !(are_groups && (items[0].size() == 1 || std::has_single_bit(whole))))
    return;
  throw Error(
      "--" + option, in_quotes(value) + " could be a list, or have commas between thousands",
      "write a number in plain digits, as in 1024; for a list like this, repeat the option");
}

Arguments::Arguments(const std::string& command, const std::vector<OptionGroup>& groups,
                     const std::vector<std::string>& words) {
  const std::string see_help = fmt::format("see `{} --help`", command);
  std::vector<po::option> parsed;
  try {
    // An abbreviation that works today would break when a later option shares it.
    const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    const po::options_description description = describe(groups);
    parsed = po::command_line_parser(words).options(description).style(style).run().options;
  } catch (const po::error& error) {
    throw Error(command, printable(error.what()), see_help);
  }

  std::string previous;
  for (const po::option& option : parsed) {
    std::string name = option.string_key;
    if (option.original_tokens.size() > 1 && option.original_tokens[1].starts_with("--")) {
      throw Error("--" + name, "needs a value before " + in_quotes(option.value[0]), see_help);
    }
    // So that `--case *.json` works.
    if (name.empty() && previous == "case" && option.value[0].ends_with(".json")) name = previous;
    std::vector<std::string>& values = name.empty() ? files_ : values_[name];
    values.insert(values.end(), option.value.begin(), option.value.end());
    previous = name;
  }
}

}  // namespace embsim::cli
