#include "sim/profile/recording.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/byte_source.h"

namespace embsim {
namespace {

namespace json = simdjson::ondemand;
using Call = Recording::Call;
using Work = Recording::Work;

constexpr std::string_view kStepMark = "ProfilerStep#";
constexpr const char* kHint = "give what torch.profiler's export_chrome_trace writes";
constexpr double kLargest = 0x1p62;

/// The numbers in a JSON object. A list of numbers stands for their product, as a grid does for its
/// blocks.
struct Numbers {
  std::optional<double> find(std::string_view key) const {
    const auto found = std::ranges::find(values, key, &Member::first);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  std::optional<std::int64_t> integer(std::string_view key) const {
    const auto number = find(key);
    return number ? std::optional<std::int64_t>(std::llround(*number)) : std::nullopt;
  }
  double operator[](std::string_view key) const { return find(key).value_or(0); }

  /// The keys belong to the parser, which outlives them.
  using Member = std::pair<std::string_view, double>;
  std::vector<Member> values;
  std::string_view name;  ///< The text of the object's "name", if it has one.
};

/// An event with a duration.
struct TraceEvent {
  std::string category;  ///< In lower case.
  std::string name;
  double start = 0;
  double duration = 0;
  std::int64_t thread = 0;
  Numbers args;
  std::string process_group;  ///< A collective's group by name and ranks, if the profile has them.
};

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
    } else if (key == "name" && member.type() == json::json_type::string) {
      numbers.name = member;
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

Call::Kind kind_of_call(std::string_view name) {
  using enum Call::Kind;
  const auto has = [&](const char* part) { return name.find(part) != std::string_view::npos; };
  if (has("GraphLaunch")) return graph_launch;
  if (has("Memcpy")) return has("Async") ? copy : blocking_copy;
  if (has("Launch") && !has("HostFunc")) return launch;
  if (has("EventRecord")) return record_event;
  if (has("StreamWaitEvent")) return wait_event;
  if (has("StreamSynchronize")) return sync_stream;
  if (has("EventSynchronize")) return sync_event;
  return has("DeviceSynchronize") || has("CtxSynchronize") ? sync_device : other;
}

std::optional<Work::Kind> kind_of_work(const TraceEvent& event) {
  if (event.category == "gpu_memcpy" || event.category == "memcpy") return Work::Kind::copy;
  if (event.category == "gpu_memset" || event.category == "memset") return Work::Kind::fill;
  if (event.category != "kernel") return std::nullopt;
  const std::string_view name =
      std::string_view(event.name).substr(event.name.starts_with("void ") ? 5 : 0);
  const bool communicates =
      name.starts_with("nccl") || name.starts_with("rccl") || name.starts_with("msccl");
  return communicates ? Work::Kind::collective : Work::Kind::kernel;
}

struct LaunchShape {
  /// The kernel's blocks over those that the GPU holds at once, by CUDA's rules of occupancy.
  double waves_on(const Numbers& device) const {
    constexpr double kMostBlocks = 32;
    if (threads <= 0 || device["numSms"] <= 0) return 0;
    const auto fitting = [](double room, double each) {
      return room > 0 && each > 0 ? std::floor(room / each) : kMostBlocks;
    };
    const double lanes = 32 * std::ceil(threads / 32);
    const double resident =
        std::min({kMostBlocks, fitting(device["maxThreadsPerMultiprocessor"], lanes),
                  fitting(device["regsPerMultiprocessor"], lanes * 8 * std::ceil(registers / 8)),
                  fitting(device["sharedMemPerMultiprocessor"], shared_bytes)});
    return blocks / (std::max(1.0, resident) * device["numSms"]);
  }

  double blocks, threads, registers, shared_bytes;
};

/// Builds a `Recording` from the members of a profile's JSON, which may come in any order.
class Builder {
 public:
  Recording read(const std::filesystem::path& path) && {
    recording_.file = path.string();
    const std::string text = read_text(path);
    try {
      json::document document = parser_.iterate(text.data(), text.size(), text.capacity());
      if (document.type() != json::json_type::object)
        throw Error("the JSON", "is not an object with traceEvents", kHint);
      for (json::field field : document.get_object()) read_member(field);
    } catch (const simdjson::simdjson_error& error) {
      throw Error(path.string() + (number_ ? fmt::format(": traceEvents[{}]", *number_) : ""),
                  fmt::format("is not a whole profile in JSON: {}", error.what()), kHint);
    } catch (const Error& error) {
      throw error.within(path.string());
    }
    if (!has_events_) throw Error(path.string(), "has no traceEvents", kHint);
    finish();
    return std::move(recording_);
  }

 private:
  void read_member(json::field& field) {
    const json::raw_json_string key = field.key();
    json::value value = field.value();
    if (key == "baseTimeNanoseconds") base_us_ = number_in(value).value_or(0) / 1000;
    if (key == "distributedInfo") read_numbers(value, distributed_);
    if (key == "deviceProperties") {
      for (json::value device : value.get_array()) read_numbers(device, gpus_.emplace_back());
    }
    if (key != "traceEvents") return;
    has_events_ = true;
    TraceEvent event;
    number_ = 0;
    for (json::value item : value.get_array()) {
      if (read_event(item.get_object(), *number_, event)) take(event);
      ++*number_;
    }
    number_.reset();
  }

  void take(const TraceEvent& event) {
    const std::int64_t correlation = event.args.integer("correlation").value_or(-1);
    if (const auto kind = kind_of_work(event)) return add_work(event, *kind, correlation);
    if (event.category == "cuda_sync") {
      syncs_[correlation] = event.args;
      recording_.records_waits |= event.name == "Stream Wait Event";
      return;
    }
    const bool is_call = event.category == "cuda_runtime" || event.category == "cuda_driver" ||
                         event.category == "runtime";
    if (is_call)
      recording_.calls.push_back(
          {kind_of_call(event.name), event.start, event.duration, event.thread, correlation});
    if (event.name.starts_with(kStepMark) && event.category != "gpu_user_annotation" &&
        step_numbers_
            .insert(static_cast<int>(std::strtol(&event.name[kStepMark.size()], nullptr, 10)))
            .second)
      recording_.steps.push_back({event.start, event.start + event.duration, event.thread});
    const bool is_operator = event.category == "cpu_op" || event.category == "operator";
    if (is_operator || event.category == "user_annotation") add_range(event, is_operator);
    if (!is_call && !is_operator) return;
    if (event.start < whole_.start) whole_.thread = event.thread;
    whole_.start = std::min(whole_.start, event.start);
    whole_.end = std::max(whole_.end, event.start + event.duration);
  }

  void finish() {
    Recording& r = recording_;
    if (r.work.empty() || r.calls.empty())
      throw Error(r.file, "is incomplete: it has no work on a GPU, or no calls that launched any",
                  "profile with ProfilerActivity.CUDA");
    if (devices_.size() > 1)
      throw Error(r.file, fmt::format("has work on {} GPUs", devices_.size()),
                  "profile each GPU in a process of its own");
    for (const auto& [key, value] : {std::pair("rank", &r.rank), {"world_size", &r.world_size}}) {
      if (const auto number = distributed_.integer(key); number >= 0 && number < 1 << 24)
        *value = static_cast<int>(*number);
    }
    const auto device = std::ranges::find(gpus_, devices_.empty() ? 0 : *devices_.begin(),
                                          [](const Numbers& of) { return of["id"]; });
    for (std::size_t w = 0; device != gpus_.end() && w < r.work.size(); ++w)
      r.work[w].waves = shapes_[w].waves_on(*device);
    if (device != gpus_.end()) r.gpu = device->name;
    r.marks_steps = !r.steps.empty();
    if (!r.marks_steps) r.steps = {whole_};
    if (r.marks_steps)
      r.unmarked_steps =
          *step_numbers_.rbegin() - *step_numbers_.begin() + 1 - std::ssize(step_numbers_);
    settle_calls();
    cut_to_steps();
    cut_ranges();
    join_stub_step();
    r.origin_us += base_us_;
  }

  void add_work(const TraceEvent& event, Work::Kind kind, std::int64_t correlation) {
    const auto [name, is_new] = names_.try_emplace(event.name, names_.size());
    if (is_new) recording_.names.push_back(event.name);
    recording_.work.push_back({kind, name->second, event.start, event.duration,
                               event.args.integer("stream").value_or(event.thread), correlation, 0,
                               event.args.integer("bytes").value_or(0), event.process_group,
                               event.args.integer("Seq")});
    shapes_.push_back({event.args["grid"], event.args["block"], event.args["registers per thread"],
                       event.args["shared memory"]});
    // A copy between two GPUs has none.
    if (const auto device = event.args.find("device")) devices_.insert(*device);
  }

  /// Older profiles record annotations as operators, but TorchRec's stand out by their names.
  void add_range(const TraceEvent& event, bool is_operator) {
    if (event.name.starts_with("aten::") || event.name.starts_with(kStepMark)) return;
    const auto [name, is_new] = range_names_.try_emplace(event.name, range_names_.size());
    if (is_new) recording_.range_names.push_back(event.name);
    recording_.ranges.push_back({name->second, event.start, event.start + event.duration,
                                 event.thread, !is_operator || event.name.starts_with("## ")});
  }

  /// Keeps the calls that matter, with what the other events tell of them.
  void settle_calls() {
    absl::flat_hash_set<std::int64_t> launching;
    for (const Work& work : recording_.work) launching.insert(work.correlation);
    for (Call& call : recording_.calls) {
      if (call.kind == Call::Kind::other && call.correlation >= 0 &&
          launching.contains(call.correlation))
        call.kind = Call::Kind::launch;
      const auto sync = syncs_.find(call.correlation);
      if (sync == syncs_.end()) continue;
      call.stream = sync->second.integer("stream");
      const auto stream = sync->second.integer("wait_on_stream");
      const auto recorded = sync->second.integer("wait_on_cuda_event_record_corr_id");
      if (stream >= 0 && recorded >= 0) call.event = {*stream, *recorded};
    }
    std::erase_if(recording_.calls,
                  [](const Call& call) { return call.kind == Call::Kind::other; });
  }

  void cut_to_steps() {
    Recording& r = recording_;
    std::ranges::stable_sort(r.steps, {}, &Recording::Step::start);
    std::ranges::stable_sort(r.calls, {}, &Call::start);
    std::ranges::stable_sort(r.work, {}, &Work::start);
    r.origin_us = r.steps.front().start;
    for (Recording::Step& step : r.steps)
      step = {step.start - r.origin_us, step.end - r.origin_us, step.thread};
    for (Call& call : r.calls) call.start -= r.origin_us;
    for (Work& work : r.work) {
      work.start -= r.origin_us;
      if (work.start < 0) work.duration += std::exchange(work.start, 0);
    }
    absl::flat_hash_set<std::int64_t> afterwards;
    std::erase_if(r.calls, [&](const Call& call) {
      if (call.start > r.steps.back().end) afterwards.insert(call.correlation);
      return call.start < 0 || call.start > r.steps.back().end;
    });
    std::erase_if(r.work, [&](const Work& work) {
      return work.duration < 0 || afterwards.contains(work.correlation);
    });
    if (r.work.empty())
      throw Error(r.file, "is incomplete: its steps have no work on a GPU", "profile whole steps");
  }

  void cut_ranges() {
    Recording& r = recording_;
    for (Recording::Range& range : r.ranges) {
      range.start = std::max(0.0, range.start - r.origin_us);
      range.end = std::min(range.end - r.origin_us, r.steps.back().end);
    }
    std::erase_if(r.ranges, [](const Recording::Range& range) { return range.end <= range.start; });
    std::ranges::stable_sort(r.ranges, {}, [](const Recording::Range& range) {
      return std::pair(range.start, -range.end);
    });
  }

  /// A profiler that is stopped just after `step()` marks one more step, which launches nothing.
  void join_stub_step() {
    std::vector<Recording::Step>& steps = recording_.steps;
    const auto launches_in_last = [&](const Call& call) {
      return call.start >= steps.back().start && call.kind <= Call::Kind::blocking_copy;
    };
    if (steps.size() < 2 || std::ranges::any_of(recording_.calls, launches_in_last)) return;
    steps[steps.size() - 2].end = steps.back().end;
    steps.pop_back();
  }

  json::parser parser_;
  std::optional<std::int64_t> number_;  ///< The number of the event that is being read.
  bool has_events_ = false;
  double base_us_ = 0;  ///< What the events' times count from.
  Numbers distributed_;
  std::vector<Numbers> gpus_;  ///< The properties of every GPU of the host.
  Recording recording_;
  /// The span of all the host's events, for a profile that marks no steps.
  Recording::Step whole_{std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest(),
                         0};
  std::vector<LaunchShape> shapes_;  ///< By work.
  std::set<double> devices_;         ///< The GPUs that have work.
  std::set<std::int64_t> step_numbers_;
  absl::flat_hash_map<std::string, int> names_, range_names_;
  absl::flat_hash_map<std::int64_t, Numbers> syncs_;
};

}  // namespace

Recording read_recording(const std::filesystem::path& path) { return Builder().read(path); }

}  // namespace embsim
