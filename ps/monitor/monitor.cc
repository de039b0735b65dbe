#include "ps/monitor/monitor.h"

#include <glog/logging.h>

#include <atomic>
#include <mutex>

#include "common/base/strings.h"
#include "common/run_folder/event_log.h"
#include "common/run_folder/status_file.h"
#include "ps/monitor/tensorboard.h"

namespace pawl {
namespace {

void WarnOnce(std::once_flag& warned, const Status& status) {
  if (!status.ok())
    std::call_once(warned, [&] { LOG(WARNING) << "warning: " << Printable(status.message()); });
}

}  // namespace

struct RunMonitor::Files {
  Files(std::shared_ptr<OwnedFolder> owned, EventLog events)
      : folder(std::move(owned)), events(std::move(events)), board(*folder) {}

  const std::shared_ptr<OwnedFolder> folder;
  EventLog events;
  TensorBoardLog board;
  std::once_flag warned_of_events;
  std::once_flag warned_of_board;
  std::once_flag warned_of_status;
  std::atomic<int> statuses_waiting = 0;
};

Result<std::unique_ptr<RunMonitor>> RunMonitor::Start(const proto::Job& job,
                                                      std::shared_ptr<OwnedFolder> folder,
                                                      std::shared_ptr<OwnedStore> store) {
  PAWL_ASSIGN_OR_RETURN(EventLog events, EventLog::Open(job.run().dir()));
  std::unique_ptr<MetricsServer> metrics;
  if (job.run().has_metrics_port()) {
    PAWL_ASSIGN_OR_RETURN(metrics, MetricsServer::Start(job.run()));
    LOG(INFO) << "metrics are at " << metrics->url();
  }
  const Timing timing(job.faults());
  std::unique_ptr<RunMonitor> monitor(new RunMonitor(
      timing, std::make_shared<Files>(folder, std::move(events)), std::move(metrics)));
  if (store)
    monitor->reporter_.emplace(std::move(folder), std::move(store), timing.heartbeat_timeout);
  return monitor;
}

RunMonitor::RunMonitor(const Timing& timing, std::shared_ptr<Files> files,
                       std::unique_ptr<MetricsServer> metrics)
    : files_(std::move(files)),
      metrics_(std::move(metrics)),
      event_lane_(timing.shard_timeout),
      status_lane_(timing.grace),
      console_lane_(timing.heartbeat_timeout) {}

void RunMonitor::Log(Outbox::LogEntry entry) {
  if (const auto* event = std::get_if<proto::Event>(&entry)) {
    if (metrics_) metrics_->OnEvent(*event);
    event_lane_.Post([files = files_, event = *event, time = UnixSeconds()] {
      WarnOnce(files->warned_of_events, files->events.Append(event, time));
      WarnOnce(files->warned_of_board, files->board.Append(event, time));
    });
    // The program's last line gives the cause.
    if (event->event() == proto::Event::RUN_FAILED) return;
    entry = DescribeEvent(*event);
  }
  console_lane_.Post(
      [line = std::get<std::string>(std::move(entry))] { LOG(INFO) << Printable(line); });
}

void RunMonitor::OnStatus(proto::RunStatus status) {
  if (metrics_) metrics_->OnStatus(status);
  if (reporter_) reporter_->SendIfDue();
  if (files_->statuses_waiting > 1) return;
  ++files_->statuses_waiting;
  status_lane_.Post(
      [files = files_, status = std::move(status), url = metrics_ ? metrics_->url() : ""] {
        if (const Result<Path> pinned = files->folder->Pin(); pinned.ok()) {
          WarnOnce(files->warned_of_status,
                   WriteStatusFile(*pinned, status, url).Within(files->folder->path().string()));
        }
        --files->statuses_waiting;
      });
}

}  // namespace pawl
