#ifndef PAWL_PS_SHARD_SHARD_START_H_
#define PAWL_PS_SHARD_SHARD_START_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "proto/wire.pb.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/tables/tables.h"

namespace pawl {

// What a shard's Parameters are made from.
struct ShardStart {
  InitialState start;
  std::shared_ptr<Tables> tables;
};

// Reads it from `checkpoint`, or makes a new run's. If the setup's source is the feed, it has only
// the room for a copy. It blocks.
Result<ShardStart> ReadStart(Storage storage, const proto::Setup& setup,
                             const std::optional<Path>& checkpoint,
                             const std::shared_ptr<const Plan>& plan, uint32_t shard,
                             TransferProgress& progress, size_t threads);

}  // namespace pawl

#endif  // PAWL_PS_SHARD_SHARD_START_H_
