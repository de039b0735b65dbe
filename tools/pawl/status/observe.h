#ifndef PAWL_TOOLS_PAWL_STATUS_OBSERVE_H_
#define PAWL_TOOLS_PAWL_STATUS_OBSERVE_H_

#include <nlohmann/json.hpp>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/file_system.h"
#include "common/store/store.h"

namespace pawl::status {

// A coordinator that rewrites its status within this is live.
inline constexpr Duration kSignOfLife = std::chrono::milliseconds(1400);

// The object of `pawl status --json`. It changes nothing, and takes kSignOfLife at most, unless the
// disk hangs. kBadInput unless that is a run folder.
Result<nlohmann::ordered_json> Observe(const Path& run_dir);
// The same from what a run has sent to its store. It goes by the clock, and cannot tell frozen from
// dead.
Result<nlohmann::ordered_json> ObserveStore(Store& store, const Path& root);

// What Observe returns, for people.
std::string Describe(const nlohmann::ordered_json& run);

}  // namespace pawl::status

#endif  // PAWL_TOOLS_PAWL_STATUS_OBSERVE_H_
