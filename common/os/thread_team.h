#ifndef PAWL_COMMON_OS_THREAD_TEAM_H_
#define PAWL_COMMON_OS_THREAD_TEAM_H_

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace pawl {

// The cores that this process may run on.
size_t UsableCores();

// Spreads a loop over threads. They sleep between loops, because the cores are the workers' too,
// and a loop never waits for a thread that has not begun on it. One thread calls it at a time.
class ThreadTeam {
 public:
  // `threads` counts the caller. The others start when they are first needed.
  explicit ThreadTeam(size_t threads = 1) : size_(threads) {}
  ~ThreadTeam();

  size_t size() const { return size_; }

  // Calls body(0) to body(count - 1), in any order, and returns when all have. If one throws,
  // so does this, once the calls that had begun have ended.
  void ForEach(size_t count, const std::function<void(size_t)>& body);

 private:
  void Help();
  void RunItems(std::unique_lock<std::mutex>& lock);

  const size_t size_;
  std::mutex mutex_;
  std::condition_variable begun_;
  std::condition_variable ended_;
  const std::function<void(size_t)>* body_ = nullptr;
  size_t count_ = 0;
  size_t next_ = 0;
  size_t running_ = 0;
  std::exception_ptr thrown_;
  bool closing_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_OS_THREAD_TEAM_H_
