#ifndef PAWL_PS_CHECKPOINT_REMOTE_STORED_LOG_H_
#define PAWL_PS_CHECKPOINT_REMOTE_STORED_LOG_H_

#include <chrono>
#include <cstdint>
#include <string>

#include "common/store/store.h"

namespace pawl {

// How often a live run sends its events and its status.
inline constexpr std::chrono::seconds kStoreReportPeriod(10);

// Sends the whole lines of a run folder's events that the store lacks. Each folder that has been
// shard 0's has a log of its own there, in pieces that are named by their place in it.
Status SendEvents(Store& store, const Path& root, FileReader& events);

// The events of all logs, in the order of their times. With `tail_bytes`, only the pieces that have
// so many bytes of the end of each log.
Result<std::string> FetchEvents(Store& store, const Path& root, uint64_t tail_bytes = UINT64_MAX);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_REMOTE_STORED_LOG_H_
