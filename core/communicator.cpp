#include "embsim/communicator.h"

#include <algorithm>
#include <stdexcept>

namespace embsim {
namespace {

class OneRank final : public Communicator {
 public:
  int rank() const override { return 0; }
  int ranks() const override { return 1; }

  void all_to_all(Divided<const std::byte> sent, Divided<std::byte> received) override {
    std::copy_n(sent.data, sent.starts.back(), received.data);
  }
  void send(int /*to*/, std::span<const std::byte> /*message*/) override {
    throw std::logic_error("there is no other rank");
  }
  std::vector<std::byte> receive(int /*from*/) override {
    throw std::logic_error("there is no other rank");
  }
};

}  // namespace

Communicator& one_rank() {
  static OneRank rank;
  return rank;
}

}  // namespace embsim
