#ifndef PAWL_COMMON_LIMITS_H_
#define PAWL_COMMON_LIMITS_H_

#include <cstdint>

// Limits on what a run accepts, far above real use. docs/security.md lists them.
namespace pawl {

inline constexpr uint64_t kMaxTensors = 1 << 18;
inline constexpr uint64_t kMaxTensorRank = 16;
inline constexpr uint64_t kMaxTables = 4096;
inline constexpr uint64_t kMaxTableDim = 1 << 16;
inline constexpr uint64_t kMaxModelElements = uint64_t{1} << 36;
inline constexpr uint64_t kMaxSamples = uint64_t{1} << 56;
inline constexpr uint64_t kMaxNameBytes = 512;
inline constexpr uint64_t kMaxShards = 1024;
inline constexpr uint64_t kMaxWorkers = 16384;
inline constexpr uint64_t kMaxMetrics = 256;
inline constexpr uint64_t kMaxErrorBytes = 16 << 10;
inline constexpr int64_t kMaxFrameBytes = int64_t{128} << 20;

}  // namespace pawl

#endif  // PAWL_COMMON_LIMITS_H_
