#ifndef PAWL_PS_SERVER_COORDINATOR_THREAD_H_
#define PAWL_PS_SERVER_COORDINATOR_THREAD_H_

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "common/run_folder/owned_folder.h"
#include "common/transport/transport.h"
#include "ps/checkpoint/remote/store_router.h"
#include "ps/coordinator/coordinator.h"
#include "ps/monitor/monitor.h"

namespace pawl {

// The coordinator on a thread of its own, so that no work of shard 0 delays it.
class CoordinatorThread {
 public:
  // Takes the lock, binds, and then publishes the address. Without cluster.coordinator it listens
  // on `listen_host` and is known as `advertised_host`.
  static Result<std::unique_ptr<CoordinatorThread>> Start(const proto::Job& job,
                                                          const RunIdentity& identity,
                                                          const std::string& listen_host,
                                                          const std::string& advertised_host);
  // Abandons the run if it has not ended.
  ~CoordinatorThread();

  void RequestStop(int signal) { stop_signal_ = signal; }
  // Whether the run's ending is settled, and whether everyone has been told.
  bool closing() const { return closing_; }
  bool done() const { return done_; }
  // Waits until done(), which follows closing() within bounds.
  proto::Ending Join();

 private:
  // What the coordinator's disk jobs use.
  struct Holdings {
    Holdings(std::shared_ptr<OwnedFolder> taken, const proto::Job& job, Incarnation incarnation);

    const std::shared_ptr<OwnedFolder> folder;
    const std::shared_ptr<OwnedStore> store;  // Null without checkpoint.store.
    StoreRouter router;
  };

  CoordinatorThread(const Coordinator::Options& options, Holdings& holdings,
                    FolderLock address_lock, std::unique_ptr<Transport> transport,
                    std::unique_ptr<RunMonitor> monitor);
  void Run();
  void TellStatus();

  const std::shared_ptr<OwnedFolder> folder_;
  const std::shared_ptr<OwnedStore> store_;
  const FolderLock address_lock_;
  std::unique_ptr<Transport> transport_;
  Coordinator coordinator_;
  std::unique_ptr<RunMonitor> monitor_;
  std::atomic<int> stop_signal_{0};
  std::atomic<bool> closing_{false};
  std::atomic<bool> done_{false};
  std::atomic<bool> abandoned_{false};
  std::thread thread_;
};

}  // namespace pawl

#endif  // PAWL_PS_SERVER_COORDINATOR_THREAD_H_
