#ifndef PAWL_COMMON_RUN_FOLDER_RUN_FILES_H_
#define PAWL_COMMON_RUN_FOLDER_RUN_FILES_H_

#include <string_view>

// The names of what a run keeps directly in its folder.
namespace pawl {

inline constexpr std::string_view kCheckpointsName = "checkpoints";
inline constexpr std::string_view kBestName = "best";
inline constexpr std::string_view kScratchName = "scratch";
inline constexpr std::string_view kUploadsName = "uploads";

inline constexpr std::string_view kAddressName = "coordinator";
inline constexpr std::string_view kEventsName = "events.jsonl";
inline constexpr std::string_view kIdName = "id";
inline constexpr std::string_view kRecordName = "record";
inline constexpr std::string_view kSecretName = "secret";
inline constexpr std::string_view kStatusName = "status";
inline constexpr std::string_view kStoreName = "pawl-store";  // It holds checkpoint.store.

// No command's output may replace one of these, or the lock of a role.
inline constexpr std::string_view kRunFileNames[] = {
    kAddressName, kEventsName, kIdName, kRecordName, kSecretName, kStatusName, kStoreName};

// Of the coordinator, from the moment at which the published address is its own.
inline constexpr std::string_view kAddressRole = "address";
inline constexpr std::string_view kCoordinatorRole = "coordinator";
inline constexpr std::string_view kSupervisorRole = "supervisor";

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_RUN_FILES_H_
