#ifndef PAWL_COMMON_OS_FILE_READER_H_
#define PAWL_COMMON_OS_FILE_READER_H_

#include <cstdint>
#include <span>

#include "common/base/status.h"

namespace pawl {

// A file that may be too large to hold in memory. One on a disk stays readable if its name is
// removed.
class FileReader {
 public:
  virtual ~FileReader() = default;

  virtual uint64_t size() const = 0;
  // Fills `bytes`. kDamaged if the file ends first.
  virtual Status Read(uint64_t offset, std::span<char> bytes) = 0;
};

}  // namespace pawl

#endif  // PAWL_COMMON_OS_FILE_READER_H_
