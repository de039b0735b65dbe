#ifndef PAWL_COMMON_MODEL_SPEC_H_
#define PAWL_COMMON_MODEL_SPEC_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "proto/model.pb.h"

namespace pawl {

// The size of one value of a safetensors type, or 0 if the name is unknown.
uint64_t DtypeBytes(std::string_view dtype);

// The floats that hold the tensor. Saturates just above kMaxModelElements.
uint64_t ElementCount(const proto::TensorSpec& tensor);

// "(256, 784)"
std::string FormatShape(const proto::TensorSpec& tensor);

// The tensor's name, then its aliases.
std::vector<std::string> NamesOf(const proto::TensorSpec& tensor);

// The tensors that a table is exported as.
inline std::string KeysName(const proto::TableSpec& table) { return table.name() + ".keys"; }
inline std::string ValuesName(const proto::TableSpec& table) { return table.name() + ".values"; }

// kBadInput unless the model has samples and values, distinct names, and is within the limits.
Status CheckModel(const proto::ModelSpec& model);

// kBadInput, naming the first difference and both descriptions, unless a worker's model has the
// run's tensors and tables, in order, and the run's number of samples.
Status CheckSameModel(const proto::ModelSpec& run, const proto::ModelSpec& worker);

// The same for the tables alone.
Status CheckSameTables(const proto::ModelSpec& run, const proto::ModelSpec& worker);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_SPEC_H_
