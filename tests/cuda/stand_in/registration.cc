// A driver holds on to pages, not addresses. So a registration here is a second mapping of the
// pages, through which copies go, and which keeps them when others are mapped in their place.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/cuda/stand_in/stand_in.h"

namespace pawl::stand_in {
namespace {

struct Registration {
  size_t bytes = 0;
  char* pages = nullptr;
  bool read_only = false;
};

struct Mapping {
  char* start = nullptr;
  size_t bytes = 0;
  bool writable = false;
  bool shared = false;
};

std::map<const char*, Registration> registrations;

size_t PageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

// The parts of this process's mappings that lie in the range.
std::vector<Mapping> MappingsIn(char* start, size_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  std::vector<Mapping> mappings;
  std::ifstream file("/proc/self/maps");
  for (std::string line; std::getline(file, line);) {
    // "BEGIN-END rwxs ..."
    const uintptr_t begin = std::max<uintptr_t>(first, std::stoull(line, nullptr, 16));
    const uintptr_t end = std::min<uintptr_t>(
        first + bytes, std::stoull(line.substr(line.find('-') + 1), nullptr, 16));
    const std::string modes = line.substr(line.find(' ') + 1, 4);
    if (begin >= end) continue;
    mappings.push_back({start + (begin - first), end - begin, modes[1] == 'w', modes[3] == 's'});
  }
  return mappings;
}

bool IsResident(const Mapping& mapping) {
  std::vector<unsigned char> pages(mapping.bytes / PageBytes());
  return mincore(mapping.start, mapping.bytes, pages.data()) == 0 &&
         std::ranges::all_of(pages, [](unsigned char page) { return (page & 1) != 0; });
}

// Only shared pages can be mapped twice, so private ones are first replaced by a shared copy.
bool MapAgain(const Mapping& mapping, char* at, bool read_only) {
  constexpr int kThere = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (mapping.shared) return mremap(mapping.start, 0, mapping.bytes, kThere, at) == at;
  Require(!read_only || IsResident(mapping), "not hold pages that their first write will replace");
  std::memcpy(at, mapping.start, mapping.bytes);
  return mremap(at, 0, mapping.bytes, kThere, mapping.start) == mapping.start;
}

cudaError_t Register(char* start, size_t bytes, bool read_only) {
  if (!RequireIdle() ||
      !Require(bytes > 0 && (reinterpret_cast<uintptr_t>(start) | bytes) % PageBytes() == 0,
               "register whole pages")) {
    return cudaErrorInvalidValue;
  }
  if (!behaviour.registers || (read_only && !behaviour.registers_read_only)) {
    return cudaErrorNotSupported;
  }
  if (std::cmp_greater_equal(registrations.size(), behaviour.room_for_registrations)) {
    return cudaErrorMemoryAllocation;
  }
  for (const auto& [other, registration] : registrations) {
    if (start < other + registration.bytes && other < start + bytes) {
      return cudaErrorHostMemoryAlreadyRegistered;
    }
  }
  const std::vector<Mapping> mappings = MappingsIn(start, bytes);
  size_t usable = 0;
  for (const Mapping& mapping : mappings)
    usable += mapping.writable || read_only ? mapping.bytes : 0;
  if (usable != bytes) return cudaErrorInvalidValue;
  auto* pages = static_cast<char*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (const Mapping& mapping : mappings) {
    Require(pages != MAP_FAILED && MapAgain(mapping, pages + (mapping.start - start), read_only),
            "run where pages can be mapped twice");
  }
  registrations[start] = {bytes, pages, read_only};
  ++counters.live;
  return cudaSuccess;
}

}  // namespace

void ResetRegistrations() {
  for (const auto& entry : std::exchange(registrations, {})) {
    munmap(entry.second.pages, entry.second.bytes);
  }
}

void* RegisteredPages(const void* address, size_t bytes, bool write) {
  const auto* first = static_cast<const char*>(address);
  for (const auto& [start, registration] : registrations) {
    if (first >= start && first + bytes <= start + registration.bytes &&
        !(write && registration.read_only)) {
      return registration.pages + (first - start);
    }
  }
  return nullptr;
}

}  // namespace pawl::stand_in

namespace gpu = pawl::stand_in;

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned flags) {
  ++gpu::counters.register_calls;
  gpu::counters.last_error = gpu::CallFails()
                                 ? cudaErrorUnknown
                                 : gpu::Register(static_cast<char*>(address), bytes,
                                                 (flags & cudaHostRegisterReadOnly) != 0);
  gpu::counters.refusals += gpu::counters.last_error != cudaSuccess ? 1 : 0;
  return gpu::counters.last_error;
}

cudaError_t cudaHostUnregister(void* address) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::RequireIdle()) return cudaErrorInvalidValue;
  const auto removed = gpu::registrations.extract(static_cast<char*>(address));
  if (!gpu::Require(!removed.empty(), "unregister what was registered")) {
    return cudaErrorInvalidValue;
  }
  munmap(removed.mapped().pages, removed.mapped().bytes);
  --gpu::counters.live;
  return cudaSuccess;
}
