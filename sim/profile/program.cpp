#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <limits>

#include "core/base/text.h"
#include "sim/profile/profile.h"

namespace embsim {
namespace {

using Call = Recording::Call;
using Work = Recording::Work;

/// The profiler's clocks differ by about this much, and older profiles count whole microseconds.
constexpr double kClockError = 1;
/// A longer gap between queued kernels is a wait, and not their dispatch.
constexpr double kLongestDispatch = 10;
/// A longer gap in or beside a CUDA graph is work that was not recorded.
constexpr double kLongestGraphGap = 50;
/// CUDA copies up to this much from pageable memory without waiting.
constexpr std::int64_t kStagedBytes = 64 << 10;
constexpr int kNothing = -1;

/// Infers a `Program` by going through the calls of all threads as one, since the main thread
/// sleeps while autograd's works.
class Inference {
 public:
  explicit Inference(const Recording& recording)
      : recording_(recording), launched_(recording.calls.size() + 1) {
    program_.steps.resize(recording.work.size());
    program_.blocks_host.resize(recording.calls.size());
    assign_work();
    fit_dispatch_gap();
    for (const int work : launched_.back()) enqueue(work, nullptr);
    act(0);
    for (std::size_t c = 0; c < recording.calls.size(); ++c) {
      start_steps_until(recording.calls[c].start);
      take(c);
    }
    start_steps_until(recording.steps.back().end);
    act(recording.steps.back().end);
  }

  Program finish() && {
    const auto report = [&](bool seen, const std::string& what) {
      if (seen) program_.missing.push_back(what);
    };
    report(holes_ > 0, fmt::format("CUDA graphs have {} with nothing recorded, {:.1f} ms in all, "
                                   "which are kept as opaque work",
                                   pluralize(holes_, "gap"), hole_us_ / 1000));
    report(idle_launches_ > 0, fmt::format("no work is recorded for {}",
                                           pluralize(idle_launches_, "launch", "launches")));
    report(2 * idle_copies_ > copies_,
           fmt::format("no work is recorded for {}", pluralize(idle_copies_, "copy", "copies")));
    report(recording_.unmarked_steps > 0,
           fmt::format("the marks of {} are missing, so the others seem longer",
                       pluralize(recording_.unmarked_steps, "step")));
    report(idle_steps_ > 0, fmt::format("nothing is launched in {} before the last",
                                        pluralize(idle_steps_, "step")));
    report(strays_ > 0, fmt::format("no launch is recorded for {} in mid-stream",
                                    pluralize(strays_, "operation")));
    report(guesses_waits_,
           "it has collectives but no waits between streams, so any launch is taken to follow one");
    return std::move(program_);
  }

 private:
  struct Stream {
    int last_item = kNothing;
    bool in_graph = false;  ///< Whether the stream's last work is of a CUDA graph.
    /// Each stream's last item before the latest wait, until this stream launches.
    std::vector<int> ahead_of_wait{};
  };

  /// Starts the steps that had started by that time. A step counts as idle once the next one
  /// starts.
  void start_steps_until(double time) {
    while (step_ + 1 < std::ssize(recording_.steps) && recording_.steps[step_ + 1].start <= time) {
      Program::Action& action = act(recording_.steps[++step_].start);
      action.starts_step = true;
      if (std::exchange(items_before_step_, action.items) == action.items) ++idle_steps_;
    }
  }

  /// A stream's work keeps its order. What has no launch goes with the work before it, or else
  /// was launched before the profile began.
  void assign_work() {
    absl::flat_hash_map<std::int64_t, int> call_of;
    for (int c = 0; const Call& call : recording_.calls) call_of.emplace(call.correlation, c++);
    call_of.erase(-1);
    std::map<std::int64_t, int> latest;  // By stream.
    absl::flat_hash_set<std::int64_t> has_work;
    for (int w = 0; const Work& work : recording_.work) {
      int& call = latest.try_emplace(work.stream, kNothing).first->second;
      if (const auto own = call_of.find(work.correlation); own != call_of.end()) {
        call = std::max(call, own->second);
      } else if (call != kNothing) {
        ++strays_;
      }
      (call == kNothing ? launched_.back() : launched_[call]).push_back(w++);
      streams_.try_emplace(work.stream);
      has_work.insert(work.correlation);
    }
    for (const Call& call : recording_.calls) {
      const int idle = has_work.contains(call.correlation) ? 0 : 1;
      if (call.kind <= Call::Kind::graph_launch) idle_launches_ += idle;
      if (call.kind != Call::Kind::copy && call.kind != Call::Kind::blocking_copy) continue;
      ++copies_;
      idle_copies_ += idle;  // A copy of no bytes has no work either.
    }
    has_graphs_ = std::ranges::count(recording_.calls, Call::Kind::graph_launch, &Call::kind) > 0;
    guesses_waits_ =
        streams_.size() > 1 &&
        std::ranges::count(recording_.calls, Call::Kind::wait_event, &Call::kind) == 0 &&
        std::ranges::count(recording_.work, Work::Kind::collective, &Work::kind) > 0;
  }

  /// The mean gap before work that was launched well before its stream was free.
  void fit_dispatch_gap() {
    std::map<std::int64_t, double> free_at;
    double sum = 0;
    double count = 0;
    for (std::size_t c = 0; c < recording_.calls.size(); ++c) {
      for (const int w : launched_[c]) {
        const Work& work = recording_.work[w];
        const double free = std::exchange(free_at[work.stream], work.end());
        if (recording_.calls[c].end() + kLongestDispatch > free ||
            work.start - free > kLongestDispatch)
          continue;
        sum += work.start - free;
        ++count;
      }
    }
    program_.dispatch_gap_us = count > 0 ? std::max(0.0, sum / count) : 0;
  }

  /// Adds an action at that recorded time of the host's.
  Program::Action& act(double time) {
    const double host_us = std::max(0.0, time - host_time_);
    host_time_ += host_us;
    return program_.actions.emplace_back(
        Program::Action{.host_us = host_us,
                        .items = static_cast<int>(program_.items.size()),
                        .recorded_at = host_time_});
  }

  std::vector<int> last_items() const {
    std::vector<int> items;
    for (const auto& [id, stream] : streams_) {
      if (stream.last_item != kNothing) items.push_back(stream.last_item);
    }
    return items;
  }

  /// For each item, the last one of its stream up to it that had ended by that time.
  std::vector<int> latest_ended_by(std::vector<int> items, double time) const {
    for (int& item : items) {
      while (item != kNothing && recorded_ends_[item] > time + kClockError)
        item = item_before_[item];
    }
    std::erase(items, kNothing);
    return items;
  }

  void add_item(Program::Item item, double recorded_end) {
    const auto number = static_cast<int>(program_.items.size());
    item_before_.push_back(std::exchange(streams_[item.stream].last_item, number));
    recorded_ends_.push_back(recorded_end);
    item.call = call_;
    program_.items.push_back(std::move(item));
  }

  /// The profiler can lose a graph's kernels, its first and last included.
  void keep_hole(const Stream& stream, const Work& work, const Call* call, Program::Item& item) {
    double ready = call == nullptr ? 0 : call->start + std::min(call->duration, kLongestDispatch);
    if (stream.last_item != kNothing) ready = std::max(ready, recorded_ends_[stream.last_item]);
    for (const int other : item.awaits) ready = std::max(ready, recorded_ends_[other]);
    const double hole = work.start - ready;
    if (hole <= kLongestGraphGap) return;
    ++holes_;
    hole_us_ += hole;
    add_item(
        {hole - program_.dispatch_gap_us, work.stream, kNothing, std::exchange(item.awaits, {})},
        work.start);
  }

  void enqueue(int number, const Call* call) {
    const Work& work = recording_.work[number];
    Stream& stream = streams_[work.stream];
    program_.steps[number] = step_;
    if (guesses_waits_) stream.ahead_of_wait = last_items();
    Program::Item item{work.duration, work.stream, number,
                       latest_ended_by(std::exchange(stream.ahead_of_wait, {}), work.start)};
    // What was launched before the profile may be of a graph too.
    const bool in_graph = call == nullptr ? has_graphs_ : call->kind == Call::Kind::graph_launch;
    if (std::exchange(stream.in_graph, in_graph) || in_graph) keep_hole(stream, work, call, item);
    add_item(std::move(item), work.end());
  }

  std::vector<int> event_of(const Call& call) const {
    const auto recorded = events_.find(call.event->second);
    if (recorded == events_.end()) return {};
    std::vector<int> items = recorded->second;
    std::erase_if(items,
                  [&](int item) { return program_.items[item].stream != call.event->first; });
    return items;
  }

  bool blocks_host(const Call& call, const Work& work) const {
    if (work.kind != Work::Kind::copy) return false;
    const std::string& name = recording_.names[work.name];
    if (call.kind == Call::Kind::blocking_copy && name.find("DtoD") == std::string::npos)
      return true;
    return name.find("-> Pageable") != std::string::npos ||
           (name.find("Pageable ->") != std::string::npos && work.bytes > kStagedBytes &&
            work.start < call.end());
  }

  /// What a call that synchronises awaits.
  std::vector<int> awaited_by(const Call& call) {
    if (call.kind == Call::Kind::sync_device) return last_items();
    if (call.kind == Call::Kind::sync_event)
      return call.event ? event_of(call) : latest_ended_by(last_items(), call.end());
    if (call.stream)
      return latest_ended_by({streams_[*call.stream].last_item},
                             std::numeric_limits<double>::max());
    // Most often it is the stream that was used last.
    std::vector<int> items = last_items();
    std::erase_if(items, [&](int item) { return recorded_ends_[item] > call.end() + kClockError; });
    const int newest = static_cast<int>(program_.items.size()) - 1;
    return std::ranges::count(items, newest) > 0 ? std::vector{newest} : items;
  }

  /// Whether the main thread goes on while that call waits, as beside a data loader.
  bool is_in_background(std::size_t number) const {
    const std::vector<Call>& calls = recording_.calls;
    const std::int64_t main = recording_.steps.front().thread;
    if (calls[number].thread == main) return false;
    for (std::size_t c = number + 1;
         c < calls.size() && calls[c].start + kClockError < calls[number].end(); ++c) {
      if (calls[c].thread == main) return true;
    }
    return false;
  }

  void take(std::size_t number) {
    using enum Call::Kind;
    const Call& call = recording_.calls[number];
    call_ = static_cast<int>(number);
    if (call.kind == record_event) events_[call.correlation] = last_items();
    if (call.kind == wait_event && !recording_.records_waits) {
      for (auto& [id, stream] : streams_) stream.ahead_of_wait = last_items();
    }
    if (call.kind == wait_event && call.stream && call.event) {
      const std::vector<int> awaits = event_of(call);
      const Stream& stream = streams_[*call.stream];
      double end = stream.last_item == kNothing ? 0 : recorded_ends_[stream.last_item];
      for (const int item : awaits) end = std::max(end, recorded_ends_[item]);
      add_item({.stream = *call.stream, .awaits = awaits}, end);
      act(call.start);
    }

    bool blocks = call.kind >= sync_stream;
    for (const int work : launched_[number]) {
      enqueue(work, &call);
      blocks |= blocks_host(call, recording_.work[work]);
    }
    if (!blocks && launched_[number].empty()) return;
    if (!blocks || is_in_background(number)) {
      act(call.start + (blocks ? 0 : std::min(call.duration, kLongestDispatch)));
      return;
    }
    program_.blocks_host[number] = true;
    act(call.start).awaits = call.kind >= sync_stream
                                 ? awaited_by(call)
                                 : std::vector{static_cast<int>(program_.items.size()) - 1};
    host_time_ = std::max(host_time_, call.end());
  }

  const Recording& recording_;
  Program program_;
  /// The work of each call, and last the work from before the profile.
  std::vector<std::vector<int>> launched_;
  std::map<std::int64_t, Stream> streams_;
  std::vector<double> recorded_ends_;  ///< By item.
  std::vector<int> item_before_;       ///< By item, the one before it on its stream.
  /// By event, each stream's last item when the event was recorded.
  absl::flat_hash_map<std::int64_t, std::vector<int>> events_;
  double host_time_ = 0;
  int step_ = kNothing;          ///< The step that the host has reached.
  int call_ = Program::kNoCall;  ///< The call in hand.
  int items_before_step_ = kNothing;
  bool has_graphs_ = false;
  bool guesses_waits_ = false;
  std::int64_t holes_ = 0, idle_launches_ = 0, strays_ = 0, copies_ = 0, idle_copies_ = 0;
  std::int64_t idle_steps_ = 0;
  double hole_us_ = 0;
};

}  // namespace

Program infer_program(const Recording& recording) { return Inference(recording).finish(); }

}  // namespace embsim
