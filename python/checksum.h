#ifndef PAWL_PYTHON_CHECKSUM_H_
#define PAWL_PYTHON_CHECKSUM_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

// Tells whether a script has changed a tensor. It is weaker than a hash, and so cheap that a copy
// can take it along. Nothing needs alignment.
namespace pawl::python {

uint64_t Checksum(std::span<const std::byte> bytes);

// Copies `source` over `target`, which is as long. Returns the checksums of both as they were.
std::pair<uint64_t, uint64_t> Overwrite(std::span<std::byte> target,
                                        std::span<const std::byte> source);

}  // namespace pawl::python

#endif  // PAWL_PYTHON_CHECKSUM_H_
