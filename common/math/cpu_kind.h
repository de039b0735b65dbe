#ifndef PAWL_COMMON_MATH_CPU_KIND_H_
#define PAWL_COMMON_MATH_CPU_KIND_H_

#include <string>

namespace pawl {

// What libraries pick their kernels by: "AMD CPU with AVX2".
inline std::string DescribeCpu() {
#if defined(__x86_64__)
  const std::string maker = __builtin_cpu_is("intel") ? "Intel"
                            : __builtin_cpu_is("amd") ? "AMD"
                                                      : "x86";
  return maker + (__builtin_cpu_supports("avx512bf16") ? " CPU with AVX-512 and bf16"
                  : __builtin_cpu_supports("avx512f")  ? " CPU with AVX-512"
                  : __builtin_cpu_supports("avx2")     ? " CPU with AVX2"
                                                       : " CPU without AVX2");
#else
  return "a CPU that is not x86";
#endif
}

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_CPU_KIND_H_
