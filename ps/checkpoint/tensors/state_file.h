#ifndef PAWL_PS_CHECKPOINT_TENSORS_STATE_FILE_H_
#define PAWL_PS_CHECKPOINT_TENSORS_STATE_FILE_H_

#include <optional>
#include <vector>

#include "ps/checkpoint/format/reader.h"

namespace pawl {

// The replicas' state in a checkpoint, as the safetensors file that pawl.torch makes of it.
class StateFile final : public FileReader {
 public:
  // `reader` outlives it.
  explicit StateFile(CheckpointReader& reader)
      : reader_(reader), blocks_(StateBlocksOf(reader.manifest())) {}

  uint64_t size() const override { return blocks_.bytes; }
  Status Read(uint64_t offset, std::span<char> bytes) override;

 private:
  CheckpointReader& reader_;
  const StateBlocks blocks_;
  std::optional<uint64_t> held_;  // The block that is in `values_`.
  std::vector<float> values_;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_TENSORS_STATE_FILE_H_
