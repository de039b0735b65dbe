#include "ps/checkpoint/tensors/state_file.h"

#include <algorithm>

#include "common/base/bytes.h"

namespace pawl {

Status StateFile::Read(uint64_t offset, std::span<char> bytes) {
  constexpr uint64_t kBlockBytes = kStateBlockElements * sizeof(float);
  if (offset > size() || bytes.size() > size() - offset)
    return Status::Damaged("the workers' state ends too soon");
  while (!bytes.empty()) {
    if (const uint64_t block = offset / kBlockBytes; held_ != block) {
      held_.reset();
      values_.resize(blocks_.ExtentOf(block).size);
      PAWL_RETURN_IF_ERROR(reader_.ReadStateBlock(block, values_));
      held_ = block;
    }
    const std::string_view part =
        BytesOf(std::span<const float>(values_)).substr(offset % kBlockBytes, bytes.size());
    std::ranges::copy(part, bytes.begin());
    bytes = bytes.subspan(part.size());
    offset += part.size();
  }
  return {};
}

}  // namespace pawl
