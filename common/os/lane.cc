#include "common/os/lane.h"

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>

namespace pawl {

std::thread StartQuietThread(std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  // Also if the thread cannot start.
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before, restore);
  return std::thread(std::move(body));
}

struct Lane::Queue {
  void Run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return closed || !waiting.empty(); });
      if (waiting.empty()) break;
      std::function<void()> work = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      work();
      work = nullptr;
      lock.lock();
    }
    drained = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> waiting;
  bool closed = false;
  bool drained = false;
};

Lane::Lane(Duration patience)
    : patience_(patience),
      queue_(std::make_shared<Queue>()),
      thread_(StartQuietThread([queue = queue_] { queue->Run(); })) {}

Lane::~Lane() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
  const bool drained = queue_->changed.wait_for(lock, patience_, [&] { return queue_->drained; });
  lock.unlock();
  if (drained) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

bool Lane::Post(std::function<void()> work) {
  constexpr size_t kMostWaiting = 1 << 16;
  const std::lock_guard lock(queue_->mutex);
  if (queue_->waiting.size() >= kMostWaiting) return false;
  queue_->waiting.push_back(std::move(work));
  queue_->changed.notify_all();
  return true;
}

}  // namespace pawl
