#ifndef PAWL_COMMON_RUN_FOLDER_EVENT_LOG_H_
#define PAWL_COMMON_RUN_FOLDER_EVENT_LOG_H_

#include <functional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "common/run_folder/run_files.h"
#include "proto/events.pb.h"

namespace pawl {

// As events and the status list them.
nlohmann::ordered_json TablesToJson(
    const google::protobuf::RepeatedPtrField<proto::TableSize>& tables);

inline Path EventsFile(const Path& run_dir) { return run_dir / kEventsName; }

// Appends to a run's events. Several processes may do so at once.
class EventLog {
 public:
  static Result<EventLog> Open(const Path& run_dir);

  // A line that the disk had no room for leaves nothing behind.
  Status Append(const proto::Event& event, double unix_seconds);

 private:
  EventLog(Path path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  Path path_;
  Descriptor file_;
};

// Visits the events from byte `from` on, but for steps. Each has only its kind, shard and cause. A
// line that cannot be read is passed over.
void ReadEvents(const Path& run_dir, uint64_t from,
                const std::function<void(const proto::Event&)>& visit);

double UnixSeconds();

// As the file has it, with its line end.
std::string EventToLine(const proto::Event& event, double unix_seconds);

// The event as a line for people.
std::string DescribeEvent(const proto::Event& event);

// "bad_gradient"
std::string ReasonName(proto::Event::Reason reason);

// Whether a worker's metric of this name would hide one of the event's own keys.
bool IsReservedMetricName(std::string_view name, bool evaluation);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_EVENT_LOG_H_
