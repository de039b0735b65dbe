#ifndef PAWL_PS_MONITOR_TENSORBOARD_H_
#define PAWL_PS_MONITOR_TENSORBOARD_H_

#include <cstdint>
#include <optional>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "common/run_folder/owned_folder.h"
#include "proto/events.pb.h"

namespace pawl {

namespace proto {
class BoardEvent;
}

// Writes one coordinator's events as a new file in RUN_DIR/tensorboard. It blocks.
class TensorBoardLog {
 public:
  // `run` outlives it.
  explicit TensorBoardLog(OwnedFolder& run) : run_(run), folder_(run.path() / "tensorboard") {}

  // A record that the disk had no room for leaves nothing behind.
  Status Append(const proto::Event& event, double unix_seconds);

 private:
  Status Open(double unix_seconds);
  Status Write(const proto::BoardEvent& record);

  OwnedFolder& run_;
  const Path folder_;
  Descriptor file_;
  off_t size_ = 0;
  // Until a reader has been told to forget what followed it.
  std::optional<uint64_t> resumed_step_;
};

}  // namespace pawl

#endif  // PAWL_PS_MONITOR_TENSORBOARD_H_
