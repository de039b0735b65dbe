#ifndef PAWL_COMMON_PROTOCOL_MESSAGE_H_
#define PAWL_COMMON_PROTOCOL_MESSAGE_H_

#include <compare>
#include <cstdint>
#include <string>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "proto/wire.pb.h"

namespace pawl {

// Processes of different versions refuse each other.
inline constexpr uint32_t kProtocolVersion = 2;

// A process's random identity. It is never 0.
using Incarnation = uint64_t;

// A connection that this process dials: a shard's index, or the coordinator.
using Link = uint32_t;
inline constexpr Link kCoordinatorLink = UINT32_MAX;

// The other end of a connection.
struct Peer {
  enum class Kind : uint8_t {
    kDialled,    // `id` is a Link.
    kCaller,     // `id` is the incarnation of a process that dialled this one,
    kHeartbeat,  // or that did so from its heartbeat thread.
  };

  static Peer Dialled(Link link) { return {Kind::kDialled, link}; }
  static Peer Caller(Incarnation incarnation) { return {Kind::kCaller, incarnation}; }
  auto operator<=>(const Peer&) const = default;  // NOLINT(modernize-use-nullptr): misfires

  Kind kind = Kind::kDialled;
  uint64_t id = 0;
};

struct Message {
  proto::Envelope header;
  Buffer payload;
};

// What the network has to tell.
struct Incoming {
  enum class Kind {
    kMessage,
    kGone,         // A caller's connection closed.
    kRefused,      // The coordinator did not accept the secret.
    kNoHandshake,  // The connection to the coordinator broke off before it was secured.
    kRejected,     // This process dropped a connection or a message; `detail` says why.
    // The rest is about a dialled link, between its messages.
    kReset,    // Its connection broke, and what was on its way is lost.
    kStirred,  // Something has arrived, if only a part of a handshake or of a message.
    kMoving,   // Thousands of bytes have got through, in either direction.
  };

  Kind kind = Kind::kMessage;
  Peer peer;
  Message message;
  std::string detail;
  bool remote = false;  // Of a caller: a network lies between it and this process.
};

// "3", or "3.1" for that shard's replica 1.
inline std::string ShardLabel(uint64_t shard, uint64_t replica) {
  return std::to_string(shard) + (replica == 0 ? "" : "." + std::to_string(replica));
}

inline bool SameGeneration(const proto::Generation& a, const proto::Generation& b) {
  return a.coordinator() == b.coordinator() && a.counter() == b.counter();
}

inline proto::Failure ToFailure(const Status& status) {
  proto::Failure failure;
  failure.set_code(static_cast<int32_t>(status.code()));
  failure.set_message(status.message());
  return failure;
}

// Never success, whatever the code.
inline Status FromFailure(const proto::Failure& failure) {
  const bool known =
      failure.code() > 0 && failure.code() <= static_cast<int32_t>(Status::Code::kFailed);
  return {known ? static_cast<Status::Code>(failure.code()) : Status::Code::kFailed,
          failure.message()};
}

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_MESSAGE_H_
