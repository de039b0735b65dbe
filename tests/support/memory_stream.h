#ifndef PAWL_TESTS_SUPPORT_MEMORY_STREAM_H_
#define PAWL_TESTS_SUPPORT_MEMORY_STREAM_H_

#include <glog/logging.h>
#include <sys/mman.h>

#include <cstdint>
#include <memory>
#include <span>

#include "common/os/descriptor.h"
#include "worker/data/idx/idx.h"
#include "worker/data/source/byte_stream.h"

namespace pawl {

// A data file with these bytes, plain or gzip, which is on no disk.
inline std::unique_ptr<ByteStream> OpenMemory(std::span<const uint8_t> bytes) {
  const Descriptor file(memfd_create("data", MFD_CLOEXEC));
  PCHECK(file.valid() &&
         file.WriteAll({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  return *ByteStream::OpenFile(fmt::format("/proc/self/fd/{}", file.get()));
}

inline Result<IdxArray> ParseIdx(std::span<const uint8_t> bytes) {
  return IdxArray::Read(*OpenMemory(bytes), [] { return false; });
}

}  // namespace pawl

#endif  // PAWL_TESTS_SUPPORT_MEMORY_STREAM_H_
