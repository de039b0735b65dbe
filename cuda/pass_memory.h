#ifndef PAWL_CUDA_PASS_MEMORY_H_
#define PAWL_CUDA_PASS_MEMORY_H_

#include <cstddef>
#include <vector>

#include "cuda/streams.h"

namespace pawl {

// Blocks of GPU or pinned memory for one pass. The Nth request of each pass gets the Nth block,
// grown if need be. Each block is an allocation of its own, so its alignment, by which cuBLAS
// chooses kernels, does not depend on earlier passes.
class PassMemory {
 public:
  enum class Kind { kDevice, kPinned };

  // `streams` outlives this, and is idle or failed when this is destroyed.
  PassMemory(CudaStreams& streams, Kind kind) : streams_(streams), kind_(kind) {}
  PassMemory(const PassMemory&) = delete;
  PassMemory& operator=(const PassMemory&) = delete;
  ~PassMemory();

  // Null once the streams have failed.
  void* Take(size_t bytes);
  // Call it when the streams are idle.
  void EndPass() { used_ = 0; }

 private:
  struct Block {
    void* address = nullptr;
    size_t bytes = 0;
  };

  bool Free(Block& block);

  CudaStreams& streams_;
  const Kind kind_;
  std::vector<Block> blocks_;
  size_t used_ = 0;
};

}  // namespace pawl

#endif  // PAWL_CUDA_PASS_MEMORY_H_
