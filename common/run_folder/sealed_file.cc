#include "common/run_folder/sealed_file.h"

#include <glog/logging.h>

#include <limits>

#include "common/base/bytes.h"
#include "common/base/hash.h"

namespace pawl {
namespace {

constexpr size_t kSealedVersionAt = 8;
constexpr size_t kSealedLengthAt = 12;
constexpr size_t kSealedMessageAt = 20;

}  // namespace

std::string Seal(const SealedFormat& format, const google::protobuf::MessageLite& message) {
  CHECK_EQ(format.magic.size(), kSealedVersionAt);
  std::string bytes(format.magic);
  AppendNumber<uint32_t>(format.version, bytes);
  AppendNumber<uint64_t>(message.ByteSizeLong(), bytes);
  CHECK(message.AppendToString(&bytes));
  bytes += Hash(bytes);
  return bytes;
}

Status Unseal(const SealedFormat& format, std::string_view bytes,
              google::protobuf::MessageLite& message) {
  if (bytes.size() < kSealedMessageAt + kHashBytes) {
    return Status::Damaged(fmt::format("it is cut off after {} bytes", bytes.size()));
  }
  if (!bytes.starts_with(format.magic)) {
    return Status::Damaged(fmt::format("it does not start with {}", format.magic));
  }
  const std::string_view covered = bytes.substr(0, bytes.size() - kHashBytes);
  if (!bytes.ends_with(Hash(covered))) return Status::Damaged("its checksum does not match");

  const auto version = LoadNumber<uint32_t>(&bytes[kSealedVersionAt]);
  if (version > format.version) {
    return Status::Failed(
        fmt::format("it has format version {}, and this Pawl reads version {}; use a later Pawl",
                    version, format.version));
  }
  const std::string_view body = covered.substr(kSealedMessageAt);
  if (version == 0 || LoadNumber<uint64_t>(&bytes[kSealedLengthAt]) != body.size() ||
      body.size() > static_cast<size_t>(std::numeric_limits<int>::max()) ||
      !message.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return Status::Damaged("its contents are malformed");
  }
  return {};
}

}  // namespace pawl
