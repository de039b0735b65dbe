#include "cuda/pass_memory.h"

namespace pawl {

PassMemory::~PassMemory() {
  for (Block& block : blocks_) Free(block);
}

void* PassMemory::Take(size_t bytes) {
  if (!streams_.ok()) return nullptr;
  if (used_ == blocks_.size()) blocks_.emplace_back();
  Block& block = blocks_[used_++];
  if (block.bytes >= bytes) return block.address;

  // Allocating and freeing may wait for queued work with no deadline, so that work goes first.
  if (!streams_.Drain() || !Free(block)) return nullptr;
  const bool pinned = kind_ == Kind::kPinned;
  void* address = nullptr;
  if (!streams_.Check(
          pinned ? cudaMallocHost(&address, bytes) : cudaMalloc(&address, bytes),
          fmt::format("allocating {} bytes of {} memory", bytes, pinned ? "pinned" : "GPU"))) {
    return nullptr;
  }
  block = {address, bytes};
  return address;
}

bool PassMemory::Free(Block& block) {
  if (!streams_.ok() || block.address == nullptr) return streams_.ok();
  void* address = block.address;
  block = {};
  return streams_.Check(kind_ == Kind::kPinned ? cudaFreeHost(address) : cudaFree(address),
                        "freeing memory");
}

}  // namespace pawl
