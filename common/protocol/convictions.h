#ifndef PAWL_COMMON_PROTOCOL_CONVICTIONS_H_
#define PAWL_COMMON_PROTOCOL_CONVICTIONS_H_

#include <string_view>

#include "proto/wire.pb.h"

namespace pawl {

// The verdict on a worker that an audit has convicted starts with these words.
inline constexpr std::string_view kConvictionWords = "it failed an audit: ";

// Whether the coordinator refuses that worker's name from now on. One that gave NaN is evicted for
// the same reason, and may return.
inline bool IsConviction(const proto::RunStatus::Process& dismissed) {
  return dismissed.reason() == proto::Event::BAD_GRADIENT &&
         dismissed.detail().starts_with(kConvictionWords);
}

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_CONVICTIONS_H_
