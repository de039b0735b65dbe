#include "ps/coordinator/rounds/describe_slice.h"

#include <fmt/ranges.h>

#include <vector>

namespace pawl {

std::string DescribeSlice(const Plan& plan, const proto::Task& task) {
  if (task.kind() == proto::Task::INITIALIZE) return "the initial weights";
  if (task.kind() == proto::Task::FINALE) return "on_finish";
  if (task.kind() == proto::Task::SURVEY) return "the search for the next file";
  const auto [slice, end] = plan.SlicesOf(task);
  if (end - slice > 1)
    return fmt::format("slices {} to {} of step {}", slice, end - 1, task.step());
  constexpr size_t kShown = 8;
  const bool evaluation = task.kind() == proto::Task::EVALUATE;
  if (plan.follows() && !evaluation) return fmt::format("slice {} of step {}", slice, task.step());
  if (plan.model.streamed() && !evaluation) {
    return fmt::format("slice {0} of step {1} (from sample {2} of stream {0})", slice, task.step(),
                       task.step() * plan.batching.SliceSize(task.step(), slice));
  }
  std::vector<int64_t> samples;
  uint64_t size = 0;
  if (evaluation) {
    size = plan.batching.EvalSliceSize(plan.model.eval_samples(), slice);
    plan.batching.FillEvalSlice(plan.model.eval_samples(), slice, samples, kShown);
  } else {
    size = plan.batching.SliceSize(BatchOf(task), slice);
    plan.batching.FillSlice(BatchOf(task), slice, samples, kShown);
  }
  const std::string what = task.has_batch()
                               ? fmt::format("batch {}", task.batch())
                               : fmt::format("slice {} of {}step {}", slice,
                                             evaluation ? "the evaluation at " : "", task.step());
  return fmt::format("{} (samples {}{})", what, fmt::join(samples, ", "),
                     size > kShown ? fmt::format(" and {} more", size - kShown) : "");
}

}  // namespace pawl
