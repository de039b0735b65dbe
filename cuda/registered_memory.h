#ifndef PAWL_CUDA_REGISTERED_MEMORY_H_
#define PAWL_CUDA_REGISTERED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "common/device/device.h"
#include "cuda/streams.h"

namespace pawl {

// The caller's own memory that the GPU can copy from or to. The driver holds the pages that were
// there when it was registered, whatever is mapped at their address later.
class RegisteredMemory {
 public:
  // `streams` outlives this, and is idle or failed when this is destroyed. `log` is told of the
  // first range that cannot be registered.
  RegisteredMemory(CudaStreams& streams, int ordinal, std::function<void(std::string_view)> log)
      : streams_(streams), ordinal_(ordinal), log_(std::move(log)) {}
  RegisteredMemory(const RegisteredMemory&) = delete;
  RegisteredMemory& operator=(const RegisteredMemory&) = delete;
  ~RegisteredMemory() { Clear(); }

  // As Device::Pin. A range that was refused is not tried again until the version changes.
  void Add(std::span<const std::byte> host, Device::Use use, uint64_t version);

  // Whether one registration covers all of `host`, since CUDA refuses a copy that reaches beyond.
  bool Covers(std::span<const std::byte> host, Device::Use use) const;

 private:
  // Whole pages.
  struct Range {
    bool Holds(std::span<const std::byte> host, Device::Use wanted) const;

    std::span<const std::byte> pages;
    Device::Use use = Device::Use::kInput;
    bool registered = false;
  };

  // Why the range stays unregistered, if it does. The streams are idle.
  Status Register(const Range& range);
  bool Supports(cudaDeviceAttr attribute);
  void Clear();

  CudaStreams& streams_;
  const int ordinal_;
  std::function<void(std::string_view)> log_;  // Null once it has been used.
  std::vector<Range> ranges_;
  uint64_t version_ = 0;
};

}  // namespace pawl

#endif  // PAWL_CUDA_REGISTERED_MEMORY_H_
