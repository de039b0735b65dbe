// libFuzzer's entry to the target that PAWL_FUZZ_TARGET names.

#define ZSTD_STATIC_LINKING_ONLY
#include <google/protobuf/stubs/logging.h>
#include <zstd.h>

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/target.h"

namespace {

// The readers allow a window of up to 2 GiB, which libFuzzer would take for a runaway allocation.
bool HasLargeZstdWindow(const uint8_t* data, size_t size) {
  constexpr uint64_t kLargeBytes = 128 << 20;
  for (size_t at = 0; at < size; ++at) {
    ZSTD_frameHeader frame;
    if (ZSTD_getFrameHeader(&frame, data + at, size - at) == 0 && frame.windowSize > kLargeBytes)
      return true;
  }
  return false;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (HasLargeZstdWindow(data, size)) return 0;
  // Without NDEBUG, Protobuf logs every string that is not UTF-8.
  const google::protobuf::LogSilencer silencer;
  pawl::fuzz::PAWL_FUZZ_TARGET.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
