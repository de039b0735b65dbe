#ifndef PAWL_COMMON_OS_LANE_H_
#define PAWL_COMMON_OS_LANE_H_

#include <functional>
#include <memory>
#include <thread>

#include "common/base/clock.h"

namespace pawl {

// Starts a thread that takes no signals, so that they interrupt the program's own waits.
std::thread StartQuietThread(std::function<void()> body);

// A thread that runs blocking work in order.
class Lane {
 public:
  // On destruction it waits up to `patience` for its work. After that the thread is left behind,
  // so work must own whatever it uses.
  explicit Lane(Duration patience);
  ~Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  // Drops the work, and returns false, if far too much is waiting.
  bool Post(std::function<void()> work);

 private:
  struct Queue;

  Duration patience_;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_OS_LANE_H_
