#ifndef PAWL_PS_CHECKPOINT_SHARD_IO_COLUMN_CHECKS_H_
#define PAWL_PS_CHECKPOINT_SHARD_IO_COLUMN_CHECKS_H_

#include "common/base/status.h"
#include "common/model/plan.h"
#include "common/os/file_system.h"
#include "proto/checkpoint.pb.h"

namespace pawl {

// For a new run that takes weights from the checkpoint at `path`. kBadInput if a built-in model
// would apply one of them to another column, or to one that is scaled otherwise. Shapes cannot
// show that.
Status CheckSameMeaning(const proto::Manifest& source, const Plan& plan, const Path& path);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_SHARD_IO_COLUMN_CHECKS_H_
