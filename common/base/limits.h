#ifndef PAWL_COMMON_BASE_LIMITS_H_
#define PAWL_COMMON_BASE_LIMITS_H_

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
// Of a slice or a metric, apart from 0. Beyond these, weighted gradients would leave f32's range.
inline constexpr double kMinWeight = 1e-15;
inline constexpr double kMaxWeight = 1e15;
inline constexpr uint32_t kMaxParcelsCompared = 64;  // In one FrozenRequest.
inline constexpr uint64_t kMaxStateBytes = uint64_t{1} << 40;
inline constexpr uint64_t kMaxStreamPositionBytes = 32 << 20;  // Of all streams together.
inline constexpr uint64_t kMaxErrorBytes = 16 << 10;
inline constexpr int64_t kMaxFrameBytes = int64_t{128} << 20;

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_LIMITS_H_
