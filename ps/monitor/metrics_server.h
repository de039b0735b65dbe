#ifndef PAWL_PS_MONITOR_METRICS_SERVER_H_
#define PAWL_PS_MONITOR_METRICS_SERVER_H_

#include <memory>
#include <string>

#include "common/base/status.h"
#include "proto/events.pb.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"

namespace prometheus {
class Exposer;
}

namespace pawl {

// Serves what it was last told to Prometheus, from threads of its own.
class MetricsServer {
 public:
  // kBadInput if it cannot listen on run.metrics_host and run.metrics_port.
  static Result<std::unique_ptr<MetricsServer>> Start(const proto::RunSettings& settings);
  ~MetricsServer();

  const std::string& url() const { return url_; }
  void OnEvent(const proto::Event& event);
  void OnStatus(const proto::RunStatus& status);

 private:
  class Facts;
  MetricsServer();

  const std::shared_ptr<Facts> facts_;
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::string url_;
};

}  // namespace pawl

#endif  // PAWL_PS_MONITOR_METRICS_SERVER_H_
