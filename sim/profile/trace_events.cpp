#include "sim/profile/trace_events.h"

#include <absl/strings/ascii.h>
#include <simdjson.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/byte_source.h"

namespace embsim {
namespace {

namespace json = simdjson::ondemand;

constexpr const char* kHint = "give what torch.profiler's export_chrome_trace writes";
constexpr double kLargest = 0x1p62;

/// PyTorch writes an event's name as it is, with any quotation marks in it, and then its "pid".
void mend_names(std::string& text) {
  constexpr std::string_view kBefore = R"("name": ")";
  constexpr std::string_view kAfter = R"(", "pid")";
  const std::string_view all = text;
  for (std::size_t at = 0; (at = all.find(kBefore, at)) != std::string::npos;) {
    at += kBefore.size();
    std::size_t quote = at;
    while (quote < all.size() && all[quote] != '"') quote += all[quote] == '\\' ? 2 : 1;
    const std::size_t next = all.find_first_not_of(", \t\r\n", quote + 1);
    const bool ends_there =
        next == std::string::npos || all[next] == '}' || (all[next] == '"' && next > quote + 1);
    if (ends_there) continue;
    const std::size_t end = all.substr(0, all.find('\n', quote)).find(kAfter, quote);
    if (end != std::string::npos) std::replace(&text[at], &text[end], '"', '\'');
  }
}

std::string read_text(const std::filesystem::path& path) {
  const auto source = open_text(Input::at(path));
  std::string text;
  for (std::string part; !(part = source.take(1 << 20)).empty();) {
    text += part;
    if (text.size() > simdjson::SIMDJSON_MAXSIZE_BYTES)
      throw Error(path.string(), "holds over 4 GB of JSON", "profile fewer steps");
  }
  mend_names(text);
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  return text;
}

std::optional<double> number_in(json::value value) {
  if (value.type() == json::json_type::number) return value.get_double();
  if (value.type() != json::json_type::array) return std::nullopt;
  double product = 1;
  for (json::value item : value.get_array()) {
    if (item.type() != json::json_type::number) return std::nullopt;
    product *= item.get_double();
  }
  return product;
}

void read_numbers(json::value value, Numbers& numbers, std::string* process_group = nullptr) {
  numbers.values.clear();
  if (value.type() != json::json_type::object) return;
  for (json::field field : value.get_object()) {
    const std::string_view key = field.unescaped_key();
    json::value member = field.value();
    if (process_group != nullptr && (key == "Process Group Name" || key == "Process Group Ranks") &&
        member.type() == json::json_type::string) {
      process_group->append(std::string_view(member)).push_back(' ');
    } else if (const auto number = number_in(member); number && std::abs(*number) < kLargest)
      numbers.values.emplace_back(key, *number);
  }
}

/// Older profiles name threads by text.
std::int64_t thread_of(json::value value) {
  if (value.type() == json::json_type::number)
    return std::llround(std::clamp<double>(value.get_double(), -kLargest, kLargest));
  return static_cast<std::int64_t>(std::hash<std::string_view>()(value.get_string()));
}

/// Returns whether the event has a duration. Other kinds of event may hold anything.
bool read_event(json::object object, std::int64_t number, TraceEvent& event) {
  bool is_span = false;
  std::optional<double> start;
  std::optional<double> duration;
  event.category.clear();
  event.name.clear();
  event.process_group.clear();
  event.args.values.clear();
  for (json::field field : object) {
    const json::raw_json_string key = field.key();
    json::value value = field.value();
    if (key == "ph") is_span = std::string_view(value) == "X";
    if (key == "cat") event.category = std::string_view(value);
    if (key == "name") event.name = std::string_view(value);
    if (key == "ts") start = number_in(value);
    if (key == "dur") duration = number_in(value);
    if (key == "tid") event.thread = thread_of(value);
    if (key == "args") read_numbers(value, event.args, &event.process_group);
  }
  if (!is_span) return false;
  if (!start || !duration || std::abs(*start) > kLargest || *duration < 0 || *duration > kLargest) {
    throw Error(
        fmt::format("traceEvents[{}]", number),
        fmt::format("{} has no number for ts, or none from 0 up for dur", in_quotes(event.name)),
        kHint);
  }
  absl::AsciiStrToLower(&event.category);
  event.start = *start;
  event.duration = *duration;
  return true;
}

}  // namespace

std::optional<double> Numbers::find(std::string_view key) const {
  const auto found = std::ranges::find(
      values, key, [](const auto& value) -> std::string_view { return value.first; });
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::int64_t> Numbers::integer(std::string_view key) const {
  const auto number = find(key);
  return number ? std::optional<std::int64_t>(std::llround(*number)) : std::nullopt;
}

TraceHeader read_trace_events(const std::filesystem::path& path,
                              const std::function<void(const TraceEvent&)>& take) {
  const std::string text = read_text(path);
  TraceHeader header;
  std::optional<std::int64_t> number;  // Of the event in hand.
  bool has_events = false;
  try {
    json::parser parser;
    json::document document = parser.iterate(text.data(), text.size(), text.capacity());
    if (document.type() != json::json_type::object)
      throw Error("the JSON", "is not an object with traceEvents", kHint);
    for (json::field field : document.get_object()) {
      const json::raw_json_string key = field.key();
      json::value value = field.value();
      if (key == "baseTimeNanoseconds") header.base_us = number_in(value).value_or(0) / 1000;
      if (key == "distributedInfo") read_numbers(value, header.distributed);
      if (key == "deviceProperties") {
        for (json::value device : value.get_array())
          read_numbers(device, header.devices.emplace_back());
      }
      if (key != "traceEvents") continue;
      has_events = true;
      TraceEvent event;
      number = 0;
      for (json::value item : value.get_array()) {
        if (read_event(item.get_object(), *number, event)) take(event);
        ++*number;
      }
      number.reset();
    }
  } catch (const simdjson::simdjson_error& error) {
    throw Error(path.string() + (number ? fmt::format(": traceEvents[{}]", *number) : ""),
                fmt::format("is not a whole profile in JSON: {}", error.what()), kHint);
  } catch (const Error& error) {
    throw error.within(path.string());
  }
  if (!has_events) throw Error(path.string(), "has no traceEvents", kHint);
  return header;
}

}  // namespace embsim
