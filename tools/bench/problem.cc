#include "tools/bench/problem.h"

#include <cstring>

namespace pawl::bench {
namespace {

uint32_t Scramble(uint64_t index) { return static_cast<uint32_t>(index) * 2654435761U; }

float InitialWeight(uint64_t index) { return static_cast<float>(Scramble(index) >> 24); }

// What each step takes off the weight: 1 to 8.
float Descent(uint64_t index) { return static_cast<float>(1 + (Scramble(index) >> 21) % 8); }

float Load(const void* values, size_t index) {
  float value = 0;
  std::memcpy(&value, static_cast<const char*>(values) + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

void FillInitialWeights(std::span<float> weights) {
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = InitialWeight(i);
}

void FillGradient(uint32_t slice, uint64_t offset, std::span<float> gradient) {
  const float factor = slice % 2 == 0 ? 1 : 3;
  for (size_t i = 0; i < gradient.size(); ++i) gradient[i] = factor * Descent(offset + i);
}

uint64_t CountWrongWeights(uint64_t steps, uint64_t offset, std::span<const float> weights) {
  const auto times = static_cast<float>(steps);
  uint64_t wrong = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    wrong += weights[i] != InitialWeight(offset + i) - times * Descent(offset + i);
  }
  return wrong;
}

// ThreadSanitizer is not ready yet when the loader picks a clone.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void SumAndUpdate(const void* first, const void* second, std::span<float> weights) {
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] -= 0.25F * (Load(first, i) + Load(second, i));
  }
}

}  // namespace pawl::bench
