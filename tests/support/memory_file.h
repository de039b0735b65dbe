#ifndef PAWL_TESTS_SUPPORT_MEMORY_FILE_H_
#define PAWL_TESTS_SUPPORT_MEMORY_FILE_H_

#include <glog/logging.h>

#include "ps/checkpoint/tensors/safetensors.h"

namespace pawl {

// A read past the end is a bug.
class MemoryFile final : public FileReader {
 public:
  explicit MemoryFile(std::string_view bytes) : bytes_(bytes) {}

  uint64_t size() const override { return bytes_.size(); }
  Status Read(uint64_t offset, std::span<char> bytes) override {
    CHECK_EQ(bytes_.copy(bytes.data(), bytes.size(), offset), bytes.size());
    return {};
  }

 private:
  std::string_view bytes_;
};

inline Result<std::vector<SafeTensor>> ParseSafetensors(std::string_view file) {
  MemoryFile reader(file);
  return ReadSafetensorsHeader(reader);
}

}  // namespace pawl

#endif  // PAWL_TESTS_SUPPORT_MEMORY_FILE_H_
