#ifndef PAWL_COMMON_MODEL_MODEL_SPEC_H_
#define PAWL_COMMON_MODEL_MODEL_SPEC_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/model/dtype.h"
#include "proto/model.pb.h"

namespace pawl {

// Whether it is a buffer with a float for each of its bytes.
inline bool IsExact(const proto::TensorSpec& tensor) {
  return tensor.buffer() && tensor.has_dtype();
}
// Whether only workers have its values.
inline bool IsLocal(const proto::TensorSpec& tensor) {
  return tensor.form() == proto::TensorSpec::HASH;
}

inline std::string DtypeOf(const proto::TensorSpec& tensor) {
  return tensor.has_dtype() ? tensor.dtype() : std::string(kF32);
}

// The product of its shape. Saturates just above kMaxModelElements.
uint64_t ValueCount(const proto::TensorSpec& tensor);
// In its own dtype.
inline uint64_t ByteCount(const proto::TensorSpec& tensor) {
  return ValueCount(tensor) * DtypeBytes(DtypeOf(tensor));
}
// The floats that hold the tensor in a run or a checkpoint.
uint64_t ElementCount(const proto::TensorSpec& tensor);

// "(256, 784)"
std::string FormatShape(const proto::TensorSpec& tensor);

// The tensor's name, then its aliases.
std::vector<std::string> NamesOf(const proto::TensorSpec& tensor);

// The tensors that a table is exported as.
inline std::string KeysName(const proto::TableSpec& table) { return table.name() + ".keys"; }
inline std::string ValuesName(const proto::TableSpec& table) { return table.name() + ".values"; }
inline std::string RemovedName(const proto::TableSpec& table) { return table.name() + ".removed"; }

// kBadInput unless the model has samples and values, distinct names, and is within the limits.
Status CheckModel(const proto::ModelSpec& model);

// kBadInput, naming the first difference and both descriptions, unless a worker's model has the
// run's tensors and tables, in order, and the run's number of samples. A tensor may have been
// frozen or thawed, and have another type of float, unless it is local.
Status CheckSameModel(const proto::ModelSpec& run, const proto::ModelSpec& worker);

// The same, for two models that passed that check and are to train together: each tensor and table
// is frozen in both or in neither, and has the same form and dtype.
Status CheckSameFreezing(const proto::ModelSpec& run, const proto::ModelSpec& worker);

// CheckSameModel for the tables alone.
Status CheckSameTables(const proto::ModelSpec& run, const proto::ModelSpec& worker);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_MODEL_SPEC_H_
