#include "runtime/pipeline/hazards.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/pipeline/unroller.h"

// Each operation gets a vector clock: how much of every stream is sure to be done when it is.

namespace embsim {
namespace {

using Kind = Hazard::Kind;
using Clock = std::vector<std::int64_t>;

enum class Use : std::uint8_t { reads, writes, locks };

struct Node {
  bool precedes(const Node& other) const { return other.clock[done.stream_id] >= done.count; }

  const Entry* entry;
  std::int64_t batch;
  Mark done;
  Clock clock;
};

struct Access {
  const Node* node;
  Use use;
};

class Checker {
 public:
  explicit Checker(const Schedule& schedule) : schedule_(schedule), reads_(schedule.stages.size()) {
    // A stage that accumulation skips keeps its waits, so skipping it cannot add a hazard.
    schedule_.accumulate = 1;
    for (int s = 0; s < std::ssize(schedule.stages); ++s) reads_[s] = reads_of(s);
  }

  void check(std::int64_t batches, std::int64_t start_batch) {
    schedule_.start_batch = start_batch;
    const std::vector<Node> nodes = order(batches);
    std::map<std::pair<std::string, std::int64_t>, std::vector<Access>> by_data;
    for (const Node& node : nodes) {
      const auto note = [&](const std::vector<std::string>& names, Use use) {
        for (const std::string& name : names)
          by_data[{name, is_shared(name) ? -1 : node.batch}].push_back({&node, use});
      };
      const Stage& stage = schedule_.stages[node.entry->stage];
      note(reads_[node.entry->stage], Use::reads);
      note(stage.writes, Use::writes);
      note(stage.locks, Use::locks);
      if (stage.collective) by_data[{"", -1}].push_back({&node, Use::locks});
    }
    for (const auto& [data, accesses] : by_data) {
      for (auto first = accesses.begin(); first != accesses.end(); ++first) {
        for (auto second = first + 1; second != accesses.end(); ++second)
          judge(*first, *second, data.first);
      }
    }
  }

  std::vector<Hazard> hazards() const {
    std::vector<Hazard> list;
    for (const auto& [key, hazard] : found_) list.push_back(hazard);
    return list;
  }

 private:
  bool is_shared(const std::string& data) const {
    return std::ranges::count(schedule_.shared, data) > 0;
  }

  /// What a stage reads. In place of the output of a stage that is left out, it reads the input.
  std::vector<std::string> reads_of(int reader) const {
    std::vector<std::string> reads = schedule_.stages[reader].reads;
    for (int s = reader - 1; s >= 0; --s) {
      const Stage& absent = schedule_.stages[s];
      const auto is_read = [&](const std::string& data) {
        return !is_shared(data) && std::ranges::count(reads, data) > 0;
      };
      if (schedule_.entry_of(s) != nullptr || std::ranges::none_of(absent.writes, is_read))
        continue;
      for (const std::string& data : absent.reads) {
        if (!is_shared(data) && !is_read(data)) reads.push_back(data);
      }
    }
    return reads;
  }

  /// The operations of so many batches with their clocks, in serial order.
  std::vector<Node> order(std::int64_t batches) {
    const std::size_t streams = schedule_.stream_names.size();
    std::vector<std::vector<Clock>> clocks(streams, {Clock(streams)});  // By stream and count.
    std::vector<Node> nodes;
    Unroller(schedule_, /*bounded=*/false).unroll(batches, [&](const Operation& operation) {
      Clock clock = clocks[operation.done.stream_id].back();
      const auto follow = [&](const Clock& other) {
        for (std::size_t id = 0; id < streams; ++id) clock[id] = std::max(clock[id], other[id]);
      };
      follow(clocks[kHostStream].back());
      for (const Mark& mark : operation.awaits) follow(clocks[mark.stream_id][mark.count]);
      clock[operation.done.stream_id] = operation.done.count;
      clocks[operation.done.stream_id].push_back(clock);
      nodes.push_back({operation.entry, operation.batch, operation.done, clock});
      for (const Entry::Await& await : operation.too_early) {
        add({Kind::deadlock,
             {schedule_.stages[await.stage].name},
             {schedule_.stages[operation.entry->stage].name, await.back}},
            "{1} awaits {0}, which the host enqueues only after it");
      }
    });
    std::ranges::sort(nodes, {},
                      [](const Node& node) { return std::pair(node.batch, node.entry->stage); });
    return nodes;
  }

  /// Notes a hazard between two accesses, if there is one. For collectives, `data` is empty.
  void judge(const Access& first, const Access& second, const std::string& data) {
    const Node& a = *first.node;
    const Node& b = *second.node;
    if (a.precedes(b) || (first.use == Use::reads && second.use == Use::reads)) return;
    const bool reversed = b.precedes(a);
    if (reversed && (first.use == Use::locks || second.use == Use::locks)) return;
    Hazard hazard{reversed       ? Kind::stale_read
                  : data.empty() ? Kind::deadlock
                                 : Kind::unordered,
                  {schedule_.stages[a.entry->stage].name},
                  {schedule_.stages[b.entry->stage].name, static_cast<int>(b.batch - a.batch)},
                  data,
                  reversed && second.use == Use::reads && b.batch > a.batch && b.entry->stale_ok};
    add(std::move(hazard), data.empty() ? "{0} and {1} are collectives in no fixed order, so ranks "
                                          "may start them in different ones"
                           : !reversed ? "{0} and {1} both use {2}, and neither waits for the other"
                           : second.use == Use::reads ? "{1} reads {2} before {0} has written it"
                           : first.use == Use::reads
                               ? "{1} overwrites {2} before {0} has read it"
                               : "{1} writes {2} before {0} does, so later reads are stale");
  }

  void add(Hazard hazard, const char* sentence) {
    const auto key =
        std::tuple(hazard.kind, hazard.first.stage, hazard.second.stage, hazard.intended);
    const auto known = found_.find(key);
    if (known != found_.end() && known->second.second.batch <= hazard.second.batch) return;
    const auto side = [](const Hazard::Side& of) {
      return fmt::format("{} of batch i{}", of.stage,
                         of.batch == 0 ? "" : fmt::format("+{}", of.batch));
    };
    hazard.text =
        fmt::format(fmt::runtime(sentence), side(hazard.first), side(hazard.second), hazard.data);
    found_[key] = std::move(hazard);
  }

  Schedule schedule_;
  std::vector<std::vector<std::string>> reads_;  ///< By stage.
  std::map<std::tuple<Kind, std::string, std::string, bool>, Hazard> found_;
};

}  // namespace

std::vector<Hazard> find_hazards(const Schedule& schedule) {
  const std::int64_t settled = schedule.depth() + Schedule::kMostDistance + 1;
  Checker checker(schedule);
  checker.check(2 * settled, settled);
  for (std::int64_t batches = 1; batches <= schedule.slots(); ++batches) checker.check(batches, 0);
  return checker.hazards();
}

void require_safe(const Schedule& schedule) {
  for (const Hazard& hazard : find_hazards(schedule)) {
    if (!hazard.intended)
      throw Error(schedule.name, hazard.text,
                  "`embsim pipeline` lists all of a schedule's hazards");
  }
}

}  // namespace embsim
