#ifndef PAWL_WORKER_CLIENT_FROZEN_TENSORS_H_
#define PAWL_WORKER_CLIENT_FROZEN_TENSORS_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "common/model/frozen_bytes.h"
#include "common/model/layout.h"
#include "pawl/client.h"

namespace pawl {

// The frozen tensors that a program keeps in its own memory, and the hashes of what it has there.
class FrozenTensors {
 public:
  // Reads all `size` bytes of it. `index` is its place in the model.
  Status Add(size_t index, const Tensor& tensor, uint64_t size);
  bool Has(size_t tensor) const { return tensors_.contains(tensor); }

  // End to end.
  const std::string& HashesOf(size_t tensor) const { return tensors_.at(tensor).hashes; }
  std::string_view HashOf(const Chunk& chunk) const;

  Status Read(const Chunk& chunk, std::span<float> values) const;
  // Gives the program these values, unless it has them.
  Status Replace(const Chunk& chunk, std::span<const float> values);

  // Hashes the tensor again, and returns whether it has changed. A local one is always compared
  // with what it was at first.
  Result<bool> Recheck(size_t tensor);
  // Counts the times that it had.
  uint64_t version() const { return version_; }

 private:
  struct Held {
    ByteReader read;
    decltype(Tensor::write) write;
    uint64_t size = 0;
    bool local = false;
    std::string hashes;
  };

  std::map<size_t, Held> tensors_;
  uint64_t version_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_FROZEN_TENSORS_H_
