#ifndef PAWL_PS_CHECKPOINT_FORMAT_VERIFY_H_
#define PAWL_PS_CHECKPOINT_FORMAT_VERIFY_H_

#include "common/base/status.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// Hashes every file and reads every chunk of a checkpoint, or of a run folder's newest. kDamaged
// has a line for each damaged file.
Result<Checkpoint> VerifyCheckpoint(Storage storage, const Path& path);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_VERIFY_H_
