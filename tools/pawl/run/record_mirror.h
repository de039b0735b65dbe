#ifndef PAWL_TOOLS_PAWL_RUN_RECORD_MIRROR_H_
#define PAWL_TOOLS_PAWL_RUN_RECORD_MIRROR_H_

#include <atomic>
#include <memory>
#include <optional>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/lane.h"
#include "proto/job.pb.h"
#include "tools/pawl/run/health_file.h"

namespace pawl::run {

// With checkpoint.store, copies the store's record into this host's run folder, where the
// supervisor and its children look for the run's finish. Without, it does nothing.
class RecordMirror {
 public:
  explicit RecordMirror(const proto::Job& job) : job_(job) {}

  // Before anything reads the record. It blocks, and keeps `health` fresh. kBadInput if the run
  // folder and the store do not belong together.
  Status Start(HealthFile& health);
  // Copies it again in the background, unless it has just done so.
  void Refresh();

 private:
  const proto::Job& job_;
  bool started_ = false;
  Time due_;
  std::shared_ptr<std::atomic<bool>> busy_ = std::make_shared<std::atomic<bool>>();
  std::optional<Lane> lane_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_RECORD_MIRROR_H_
