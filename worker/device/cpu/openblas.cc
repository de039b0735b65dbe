#include "worker/device/cpu/openblas.h"

#include <cblas.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

namespace pawl {
namespace {

constexpr char kCoreVariable[] = "OPENBLAS_CORETYPE";

// OpenBLAS's name for the best kernels that this CPU can run, or null if it lacks AVX2.
const char* CoreForThisCpu() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return "SkylakeX";
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "Haswell";
#endif
  return nullptr;
}

bool PredatesAvx2(std::string_view core) {
  constexpr std::array<std::string_view, 8> kOldCores = {
      "Unknown", "Katmai", "Prescott", "Core2", "Nehalem", "Sandybridge", "Opteron", "Barcelona"};
  return std::ranges::find(kOldCores, core) != kOldCores.end();
}

// OpenBLAS picks kernels by the CPU's model number as it is loaded, and for a model newer than
// itself may settle on SSE3 ones, at a quarter of the speed. It has no public call to pick again,
// so this runs its own initialiser once more. A build for one fixed CPU has none, and is left
// alone.
void ReplaceFallbackKernels() {
  const char* core = CoreForThisCpu();
  if (core == nullptr || std::getenv(kCoreVariable) != nullptr) return;
  if (!PredatesAvx2(openblas_get_corename())) return;
  const auto forget = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "gotoblas_dynamic_quit"));
  const auto pick = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "gotoblas_dynamic_init"));
  if (forget == nullptr || pick == nullptr) return;
  setenv(kCoreVariable, core, /*overwrite=*/1);
  forget();
  pick();
  unsetenv(kCoreVariable);
}

}  // namespace

std::string PrepareOpenBlas() {
  // The way a product is split among threads changes its rounding.
  openblas_set_num_threads(1);
  ReplaceFallbackKernels();
  return openblas_get_corename();
}

}  // namespace pawl
