#ifndef PAWL_COMMON_JOB_SIZE_H_
#define PAWL_COMMON_JOB_SIZE_H_

#include <optional>
#include <string_view>

namespace pawl {

// The bytes in "512M", "1.5G" or "4 GiB". The units are K, M, G and T, all powers of 1024.
std::optional<double> ParseBytes(std::string_view text);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_SIZE_H_
