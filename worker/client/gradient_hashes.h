#ifndef PAWL_WORKER_CLIENT_GRADIENT_HASHES_H_
#define PAWL_WORKER_CLIENT_GRADIENT_HASHES_H_

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/random.h"

namespace pawl {

// What an audit compares: a hash of all that a task has computed for each of the plan's outputs.
class GradientHashes {
 public:
  explicit GradientHashes(size_t outputs) : hashes_(outputs + 1) {}

  void Add(size_t output, uint64_t hash) { hashes_[output] = DeriveSeed(hashes_[output], hash); }
  void Add(size_t output, std::span<const float> values) {
    Add(output, HashSum::Of(BytesOf(values)).low);
  }
  void AddWeight(double weight) { Add(hashes_.size() - 1, std::bit_cast<uint64_t>(weight)); }

  // As TaskResult has them.
  const std::vector<uint64_t>& values() const { return hashes_; }

 private:
  std::vector<uint64_t> hashes_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_GRADIENT_HASHES_H_
