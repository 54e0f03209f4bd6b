#include "app/cli/command_line.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <boost/program_options.hpp>
#include <nlohmann/json.hpp>

#include "app/report/document.h"

namespace embsim::cli {
namespace {

namespace po = boost::program_options;

std::vector<po::option> parse_words(const Fields& fields, const std::vector<std::string>& words) {
  po::options_description description;
  description.add_options()("help,h", new po::untyped_value(/*zero_tokens=*/true));
  for (const Field& field : fields) {
    const std::string name = flag_of(field.name).substr(2) + (field.name == "output" ? ",o" : "");
    description.add_options()(name.c_str(), new po::untyped_value(placeholder_of(field).empty()));
  }
  // An abbreviation that works today would break when a later option shares it.
  const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  return po::command_line_parser(words).options(description).style(style).run().options;
}

/// Whether the text reads as one number with commas between thousands, as 12,500 and 12,500KiB do.
bool has_thousands(const std::string& text) {
  const std::string number(text.begin(), std::ranges::find_if(text, absl::ascii_isalpha));
  const std::vector<std::string> groups = absl::StrSplit(number, ',');
  const auto has_three = [](const std::string& group) { return group.size() == 3; };
  return groups.size() > 1 && !groups[0].empty() && groups[0].size() <= 3 &&
         text.find(',', number.size()) == std::string::npos &&
         std::all_of(groups.begin() + 1, groups.end(), has_three) &&
         number.find_first_not_of("0123456789,") == std::string::npos;
}

/// Refuses a list of sizes that could as well be one size. Other lists, such as a model's widths,
/// are refused only where `Value` finds a list unlikely.
void require_plain_sizes(const Fields& fields, const std::string& name, const std::string& text) {
  const std::string placeholder = placeholder_of(*std::ranges::find(fields, name, &Field::name));
  if ((placeholder != "N,..." && placeholder != "SIZE,...") || !has_thousands(text)) return;
  throw Error(flag_of(name), in_quotes(text) + " could be a list, or have commas between thousands",
              fmt::format("for one size write {}, and for several repeat the option",
                          absl::StrReplaceAll(text, {{",", ""}})));
}

/// The first command's option of that name, if any has one.
const Field* find_option(std::string_view name) {
  for (const Command& command : all_commands()) {
    const auto found = std::ranges::find(command.all_options, name, &Field::name);
    if (found != command.all_options.end()) return &*found;
  }
  return nullptr;
}

/// Replaces each option that the text names in backticks by what `spell` makes of it and its value.
std::string respell(const std::string& text,
                    std::string (*spell)(const Field&, const std::string&)) {
  std::string spelt;
  for (bool is_quoted = false;
       const std::string& part : std::vector<std::string>(absl::StrSplit(text, '`'))) {
    const std::pair<std::string, std::string> setting =
        absl::StrSplit(part, absl::MaxSplits('=', 1));
    if (!std::exchange(is_quoted, !is_quoted)) {
      spelt += part;
    } else if (const Field* option = find_option(setting.first)) {
      spelt += spell(*option, setting.second);
    } else {
      spelt += '`' + part + '`';
    }
  }
  return std::ranges::count(text, '`') % 2 == 0 ? spelt : text;
}

std::string as_flag(const Field& option, const std::string& value) {
  const bool takes_value = !value.empty() && !placeholder_of(option).empty();
  return flag_of(option.name) + (takes_value ? " " + value : "");
}

std::string as_keyword(const Field& option, const std::string& value) {
  if (value.empty()) return fmt::format("`{}`", option.name);
  std::vector<std::string> items = absl::StrSplit(value, ',');
  for (std::string& item : items) {
    if (option.kind == Field::Kind::flag) {
      item = item == "no" || item == "off" ? "False" : "True";
    } else if (double number = 0; !absl::SimpleAtod(item, &number)) {
      item = fmt::format("\"{}\"", item);
    }
  }
  return fmt::format("`{}={}`", option.name,
                     items.size() == 1 ? items.front() : "[" + joined(items) + "]");
}

std::string help_line(const std::string& option, const std::string& text) {
  constexpr std::size_t kIndent = 27;
  const std::string next_line = "\n" + std::string(kIndent, ' ');
  const std::string head = fmt::format("  {:<{}}", option, kIndent - 3);
  return head + (head.size() < kIndent ? " " : next_line) +
         joined(report::wrap(text, report::kTextWidth - kIndent), next_line) + '\n';
}

}  // namespace

CommandLine parse_command_line(const Command& command, const std::vector<std::string>& words) {
  const std::string see_help = fmt::format("see `embsim {} --help`", command.name);
  std::vector<po::option> parsed;
  try {
    parsed = parse_words(command.all_options, words);
  } catch (const po::error& error) {
    throw Error("embsim " + command.name, printable(error.what()), see_help);
  }
  CommandLine line;
  Json options = Json::object();
  std::string previous;
  for (const po::option& option : parsed) {
    std::string name = absl::StrReplaceAll(option.string_key, {{"-", "_"}});
    if (option.original_tokens.size() > 1 && option.original_tokens[1].starts_with("--"))
      throw Error(flag_of(name), "needs a value before " + in_quotes(option.value[0]), see_help);
    // So that `--case *.json` works.
    if (name.empty() && previous == "case" && option.value[0].ends_with(".json")) name = previous;
    previous = name;
    if (name.empty()) {
      line.files.push_back(option.value[0]);
    } else if (name == "help") {
      line.wants_help = true;
    } else if (option.value.empty()) {
      options[name] = true;
    } else {
      require_plain_sizes(command.all_options, name, option.value[0]);
      options[name].push_back(option.value[0]);
    }
  }
  line.options = Value(std::move(options), {.is_typed = true});
  return line;
}

std::string help_for(const Command& command) {
  std::string help = report::to_text({report::Paragraph{command.summary + "."},
                                      report::Paragraph{fmt::format("Usage: embsim {} {} [OPTIONS]",
                                                                    command.name, command.usage)}});
  std::vector<std::string_view> groups;
  for (const Field& field : command.all_options) {
    if (std::ranges::count(groups, field.group) == 0) groups.push_back(field.group);
  }
  for (const std::string_view group : groups) {
    help += fmt::format("\n{}:\n", group.empty() ? "Options" : group);
    for (const Field& field : command.all_options) {
      if (field.group != group) continue;
      help += help_line(fmt::format("{}{} {}", field.name == "output" ? "-o, " : "",
                                    flag_of(field.name), placeholder_of(field)),
                        with_flags(explanation_of(field)));
    }
  }
  return help + help_line("-h, --help", "show this");
}

std::string flag_of(std::string_view option) {
  return "--" + absl::StrReplaceAll(std::string(option), {{"_", "-"}});
}

std::string with_flags(const std::string& text) { return respell(text, as_flag); }

std::string with_keywords(const std::string& text) { return respell(text, as_keyword); }

std::string explanation_of(const Field& field) {
  std::string text(field.help);
  if (!field.choices.empty())
    text +=
        fmt::format(": {} {}", field.list_depth > 0 ? "any of" : "one of", joined(field.choices));
  if (field.is_required || field.members || field.kind == Field::Kind::map ||
      field.value.json() == false)
    return text;
  std::vector<std::string> usual;
  for (const Json& item : field.value.json())
    usual.push_back(item.is_number_float() ? fmt::format("{}", item.get<double>())
                                           : Value(item, {}).spelling());
  return joined(usual, "").empty() ? text
                                   : fmt::format("{} (default {})", text, joined(usual, ","));
}

std::string placeholder_of(const Field& field) {
  using enum Field::Kind;
  if (!field.placeholder.empty()) return std::string(field.placeholder);
  if (field.kind == flag) return field.is_optional ? "yes|no" : "";
  const std::string one = field.bounds.is_size    ? "SIZE"
                          : field.kind == integer ? "N"
                          : field.kind == number  ? "X"
                          : field.kind == path    ? "FILE"
                                                  : "NAME";
  return one + (field.list_depth > 0 ? ",..." : "");
}

}  // namespace embsim::cli
