#include "runtime/pipeline/unroller.h"

#include <algorithm>

namespace embsim {

Unroller::Unroller(const Schedule& schedule, bool bounded)
    : schedule_(schedule),
      bounded_(bounded),
      step_(-schedule.depth()),
      counts_(schedule.stream_names.size()) {}

bool Unroller::is_due(const Entry& entry, std::int64_t batch) const {
  const bool started = batch - entry.batch >= schedule_.start_batch;
  return batch >= first_ && batch < end_ &&
         entry.when != (started ? Entry::When::before_start : Entry::When::from_start);
}

bool Unroller::only_waits(Role role, std::int64_t batch) const {
  const std::int64_t place = (batch - first_) % schedule_.accumulate;
  if (role == Role::zero_grad) return place > 0;
  return (role == Role::all_reduce || role == Role::optimizer) && place + 1 < schedule_.accumulate;
}

void Unroller::prepare(const Entry& entry, std::int64_t batch) {
  next_.entry = &entry;
  next_.batch = batch;
  next_.done = {entry.stream_id, ++counts_[entry.stream_id]};
  next_.awaits.clear();
  next_.too_early.clear();
  next_.only_waits = only_waits(schedule_.stages[entry.stage].role, batch);
  const auto await = [&](const Mark& mark) {
    if (mark.count > 0 && mark.stream_id != kHostStream && mark.stream_id != entry.stream_id)
      next_.awaits.push_back(mark);
  };
  std::vector<Mark>& own = marks_.try_emplace(batch, schedule_.stages.size()).first->second;

  for (const StreamId stream_id : entry.awaited_streams) await({stream_id, counts_[stream_id]});
  for (const Entry::Await& wanted : entry.awaits) {
    const std::int64_t of = batch - wanted.back;
    if (of < first_) continue;
    const Mark mark = marks_.at(of)[wanted.stage];
    await(mark);
    const auto will_come = [&](const Entry& other) {
      return other.stage == wanted.stage && is_due(other, of);
    };
    if (mark.count == 0 && std::ranges::any_of(schedule_.step, will_come))
      next_.too_early.push_back(wanted);
  }
  if (bounded_ && schedule_.stages[entry.stage].role == Role::read &&
      batch >= first_ + schedule_.slots())
    std::ranges::for_each(marks_.at(batch - schedule_.slots()), await);
  own[entry.stage] = next_.done;
}

/// The host may learn that a batch was the last only after that batch's step. So the all-reduce and
/// the optimizer of a short period come after the drain, and each awaits all streams.
void Unroller::end_short_period(const Enqueue& enqueue) {
  for (const Role role : {Role::all_reduce, Role::optimizer}) {
    const Entry* entry = schedule_.entry_of(role);
    if (entry == nullptr) continue;
    Operation operation{entry, end_ - 1, {entry->stream_id, ++counts_[entry->stream_id]}};
    for (StreamId id = kHostStream + 1; id < std::ssize(counts_); ++id) {
      if (id != entry->stream_id && counts_[id] > 0) operation.awaits.push_back({id, counts_[id]});
    }
    enqueue(operation);
  }
}

std::optional<std::int64_t> Unroller::advance(const Enqueue& enqueue) {
  while (first_ < end_ && step_ < end_) {
    for (const Entry& entry : schedule_.step) {
      const std::int64_t batch = step_ + entry.batch;
      if (!is_due(entry, batch)) continue;
      prepare(entry, batch);
      if (enqueue(next_)) {
        read_ = std::max(read_, batch + 1);
      } else {
        stop_reading();
      }
    }
    marks_.erase(step_ - Schedule::kMostDistance);
    if (const std::int64_t batch = step_++; batch >= first_ && batch < end_) return batch;
  }
  if ((end_ - first_) % schedule_.accumulate != 0) end_short_period(enqueue);
  first_ = std::exchange(end_, kUnknown);
  step_ = first_ - schedule_.depth();
  return std::nullopt;
}

void Unroller::unroll(std::int64_t batches, const std::function<void(const Operation&)>& enqueue) {
  end_ = first_ + batches;
  const Enqueue always = [&](const Operation& operation) {
    enqueue(operation);
    return true;
  };
  while (advance(always)) {
  }
}

}  // namespace embsim
