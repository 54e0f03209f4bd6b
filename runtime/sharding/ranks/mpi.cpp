#include <mpi.h>

#include <chrono>
#include <limits>
#include <thread>

#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim {
namespace {

/// MPI's own waits spin, and so would take the core from the work that they should overlap.
template <class IsDone>
void wait_until(const IsDone& is_done) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 100us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(waited < 100ms ? 20us : 1ms);
    }
  }
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests end by MPI_Test, which it does not
// know.

void wait_for(MPI_Request request) {
  wait_until([&] {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  });
}

int as_count(std::int64_t bytes) {
  if (bytes <= std::numeric_limits<int>::max()) return static_cast<int>(bytes);
  throw Error("MPI", fmt::format("cannot move {} at once", in_bytes(static_cast<double>(bytes))),
              "choose smaller batches, or more ranks");
}

struct Counts {
  explicit Counts(std::span<const std::int64_t> from) {
    for (std::size_t rank = 0; rank + 1 < from.size(); ++rank) {
      starts.push_back(as_count(from[rank]));
      sizes.push_back(as_count(from[rank + 1]) - starts.back());
    }
  }

  std::vector<int> starts, sizes;
};

/// MPI's own errors end the job, as is its default.
class MpiWorld final : public Communicator {
 public:
  MpiWorld() {
    int threading = 0;
    MPI_Initialized(&was_started_);
    if (was_started_ != 0) {
      MPI_Query_thread(&threading);
    } else {
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
    }
    if (threading < MPI_THREAD_SERIALIZED)
      throw Error("MPI", "takes calls from one thread only, but collectives have their own",
                  "start it with MPI_THREAD_SERIALIZED");
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &ranks_);
  }
  ~MpiWorld() override {
    if (was_started_ == 0) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  void all_to_all(Divided<const std::byte> sent, Divided<std::byte> received) override {
    const Counts out(sent.starts);
    const Counts in(received.starts);
    // MPI refuses null buffers, even if they are empty.
    std::byte nothing[2]{};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ialltoallv(sent.data != nullptr ? sent.data : &nothing[0], out.sizes.data(),
                   out.starts.data(), MPI_BYTE,
                   received.data != nullptr ? received.data : &nothing[1], in.sizes.data(),
                   in.starts.data(), MPI_BYTE, world_, &request);
    wait_for(request);
  }

  void send(int to, std::span<const std::byte> message) override {
    MPI_Request request = MPI_REQUEST_NULL;
    // A synchronous send, so that messages cannot pile up at a slow receiver.
    MPI_Issend(message.data(), as_count(std::ssize(message)), MPI_BYTE, to, 0, world_, &request);
    wait_for(request);
  }

  std::vector<std::byte> receive(int from) override {
    MPI_Status status;
    wait_until([&] {
      int arrived = 0;
      MPI_Iprobe(from, 0, world_, &arrived, &status);
      return arrived != 0;
    });
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    std::vector<std::byte> message(size);
    MPI_Recv(message.data(), size, MPI_BYTE, from, 0, world_, MPI_STATUS_IGNORE);
    return message;
  }

 private:
  int was_started_ = 0;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int ranks_ = 1;
};

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

}  // namespace

Communicator& mpi_world() {
  static MpiWorld world;
  return world;
}

}  // namespace embsim
