#ifndef PAWL_COMMON_TRANSPORT_SHARED_PAYLOAD_H_
#define PAWL_COMMON_TRANSPORT_SHARED_PAYLOAD_H_

#include <cstdint>
#include <optional>

#include "common/transport/stamped_segment.h"

// Payloads of any size on their way through shared memory, from one process to one other. Each
// takes the place of the one before, so a message that is read too late has lost its payload.
namespace pawl {

class PayloadWriter {
 public:
  // Room for the next payload, which is to be filled before End.
  Result<Buffer> Begin(size_t size);
  // What a message carries in its place.
  proto::SharedPayload End();

 private:
  std::optional<StampedSegment> segment_;
  size_t size_ = 0;
  uint64_t stamp_ = 0;
};

class PayloadReader {
 public:
  // Nothing if a later payload has taken its place.
  Result<std::optional<Buffer>> Copy(const proto::SharedPayload& payload);

 private:
  std::optional<StampedSegment> segment_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_SHARED_PAYLOAD_H_
