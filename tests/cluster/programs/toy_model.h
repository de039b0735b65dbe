#ifndef PAWL_TESTS_CLUSTER_PROGRAMS_TOY_MODEL_H_
#define PAWL_TESTS_CLUSTER_PROGRAMS_TOY_MODEL_H_

#include <span>
#include <string>
#include <vector>

#include "pawl/client.h"

namespace pawl::testing {

// Least squares against a target that depends on the task's samples and seed, so that a lost,
// repeated or misplaced update shows in every weight. A tensor named "tally" is different: it
// starts at 0, and a sample's own gradient is -1 at the sample's index.
class ToyModel {
 public:
  // Adds the tensor that "NAME:AxB" describes.
  void AddTensor(const std::string& description);

  // They point into this model.
  const std::vector<Tensor>& tensors() const { return tensors_; }

  // Fills `gradient` for one tensor, and returns that tensor's part of the loss.
  double Differentiate(size_t tensor, const Task& task, std::span<const float> weights,
                       std::span<float> gradient) const;

 private:
  std::vector<Tensor> tensors_;
  std::vector<std::vector<float>> initial_;
};

}  // namespace pawl::testing

#endif  // PAWL_TESTS_CLUSTER_PROGRAMS_TOY_MODEL_H_
