#ifndef PAWL_COMMON_RUN_FOLDER_STATUS_FILE_H_
#define PAWL_COMMON_RUN_FOLDER_STATUS_FILE_H_

#include <chrono>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "proto/wire.pb.h"

// RUN_DIR/status: the coordinator's view of the run, which it keeps rewriting. To read it takes
// neither the secret nor a route to the coordinator, and it outlasts a crash. The calls block.
namespace pawl {

inline constexpr std::chrono::milliseconds kStatusPeriod(250);

// `metrics_url` may be empty.
Status WriteStatusFile(const Path& run_dir, const proto::RunStatus& status,
                       const std::string& metrics_url);

// The object that docs/watching.md describes, as far as the coordinator knows it. Nothing if the
// file is missing, or is just being written.
std::optional<nlohmann::ordered_json> ReadStatusFile(const Path& run_dir);
std::optional<nlohmann::ordered_json> ParseStatusFile(const std::string& text);
// Only when it was written, by its writer's clock.
std::optional<double> StatusFileTime(const Path& run_dir);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_STATUS_FILE_H_
