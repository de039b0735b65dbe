#include "common/os/thread_team.h"

#include <sched.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "common/os/lane.h"

namespace pawl {

size_t UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

ThreadTeam::~ThreadTeam() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  begun_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadTeam::ForEach(size_t count, const std::function<void(size_t)>& body) {
  if (std::min(count, size_) < 2) {
    for (size_t i = 0; i < count; ++i) body(i);
    return;
  }
  try {
    helpers_.reserve(size_);
    while (helpers_.size() + 1 < std::min(count, size_)) {
      helpers_.push_back(StartQuietThread([this] { Help(); }));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The threads that there are come to the same result.
  }
  std::unique_lock lock(mutex_);
  body_ = &body;
  count_ = count;
  next_ = 0;
  begun_.notify_all();
  RunItems(lock);
  ended_.wait(lock, [&] { return running_ == 0; });
  if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
}

void ThreadTeam::Help() {
  std::unique_lock lock(mutex_);
  while (!closing_) {
    RunItems(lock);
    if (running_ == 0) ended_.notify_one();
    begun_.wait(lock, [&] { return closing_ || next_ < count_; });
  }
}

void ThreadTeam::RunItems(std::unique_lock<std::mutex>& lock) {
  while (next_ < count_) {
    const size_t item = next_++;
    ++running_;
    lock.unlock();
    try {
      (*body_)(item);
      lock.lock();
    } catch (...) {
      lock.lock();
      thrown_ = std::current_exception();
      next_ = count_;
    }
    --running_;
  }
}

}  // namespace pawl
