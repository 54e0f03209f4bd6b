#include "gpu/ptx/device.h"

#include <algorithm>
#include <cstring>

#include "core/base/text.h"

namespace embsim::ptx {
namespace {

/// Like a GPU's, a queue is finite, which bounds the memory of the copies that wait in it.
constexpr std::size_t kQueueDepth = 1024;

bool is_on_device(const Storage* storage) {
  return storage != nullptr && storage->placement == Placement::device;
}

}  // namespace

Queue& Device::create_queue(int device, bool is_blocking) {
  int number = 0;
  do {
    number = streams_created_++ % kStreamNumbers;
  } while (std::ranges::count(queues_, number, &Queue::number) != 0 &&
           queues_.size() < kStreamNumbers);
  return queues_.emplace_back(Queue{number, device, is_blocking});
}

void Device::destroy(Queue& queue) {
  run(queue, [] { return false; });
  destroyed_.emplace_back(queue.number, queue.last_access);
  queues_.remove_if([&](const Queue& one) { return &one == &queue; });
}

Queue* Device::find(const void* handle) {
  const auto found =
      std::ranges::find_if(queues_, [&](const Queue& one) { return &one == handle; });
  return found == queues_.end() ? nullptr : &*found;
}

Queue& Device::default_queue(int device) {
  Queue*& queue = default_queues_[device];
  if (queue == nullptr) queue = &create_queue(device, true);
  return *queue;
}

void Device::submit(Queue& queue, Operation operation) {
  if (queue.capture) return queue.capture->push_back(std::move(operation));
  const auto standard = default_queues_.find(queue.device);
  if (queue.is_blocking && standard != default_queues_.end()) {
    for (Queue& other : queues_) {
      if (&other != &queue && other.is_blocking && other.device == queue.device && !other.capture &&
          (&queue == standard->second || &other == standard->second)) {
        make_wait(queue, record(other));
      }
    }
  }
  enqueue(queue, std::move(operation), false);
}

void Device::launch(Queue& queue, KernelCall call) {
  submit(queue, [this, call = std::move(call)](Queue& on) {
    Launch launch{machine, call, *call.kernel, on.clock, on.number, on.device};
    run_grid(launch);
  });
}

void Device::copy(Queue& queue, void* to, const void* from, std::int64_t bytes) {
  const Region target = locate(to, bytes, "a copy's target");
  const Region source = locate(from, bytes, "a copy's source");
  std::shared_ptr<std::vector<std::byte>> staged;
  if (source.storage == nullptr && !queue.capture) {
    const auto* first = static_cast<const std::byte*>(from);
    staged = std::make_shared<std::vector<std::byte>>(first, first + bytes);
  }
  submit(queue, [=, this](Queue& on) {
    // The memory of a graph's copy may have been freed since the capture.
    const Region out = locate(to, bytes, "a copy's target");
    const Region in = staged ? Region{} : locate(from, bytes, "a copy's source");
    touch(on, in, bytes, false, copy_site_);
    touch(on, out, bytes, true, copy_site_);
    const void* pageable = staged ? staged->data() : from;
    if (in.storage != nullptr && out.storage != nullptr) {
      out.storage->copy(out.offset, bytes, *in.storage, in.offset);
    } else if (in.storage != nullptr) {
      in.storage->read(in.offset, bytes, to);
    } else if (out.storage != nullptr) {
      out.storage->write(out.offset, bytes, pageable);
    } else {
      std::memmove(to, pageable, bytes);
    }
    Counts& counts = machine.counts;
    ++counts.copies;
    counts.pageable_copies += in.storage == nullptr || out.storage == nullptr ? 1 : 0;
    if (is_on_device(in.storage) != is_on_device(out.storage)) {
      (is_on_device(in.storage) ? counts.bytes_to_host : counts.bytes_to_device) += bytes;
    }
  });
  if (target.storage == nullptr && !queue.capture) {
    wait(queue);
    queue.was_just_awaited = true;
  }
}

void Device::fill(Queue& queue, void* to, int byte, std::int64_t bytes) {
  if (locate(to, bytes, "a fill").storage == nullptr) {
    throw Error("a fill", "its target is pageable host memory");
  }
  submit(queue, [=, this](Queue& on) {
    const Region target = locate(to, bytes, "a fill");
    if (target.storage == nullptr) throw Error("a fill", "its target was freed");
    touch(on, target, bytes, true, fill_site_);
    target.storage->fill(target.offset, bytes, byte);
    ++machine.counts.fills;
  });
}

std::shared_ptr<Mark> Device::record(Queue& queue) {
  if (queue.capture) return std::make_shared<Mark>(Mark{.capture = queue.capture});
  auto mark = std::make_shared<Mark>(Mark{&queue});
  const auto reach = [mark](Queue& on) {
    *mark = {.clock = on.clock, .time = std::chrono::steady_clock::now()};
  };
  enqueue(queue, reach, true);
  return mark;
}

void Device::make_wait(Queue& queue, const std::shared_ptr<Mark>& mark) {
  if (mark->capture) return;  // The capture's own order covers the wait.
  const auto pass = [this, mark](Queue& on) {
    if (mark->queue != nullptr) run(*mark->queue, [&] { return mark->queue == nullptr; });
    on.clock.merge(mark->clock);
  };
  enqueue(queue, pass, true);
}

void Device::wait(Queue& queue) {
  machine.counts.syncs += std::exchange(queue.was_just_awaited, false) ? 0 : 1;
  run(queue, [] { return false; });
  learn(queue.clock);
}

void Device::wait(const Mark& mark) {
  if (mark.queue != nullptr) run(*mark.queue, [&] { return mark.queue == nullptr; });
  learn(mark.clock);
}

void Device::wait_for_device(int device) {
  ++machine.counts.syncs;
  Clock done;
  for (Queue& queue : queues_) {
    if (queue.device != device) continue;
    run(queue, [] { return false; });
    done.merge(queue.clock);
  }
  for (const auto& [number, time] : destroyed_) done.advance(number, time);
  learn(done);
}

void Device::wait_for_all() {
  drain();
  Clock all;
  all.advance_all(machine.now);
  learn(all);
}

void Device::drain() {
  for (Queue& queue : queues_) run(queue, [] { return false; });
}

void Device::enqueue(Queue& queue, Operation operation, bool is_wait_or_mark) {
  queue.was_just_awaited = false;
  queue.entries.push_back({std::move(operation), host_, is_wait_or_mark});
  run(queue, [&] { return queue.entries.size() <= kQueueDepth; });
}

template <class IsDone>
void Device::run(Queue& queue, const IsDone& is_done) {
  while (!queue.entries.empty() && !is_done()) {
    const Queue::Entry entry = std::move(queue.entries.front());
    queue.entries.pop_front();
    queue.clock.merge(entry.host);
    if (entry.is_wait_or_mark) {
      entry.operation(queue);
      continue;
    }
    try {
      if (!fault) entry.operation(queue);
    } catch (const Error& error) {
      fault = error;
    }
    queue.clock.advance(queue.number, queue.last_access = machine.now);
  }
}

/// Once the host knows that all work is done, one time stands for the whole clock.
void Device::learn(const Clock& clock) {
  host_.merge(clock);
  std::erase_if(destroyed_, [&](const auto& last) { return host_.knows(last.first, last.second); });
  const auto is_done = [&](const Queue& queue) {
    return queue.entries.empty() && host_.knows(queue.number, queue.last_access);
  };
  if (!destroyed_.empty() || !std::ranges::all_of(queues_, is_done)) return;
  host_.advance_all(machine.now);
  machine.memory.trim_shadows();
}

Device::Region Device::locate(const void* pointer, std::int64_t bytes, const char* actor) const {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  Storage* storage = machine.memory.find(address);
  if (storage == nullptr && !machine.memory.is_device_address(address)) return {};
  if (storage == nullptr || !storage->holds(address, bytes)) {
    const std::uint64_t stray = storage == nullptr ? address : storage->address + storage->size();
    throw Error(actor,
                fmt::format("its {} reach {}", pluralize(bytes, "byte"),
                            machine.memory.describe_stray(stray)),
                "check the offset and the size");
  }
  return {storage, static_cast<std::int64_t>(address - storage->address)};
}

void Device::touch(Queue& queue, const Region& region, std::int64_t bytes, bool writes, int site) {
  if (region.storage == nullptr) return;
  const Access access(++machine.now, queue.number, site, writes);
  const Access* other =
      region.storage->shadow.note_range(region.offset, bytes, access, queue.clock);
  queue.clock.advance(queue.number, machine.now);
  if (other == nullptr) return;
  const Site& earlier = site_at(other->site());
  throw Error(site_at(site).actor,
              fmt::format("{} {}, which {}{}{} {} on another stream, and no wait orders the two",
                          writes ? "writes" : "reads", region.storage->name, earlier.actor,
                          earlier.line.empty() ? "" : " at ", earlier.line,
                          other->writes() ? "writes" : "reads"),
              "make one stream wait for an event of the other");
}

}  // namespace embsim::ptx
