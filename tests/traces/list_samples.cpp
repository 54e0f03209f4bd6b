// Prints the numbers of one rank's samples, unshuffled: TRACE RANK RANKS [stop-together]

#include <iostream>
#include <string>

#include "embsim/reading.h"

int main(int argc, char** argv) try {
  using namespace embsim;
  TraceReader trace(argv[1]);
  Batches batches = Samples(trace)
                        .shard({std::stoi(argv[2]), std::stoi(argv[3])})
                        .batch(7, argc > 4 ? UnevenEnd::stop_together : UnevenEnd::go_on);
  for (SampleBatch batch; batches.next(batch);) {
    for (const std::int64_t number : batch.numbers) std::cout << number << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
