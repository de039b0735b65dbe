// libFuzzer's entry to the target that PAWL_FUZZ_TARGET names.

#include <google/protobuf/stubs/logging.h>

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Without NDEBUG, Protobuf logs every string that is not UTF-8.
  const google::protobuf::LogSilencer silencer;
  pawl::fuzz::PAWL_FUZZ_TARGET.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
