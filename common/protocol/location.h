#ifndef PAWL_COMMON_PROTOCOL_LOCATION_H_
#define PAWL_COMMON_PROTOCOL_LOCATION_H_

#include <optional>
#include <string>

#include "proto/wire.pb.h"

namespace pawl {

// What a member can find out about its run without the coordinator.
struct Location {
  std::optional<proto::Endpoint> coordinator;
  std::string run_id;  // Empty if the run folder is not to be seen, or is one host's.
  // The address and the secret are both the run folder's, so a refusal means a stale address.
  bool from_folder = false;
  bool finished = false;
  // Why there is no coordinator to dial.
  std::string problem;
};

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_LOCATION_H_
