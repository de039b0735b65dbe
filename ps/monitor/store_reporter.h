#ifndef PAWL_PS_MONITOR_STORE_REPORTER_H_
#define PAWL_PS_MONITOR_STORE_REPORTER_H_

#include <atomic>
#include <memory>

#include "common/os/lane.h"
#include "common/run_folder/owned_folder.h"
#include "ps/checkpoint/remote/owned_store.h"

namespace pawl {

// Copies the run folder's events and status to the store, for `pawl status` and `pawl report`. That
// is also how a coordinator that seldom saves finds that another has taken over. No call waits.
class StoreReporter {
 public:
  StoreReporter(std::shared_ptr<OwnedFolder> folder, std::shared_ptr<OwnedStore> store,
                Duration patience);
  // Sends what is left, and waits up to `patience` for that.
  ~StoreReporter();

  void SendIfDue();

 private:
  struct Sender;

  const std::shared_ptr<Sender> sender_;
  Time due_;
  Lane lane_;
};

}  // namespace pawl

#endif  // PAWL_PS_MONITOR_STORE_REPORTER_H_
