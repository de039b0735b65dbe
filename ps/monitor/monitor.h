#ifndef PAWL_PS_MONITOR_MONITOR_H_
#define PAWL_PS_MONITOR_MONITOR_H_

#include <memory>
#include <optional>

#include "common/os/lane.h"
#include "common/protocol/machine.h"
#include "common/run_folder/owned_folder.h"
#include "proto/job.pb.h"
#include "ps/monitor/metrics_server.h"
#include "ps/monitor/store_reporter.h"

namespace pawl {

// Passes what the coordinator says on to the console, the events, TensorBoard, the status file and
// Prometheus. No call waits: a disk or a terminal that blocks must not stop the coordinator, or
// each other.
class RunMonitor {
 public:
  // `store` may be null.
  static Result<std::unique_ptr<RunMonitor>> Start(const proto::Job& job,
                                                   std::shared_ptr<OwnedFolder> folder,
                                                   std::shared_ptr<OwnedStore> store);

  void Log(Outbox::LogEntry entry);
  // Every kStatusPeriod, and at the end. It also has the folder checked.
  void OnStatus(proto::RunStatus status);

 private:
  struct Files;
  RunMonitor(const Timing& timing, std::shared_ptr<Files> files,
             std::unique_ptr<MetricsServer> metrics);

  const std::shared_ptr<Files> files_;
  const std::unique_ptr<MetricsServer> metrics_;  // Null unless the job asks for it.
  std::optional<StoreReporter>
      reporter_;  // Before the lanes, so that it sends all that they write.
  Lane event_lane_;
  Lane status_lane_;
  Lane console_lane_;
};

}  // namespace pawl

#endif  // PAWL_PS_MONITOR_MONITOR_H_
