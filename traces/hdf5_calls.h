#pragma once

#include <hdf5.h>

#include <mutex>

#include "traces/hdf5_file.h"

// What the files that call the library share.

namespace embsim::hdf5 {

/// While it lives, HDF5 prints no errors, and if it has no lock of its own, no other thread calls
/// it. A program that links embsim keeps its own setting.
class Quiet {
 public:
  Quiet() : turn_(take_turn()) {
    H5Eget_auto2(H5E_DEFAULT, &printer_, &argument_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet() { H5Eset_auto2(H5E_DEFAULT, printer_, argument_); }

 private:
  static std::unique_lock<std::recursive_mutex> take_turn() {
#ifdef H5_HAVE_THREADSAFE
    return {};
#else
    static auto* const kMutex =
        new std::recursive_mutex;  // Files may be closed as the program ends.
    return std::unique_lock(*kMutex);
#endif
  }

  std::unique_lock<std::recursive_mutex> turn_;
  H5E_auto2_t printer_ = nullptr;
  void* argument_ = nullptr;
};

/// Moves chunks straight between the file and the caller, with no copy in HDF5's cache.
inline Handle uncached_access() {
  Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  H5Pset_chunk_cache(access, 0, 0, 1);
  return access;
}

}  // namespace embsim::hdf5
