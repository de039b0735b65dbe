#ifndef PAWL_COMMON_RUN_FOLDER_SEALED_FILE_H_
#define PAWL_COMMON_RUN_FOLDER_SEALED_FILE_H_

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/status.h"

// A message as a checksummed file:
//
//   magic (8 bytes) | format version (u32) | length (u64) | message | hash of all before (16 bytes)
//
// Every version keeps the magic first, the version second and the hash last. The hash is checked
// before the version, which is how a damaged version differs from a later one.
namespace pawl {

struct SealedFormat {
  std::string_view magic;  // 8 bytes.
  uint32_t version = 0;
};

std::string Seal(const SealedFormat& format, const google::protobuf::MessageLite& message);

// kDamaged unless `bytes` are whole. kFailed, naming both versions, if they are in a later format.
Status Unseal(const SealedFormat& format, std::string_view bytes,
              google::protobuf::MessageLite& message);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_SEALED_FILE_H_
