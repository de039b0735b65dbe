#ifndef PAWL_COMMON_MODEL_SPEC_H_
#define PAWL_COMMON_MODEL_SPEC_H_

#include <cstdint>
#include <string>

#include "common/status.h"
#include "proto/model.pb.h"

namespace pawl {

// Saturates just above kMaxModelElements.
uint64_t ElementCount(const proto::TensorSpec& tensor);

// "(256, 784)"
std::string FormatShape(const proto::TensorSpec& tensor);

// kBadInput unless the model has samples and values, distinct names, and is within the limits.
Status CheckModel(const proto::ModelSpec& model);

// kBadInput, naming the first difference and both descriptions, unless a worker's model has the
// run's tensors, in order, and the run's number of samples.
Status CheckSameModel(const proto::ModelSpec& run, const proto::ModelSpec& worker);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_SPEC_H_
