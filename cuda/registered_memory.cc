#include "cuda/registered_memory.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace pawl {
namespace {

// A worker has its weights and a few gradients.
constexpr size_t kMostRanges = 32;

uintptr_t AddressOf(std::span<const std::byte> bytes) {
  return reinterpret_cast<uintptr_t>(bytes.data());
}

std::span<const std::byte> PagesAround(std::span<const std::byte> bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t before = AddressOf(bytes) % page;
  return {bytes.data() - before, (before + bytes.size() + page - 1) / page * page};
}

// CUDA takes a pointer to mutable memory even where it only reads.
void* StartOf(std::span<const std::byte> pages) { return const_cast<std::byte*>(pages.data()); }

}  // namespace

bool RegisteredMemory::Range::Holds(std::span<const std::byte> host, Device::Use wanted) const {
  return use == wanted && AddressOf(host) >= AddressOf(pages) &&
         AddressOf(host) + host.size() <= AddressOf(pages) + pages.size();
}

void RegisteredMemory::Add(std::span<const std::byte> host, Device::Use use, uint64_t version) {
  if (std::exchange(version_, version) != version) Clear();
  const auto holds = [&](const Range& range) { return range.Holds(host, use); };
  // Registering may wait for queued work with no deadline, so that work goes first.
  if (host.empty() || std::ranges::any_of(ranges_, holds) || !streams_.Drain()) return;
  Range range = {PagesAround(host), use};
  const bool room = ranges_.size() < kMostRanges;
  const Status outcome = room ? Register(range) : Status::Failed("there are too many ranges");
  range.registered = outcome.ok();
  if (room) ranges_.push_back(range);
  if (outcome.ok() || !streams_.ok() || !log_) return;
  std::exchange(log_, nullptr)(fmt::format(
      "warning: cannot register {} bytes with the GPU: {}; such memory is copied through staging "
      "buffers, which is slower",
      range.pages.size(), outcome.message()));
}

bool RegisteredMemory::Covers(std::span<const std::byte> host, Device::Use use) const {
  return std::ranges::any_of(
      ranges_, [&](const Range& range) { return range.registered && range.Holds(host, use); });
}

Status RegisteredMemory::Register(const Range& range) {
  const bool read_only = range.use == Device::Use::kInput;
  if (!Supports(cudaDevAttrHostRegisterSupported)) return Status::Failed("it is not supported");
  if (read_only && !Supports(cudaDevAttrHostRegisterReadOnlySupported)) {
    return Status::Failed("it is not supported for read-only memory");
  }
  const cudaError_t error =
      cudaHostRegister(StartOf(range.pages), range.pages.size(),
                       read_only ? cudaHostRegisterReadOnly : cudaHostRegisterDefault);
  if (error == cudaSuccess) return {};
  // The runtime forgets a mere refusal here. If the GPU has failed, the next call says so too.
  std::ignore = cudaGetLastError();
  streams_.Drain();
  return Status::Failed(DescribeCudaError(error));
}

bool RegisteredMemory::Supports(cudaDeviceAttr attribute) {
  int value = 0;
  return streams_.Check(cudaDeviceGetAttribute(&value, attribute, ordinal_),
                        "asking what the GPU supports") &&
         value != 0;
}

void RegisteredMemory::Clear() {
  for (const Range& range : std::exchange(ranges_, {})) {
    if (!range.registered || !streams_.Drain()) continue;
    streams_.Check(cudaHostUnregister(StartOf(range.pages)), "unregistering memory");
  }
}

}  // namespace pawl
