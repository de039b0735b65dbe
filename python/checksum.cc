#include "python/checksum.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/hash.h"

namespace pawl::python {
namespace {

// Fletcher's two running sums, in each of four lanes.
class RunningSums {
 public:
  static constexpr size_t kBlockBytes = 32;

  void Add(const std::byte* block) {
    std::array<Lanes, 2> halves;
    std::memcpy(halves.data(), block, kBlockBytes);
    sums_[2] += sums_[0] += halves[0];
    sums_[3] += sums_[1] += halves[1];
  }

  // `rest` is less than a block.
  uint64_t Finish(std::span<const std::byte> rest) const {
    std::array<std::byte, sizeof sums_ + kBlockBytes> all = {};
    const std::array<Lanes, 4> sums = sums_;
    std::memcpy(all.data(), sums.data(), sizeof sums);
    std::ranges::copy(rest, all.begin() + sizeof sums);
    return HashSum::Of({reinterpret_cast<const char*>(all.data()), all.size()}).low;
  }

 private:
  using Lanes = uint64_t __attribute__((vector_size(16)));

  std::array<Lanes, 4> sums_ = {};
};

constexpr size_t kBlock = RunningSums::kBlockBytes;

}  // namespace

uint64_t Checksum(std::span<const std::byte> bytes) {
  RunningSums sums;
  for (; bytes.size() >= kBlock; bytes = bytes.subspan(kBlock)) sums.Add(bytes.data());
  return sums.Finish(bytes);
}

std::pair<uint64_t, uint64_t> Overwrite(std::span<std::byte> target,
                                        std::span<const std::byte> source) {
  RunningSums before;
  RunningSums after;
  size_t done = 0;
  for (; done + kBlock <= source.size(); done += kBlock) {
    before.Add(&target[done]);
    after.Add(&source[done]);
    std::memcpy(&target[done], &source[done], kBlock);
  }
  const std::pair sums = {before.Finish(target.subspan(done)), after.Finish(source.subspan(done))};
  std::ranges::copy(source.subspan(done), target.subspan(done).begin());
  return sums;
}

}  // namespace pawl::python
