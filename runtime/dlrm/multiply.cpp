#include "runtime/dlrm/multiply.h"

namespace embsim {

void multiply(const Product& product) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq")) return multiply_avx512(product);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return multiply_avx2(product);
#endif
  multiply_baseline(product);
}

}  // namespace embsim
