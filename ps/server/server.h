#ifndef PAWL_PS_SERVER_SERVER_H_
#define PAWL_PS_SERVER_SERVER_H_

#include <cstdint>
#include <optional>

#include "common/base/status.h"
#include "common/transport/address.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"

namespace pawl {

struct ServerOptions {
  bool coordinates() const { return shard == 0 && replica == 0; }

  proto::Job job;
  uint32_t shard = 0;
  uint32_t replica = 0;
  std::optional<Address> listen;
  std::optional<int> listen_fd;
  std::optional<Address> advertise;  // Port 0 stands for the port that was bound.
};

// Runs one shard on the real network and disk, and with shard 0 the coordinator, until it ends.
Result<proto::Ending> Serve(const ServerOptions& options);

}  // namespace pawl

#endif  // PAWL_PS_SERVER_SERVER_H_
