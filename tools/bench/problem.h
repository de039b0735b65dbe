#ifndef PAWL_TOOLS_BENCH_PROBLEM_H_
#define PAWL_TOOLS_BENCH_PROBLEM_H_

#include <cstdint>
#include <span>

// What the contenders train: SGD with a learning rate of 0.5 on constant gradients. If the number
// of slices is a power of two, no operation rounds, even with gradients in bf16. So the weights are
// known exactly, and a value that is lost, repeated or misplaced shows.
//
// `offset` is the position of a span in the whole model.
namespace pawl::bench {

// Beyond this the weights would round.
inline constexpr uint64_t kMostSteps = 1'000'000;

void FillInitialWeights(std::span<float> weights);
void FillGradient(uint32_t slice, uint64_t offset, std::span<float> gradient);
uint64_t CountWrongWeights(uint64_t steps, uint64_t offset, std::span<const float> weights);

// A step of two slices, in one pass. The gradients are floats that need not be aligned.
void SumAndUpdate(const void* first, const void* second, std::span<float> weights);

}  // namespace pawl::bench

#endif  // PAWL_TOOLS_BENCH_PROBLEM_H_
