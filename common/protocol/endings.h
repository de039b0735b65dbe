#ifndef PAWL_COMMON_PROTOCOL_ENDINGS_H_
#define PAWL_COMMON_PROTOCOL_ENDINGS_H_

#include "common/base/status.h"
#include "common/protocol/message.h"
#include "proto/wire.pb.h"

namespace pawl {

inline proto::Ending FinishedEnding() {
  proto::Ending ending;
  ending.set_kind(proto::Ending::FINISHED);
  return ending;
}

inline proto::Ending StoppedEnding(int signal) {
  proto::Ending ending;
  ending.set_kind(proto::Ending::STOPPED);
  ending.set_signal(signal);
  return ending;
}

inline proto::Ending FailedEnding(const Status& cause,
                                  proto::Ending::Kind kind = proto::Ending::FAILED) {
  proto::Ending ending;
  ending.set_kind(kind);
  *ending.mutable_failure() = ToFailure(cause);
  return ending;
}

// Success if the run finished or was stopped. An unknown kind is a failure.
inline Status StatusOf(const proto::Ending& ending) {
  if (ending.kind() == proto::Ending::FINISHED || ending.kind() == proto::Ending::STOPPED)
    return {};
  if (!ending.has_failure())
    return Status::Failed("the coordinator ended the run without a reason");
  return FromFailure(ending.failure());
}

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_ENDINGS_H_
