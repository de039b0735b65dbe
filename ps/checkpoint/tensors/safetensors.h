#ifndef PAWL_PS_CHECKPOINT_TENSORS_SAFETENSORS_H_
#define PAWL_PS_CHECKPOINT_TENSORS_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "proto/model.pb.h"
#include "ps/checkpoint/store/database.h"

// The safetensors format: a length (u64), a JSON header of that length, then the tensors' bytes.
// What is wrong with a file is kBadInput, and the message leaves it to the caller to name the file.
namespace pawl {

struct SafeTensor {
  proto::TensorSpec spec;
  std::string dtype;
  uint64_t offset = 0;  // From the start of the file.
};

// The tensors, by name. Each lies within the file, and one of a known dtype has the bytes that its
// shape needs. A tensor may have any dtype until it is read.
Result<std::vector<SafeTensor>> ReadSafetensorsHeader(FileReader& file);

// The model's tensors in the order in which a file holds them: the widest types first, so that each
// is aligned.
std::vector<int> SafetensorsOrder(const proto::ModelSpec& model);

// All that comes before the bytes of the model's tensors. They follow in SafetensorsOrder, once for
// each of their names, and each in its dtype. kBadInput for a name that the format cannot hold.
Result<std::string> MakeSafetensorsHeader(const proto::ModelSpec& model,
                                          const std::map<std::string, std::string>& metadata);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_TENSORS_SAFETENSORS_H_
