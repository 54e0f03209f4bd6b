#include "sim/profile/attribution.h"

#include <limits>
#include <set>

// One sweep goes through a rank's ranges and calls in the order of time. The main thread and
// autograd's share one stack of open ranges, since the first sleeps while the second works. Work
// goes to a stage by the best evidence that there is: the name of one of FBGEMM's kernels; then the
// innermost range that names a stage; and then what was launched before it. The host's time goes to
// the stage of the open ranges, or else to that of the launch which it leads up to.

namespace embsim {
namespace {

using enum Role;
using Call = Recording::Call;
using Work = Recording::Work;
constexpr int kNoRange = Attribution::kNoRange;
constexpr double kNever = std::numeric_limits<double>::infinity();

/// A longer launch is waiting for room in a full queue, if its kernel too has to wait this long.
constexpr double kLongestLaunchUs = 25;

bool has(const std::string& name, const char* part) { return name.find(part) != std::string::npos; }

/// What the open ranges say of the stage.
struct Scope {
  Scope entering(std::optional<Role> stage) const {
    if (!stage || sparse == postproc) return *this;
    if (!is_dense(*stage)) return {stage, dense};
    return {sparse, dense == backward ? dense : stage};
  }

  std::optional<Role> sparse{}, dense{};
};

class Sweep {
 public:
  explicit Sweep(const ProfiledRank& rank)
      : recording_(rank.recording),
        program_(rank.program),
        main_(recording_.steps.front().thread),
        scopes_(recording_.ranges.size()) {
    result_.parents.resize(recording_.ranges.size());
    read_names();
    find_compute_stream();
    find_autograd_threads();
    find_what_follows();
    while (is_next_item_of(Program::kNoCall)) result_.items.emplace_back();
    for (int c = 0; c < std::ssize(recording_.calls); ++c) {
      advance_to(recording_.calls[c].start);
      take(c);
    }
    advance_to(recording_.steps.back().end);
    pass_host(recording_.steps.back().end);
  }

  Attribution finish() && { return std::move(result_); }

 private:
  void read_names() {
    for (const std::string& name : recording_.names)
      kernel_stages_.push_back(stage_of_kernel(name));
    for (const std::string& name : recording_.range_names)
      range_stages_.push_back(stage_of_range(name));
    for (const Recording::Range& range : recording_.ranges) {
      if (const auto stage = range_stages_[range.name]) named_stages_.insert(*stage);
    }
  }

  /// The compute stream is the one that spends longest in the dense model's kernels.
  void find_compute_stream() {
    std::map<std::int64_t, double> busy_us;
    for (const Work& work : recording_.work) {
      const std::string& name = recording_.names[work.name];
      const bool is_sparse =
          kernel_stages_[work.name] || is_permutation(name) || has(name, "cub::");
      busy_us[work.stream] += work.kind == Work::Kind::kernel && !is_sparse ? work.duration : 0;
    }
    result_.compute_stream =
        std::ranges::max_element(busy_us, {}, [](const auto& own) { return own.second; })->first;
  }

  /// Other threads than these and the main one, such as a data loader's, work in the background.
  void find_autograd_threads() {
    for (const Recording::Range& range : recording_.ranges) {
      if (range_stages_[range.name] == backward) autograd_threads_.insert(range.thread);
    }
    for (const Program::Item& item : program_.items) {
      if (item.work >= 0 && item.call >= 0 && item.stream == result_.compute_stream &&
          recording_.work[item.work].kind == Work::Kind::kernel)
        autograd_threads_.insert(recording_.calls[item.call].thread);
    }
    autograd_threads_.erase(main_);
  }

  void find_what_follows() {
    precedes_exchange_.resize(program_.items.size());
    bool precedes = false;
    for (std::size_t i = program_.items.size(); i-- > 0;) {
      if (program_.items[i].work < 0) continue;
      const Work& work = recording_.work[program_.items[i].work];
      if (const auto stage = kernel_stages_[work.name];
          stage || work.kind == Work::Kind::collective)
        precedes = !stage || stage == route;
      precedes_exchange_[i] = precedes;
    }
  }

  bool is_next_item_of(int call) const {
    return result_.items.size() < program_.items.size() &&
           program_.items[result_.items.size()].call == call;
  }

  bool is_in_background(std::int64_t thread) const {
    return thread != main_ && !autograd_threads_.contains(thread);
  }

  /// The thread's innermost range, once those that have ended by that time are closed.
  int& open_range(std::int64_t thread, double time) {
    int& range =
        open_.try_emplace(is_in_background(thread) ? thread : main_, kNoRange).first->second;
    while (range != kNoRange && recording_.ranges[range].end <= time)
      range = result_.parents[range];
    return range;
  }

  Scope scope_of(int range, std::int64_t thread) const {
    Scope scope = range == kNoRange ? Scope() : scopes_[range];
    if (autograd_threads_.contains(thread)) scope.dense = backward;
    if (is_in_background(thread) && !scope.dense) scope.dense = kOtherStage;
    return scope;
  }

  /// Without a range of its own, forward is what comes before backward, and the optimizer is what
  /// comes after.
  Role dense_stage(const Scope& scope) const {
    if (scope.dense) return *scope.dense;
    const Role stage = after_backward_ ? optimizer : forward;
    return named_stages_.contains(stage) ? kOtherStage : stage;
  }

  /// Gives out the host's time up to `time`. Unless the open ranges name a sparse stage, that time
  /// goes to the stage which it `leads_to`.
  void pass_host(double time, std::optional<Role> leads_to = {}) {
    const int range = open_range(main_, host_time_);
    const Scope scope = scope_of(range, main_);
    const Attribution::Site site{scope.sparse.value_or(leads_to.value_or(dense_stage(scope))),
                                 range};
    if (const double until = std::min(time, waits_until_); until > host_time_)
      result_.host.push_back({{waits_in_, range}, std::exchange(host_time_, until), until, true});
    if (time > host_time_)
      result_.host.push_back({site, std::exchange(host_time_, time), time, false});
  }

  /// Closes ranges, starts steps and opens ranges, up to that time.
  void advance_to(double time) {
    const std::vector<Recording::Range>& ranges = recording_.ranges;
    while (true) {
      const int open = open_range(main_, host_time_);
      const double closes = open == kNoRange ? kNever : ranges[open].end;
      const double steps =
          next_step_ < recording_.steps.size() ? recording_.steps[next_step_].start : kNever;
      const double opens = next_range_ < std::ssize(ranges) ? ranges[next_range_].start : kNever;
      const double next = std::min({closes, steps, opens});
      if (next > time) return;
      if (next == closes) {
        pass_host(next);
      } else if (next == steps) {
        pass_host(next);
        after_backward_ = false;
        ++next_step_;
      } else {
        enter(next_range_++);
      }
    }
  }

  void enter(int number) {
    const Recording::Range& range = recording_.ranges[number];
    if (autograd_threads_.contains(range.thread)) pass_host(range.start, backward);
    if (range.thread == main_) pass_host(range.start);
    const int parent = std::exchange(open_range(range.thread, range.start), number);
    result_.parents[number] = parent;
    scopes_[number] = scope_of(parent, range.thread).entering(range_stages_[range.name]);
  }

  Role stage_of_collective(const std::string& name, const Scope& scope) const {
    const Role dense = dense_stage(scope);
    if (scope.sparse == all_reduce || has(name, "AllReduce"))
      return dense == backward || dense == optimizer ? all_reduce : kOtherStage;
    if (dense == backward) return exchange_gradients;
    for (const Role stage : {exchange_sizes, exchange_ids, exchange_output}) {
      if (scope.sparse == stage) return stage;
    }
    if (last_sparse_ == lookup || last_ == exchange_output) return exchange_output;
    if (last_sparse_ == route && !named_stages_.contains(exchange_sizes)) return exchange_sizes;
    const bool may_be_ids = std::ranges::count(kernel_stages_, lookup) > 0 &&
                            !named_stages_.contains(exchange_ids) && scope.dense != optimizer;
    return scope.sparse == route || may_be_ids ? exchange_ids : kOtherStage;
  }

  /// The stage of a kernel or copy in a range of a sparse stage. What prepares a collective or
  /// unpacks its result belongs to the stage before or after it.
  Role stage_within(Role sparse) const {
    if (sparse == read) return copy;
    if (sparse == exchange_sizes) return route;
    if (sparse == exchange_ids) return regroup;
    if (sparse == exchange_output) return last_sparse_ == lookup ? lookup : forward;
    return sparse == exchange_gradients || sparse == all_reduce ? backward : sparse;
  }

  Role stage_of(const Work& work, const Scope& scope) const {
    const std::string& name = recording_.names[work.name];
    if (work.kind == Work::Kind::collective) return stage_of_collective(name, scope);
    if (scope.sparse == postproc) return postproc;
    const Role dense = dense_stage(scope);
    if (const auto named = kernel_stages_[work.name] ? kernel_stages_[work.name] : scope.sparse)
      return named == prefetch && dense == backward ? update : stage_within(*named);
    const bool on_compute = work.stream == result_.compute_stream;
    if (has(name, "HtoD") && (!on_compute || !scope.dense)) return copy;
    if (is_permutation(name) && dense != backward)
      return precedes_exchange_[result_.items.size()] ? route : regroup;
    // FBGEMM sorts and scans with CUB, and a side stream serves one stage at a time.
    const auto before = last_on_stream_.find(work.stream);
    const bool follows = (!on_compute || has(name, "cub::")) && before != last_on_stream_.end() &&
                         (serves_lookups(before->second.stage) || before->second.stage == update);
    return follows ? before->second.stage : dense;
  }

  /// Attributes the next item. A hole in a CUDA graph belongs with the graph, which is either this
  /// call's or the last on its stream.
  void take_item(const Call& call, int range, const Scope& scope) {
    const Program::Item& item = program_.items[result_.items.size()];
    Attribution::Site site{dense_stage(scope), range};
    if (item.work < 0) {
      const bool ends_graph = item.us > 0 && call.kind != Call::Kind::graph_launch;
      result_.items.push_back(ends_graph ? last_on_stream_[item.stream] : site);
      return;
    }
    site.stage = stage_of(recording_.work[item.work], scope);
    result_.items.push_back(last_on_stream_[item.stream] = site);
    last_ = site.stage;
    if (serves_lookups(last_)) last_sparse_ = last_;
    if (last_ == lookup) after_backward_ = false;
    if (scope.dense == backward) after_backward_ = true;
  }

  void take(int number) {
    const Call& call = recording_.calls[number];
    const int range = open_range(call.thread, call.start);
    const Scope scope = scope_of(range, call.thread);
    std::optional<Role> launched;
    bool is_queued = false;
    double upload_us = 0;  // A blocking upload is the host's own work, and not a wait.
    while (is_next_item_of(number)) {
      const Program::Item& item = program_.items[result_.items.size()];
      take_item(call, range, scope);
      if (item.work < 0) continue;
      launched = result_.items.back().stage;
      is_queued = recording_.work[item.work].start > call.end() + kLongestLaunchUs;
      if (launched == copy) upload_us += item.us;
    }
    const bool blocks = program_.blocks_host[number];
    if (is_in_background(call.thread) || (!launched && !blocks)) return;
    pass_host(call.start, launched);
    if (!blocks && !(is_queued && call.kind == Call::Kind::launch)) return;
    waits_until_ = call.end() - (blocks ? upload_us : kLongestLaunchUs);
    waits_in_ = scope.sparse.value_or(launched.value_or(dense_stage(scope)));
  }

  const Recording& recording_;
  const Program& program_;
  const std::int64_t main_;
  Attribution result_;

  std::vector<std::optional<Role>> kernel_stages_, range_stages_;  ///< By name.
  std::set<Role> named_stages_;  ///< The stages that have a range of their own.
  std::set<std::int64_t> autograd_threads_;
  /// By item, whether ids are routed or exchanged before they are next looked up.
  std::vector<bool> precedes_exchange_;

  std::vector<Scope> scopes_;         ///< By range.
  std::map<std::int64_t, int> open_;  ///< By thread, the innermost range.
  int next_range_ = 0;
  std::size_t next_step_ = 0;
  double host_time_ = 0;    ///< The host's time is given out up to here.
  double waits_until_ = 0;  ///< The end of the host's latest wait.
  Role waits_in_ = kOtherStage;
  bool after_backward_ = false;
  Role last_ = kOtherStage;         ///< The stage of the latest work.
  Role last_sparse_ = kOtherStage;  ///< The stage of the latest work that serves the lookups.
  std::map<std::int64_t, Attribution::Site> last_on_stream_;
};

/// One collective of a step, over all steps.
struct Repeats {
  double least_us = kNever;
  double total_us = 0;
  double count = 0;
};

}  // namespace

Attribution attribute(const ProfiledRank& rank) { return Sweep(rank).finish(); }

MeasuredStages measure_stages(const Profile& profile, const ProfiledRank& rank,
                              const Attribution& attribution) {
  const Recording& recording = rank.recording;
  const auto steps = static_cast<double>(recording.steps.size());
  MeasuredStages stages;
  for (const Attribution::HostSpan& span : attribution.host) {
    MeasuredStage& stage = stages[span.site.stage];
    (span.waits ? stage.blocked_us : stage.host_us) += (span.end - span.start) / steps;
  }

  std::map<Role, std::vector<std::pair<double, double>>> spans;
  std::map<std::pair<Role, int>, int> collectives_of_step;
  std::map<std::pair<Role, int>, Repeats> transfers;  // By the stage and the place in it.
  for (std::size_t i = 0; i < attribution.items.size(); ++i) {
    const Program::Item& item = rank.program.items[i];
    if (item.call == Program::kNoCall || (item.work < 0 && item.us == 0)) continue;
    const Role role = attribution.items[i].stage;
    MeasuredStage& stage = stages[role];
    stage.gpu_us += (rank.program.dispatch_gap_us + (item.work < 0 ? item.us : 0)) / steps;
    if (item.work < 0) continue;
    const Work& work = recording.work[item.work];
    stage.calls += 1 / steps;
    stage.off_compute_lead_us +=
        (work.stream == attribution.compute_stream ? -1 : 1) * work.duration / steps;
    if (work.kind != Work::Kind::collective) {
      spans[role].emplace_back(work.start, work.end());
      continue;
    }
    const int meeting = rank.meetings[item.work];
    const double us = meeting < 0 ? work.duration : profile.meetings[meeting].transfer_us;
    Repeats& own = transfers[{role, collectives_of_step[{role, rank.program.steps[item.work]}]++}];
    own = {std::min(own.least_us, us), own.total_us + us, own.count + 1};
    stage.waiting_us += work.duration / steps;
  }

  for (const auto& [place, own] : transfers) {
    const double us = (profile.has_all_ranks() ? own.total_us : own.least_us * own.count) / steps;
    MeasuredStage& stage = stages[place.first];
    stage.gpu_us += us;
    stage.waiting_us = std::max(0.0, stage.waiting_us - us);
  }
  // A stage's kernels that run side by side on several streams count once.
  for (auto& [role, own] : spans) {
    std::ranges::sort(own);
    for (double counted = 0; const auto& [start, end] : own) {
      stages[role].gpu_us += std::max(0.0, end - std::max(start, counted)) / steps;
      counted = std::max(counted, end);
    }
  }
  return stages;
}

}  // namespace embsim
