#include "core/base/text.h"
#include "embsim/error.h"
#include "gpu/ptx/launch.h"

// The wording of a warp's faults.

namespace embsim::ptx {
namespace {

std::string coordinates(std::int64_t flat, const Extent& extent) {
  if (extent[0] == volume(extent)) return std::to_string(flat);
  return fmt::format("({})", joined(unflatten(flat, extent)));
}

}  // namespace

void Warp::fail(const Instruction& instruction, int lane, const std::string& cause,
                const std::string& hint) const {
  const Site& site = site_at(instruction.site);
  throw Error(fmt::format("{}, block {}, thread {}, at {}", site.actor,
                          coordinates(block.index, launch.call.grid),
                          coordinates(thread_of(lane), launch.call.block), site.line),
              cause, hint);
}

void Warp::fail_undefined(const Instruction& instruction, const Register& value, LaneMask lanes,
                          const char* use) const {
  const bool is_shuffled = value.undefined_by->flow == Flow::collective;
  fail(instruction, first_lane(value.undefined & lanes),
       fmt::format("{} a value that comes from {}, at {}", use,
                   is_shuffled ? "a shuffle with a lane that takes no part in it"
                               : "a load of uninitialised memory",
                   site_at(value.undefined_by->site).line),
       is_shuffled
           ? "every lane that is read must be in the mask, and must not have returned"
           : "write the memory first, and put a barrier between if another thread writes it");
}

void Warp::fail_divergent() const {
  std::vector<std::string> groups;
  for (const Path& path : paths) {
    const std::string& line = site_at(launch.kernel.code[path.position].site).line;
    groups.push_back(path.state == Path::State::waits_for_block
                         ? fmt::format("lanes {:#010x} wait at the barrier at {}", path.lanes, line)
                         : fmt::format("lanes {:#010x} wait with the mask {:#010x} at {}",
                                       path.lanes, awaited_[first_lane(path.lanes)], line));
  }
  fail(launch.kernel.code[paths.front().position], first_lane(paths.front().lanes),
       "the warp has diverged for good: " + joined(groups, "; "),
       "a mask must name the lanes that call, and all of them must reach the same call");
}

}  // namespace embsim::ptx
