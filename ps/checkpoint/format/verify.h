#ifndef PAWL_PS_CHECKPOINT_FORMAT_VERIFY_H_
#define PAWL_PS_CHECKPOINT_FORMAT_VERIFY_H_

#include <atomic>
#include <cstdint>

#include "common/base/status.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// Hashes every file and reads every chunk of a checkpoint, or of a run folder's newest. kDamaged
// has a line for each damaged file. `reads` goes up for as long as it gets anywhere.
Result<Checkpoint> VerifyCheckpoint(Storage storage, const Path& path,
                                    std::atomic<uint64_t>* reads = nullptr);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_VERIFY_H_
