#include "ps/monitor/store_reporter.h"

#include <glog/logging.h>
#include <nlohmann/json.hpp>

#include "common/base/strings.h"
#include "common/run_folder/event_log.h"
#include "common/run_folder/status_file.h"
#include "common/store/stores.h"
#include "ps/checkpoint/remote/stored_log.h"

namespace pawl {

struct StoreReporter::Sender {
  Status Send() {
    PAWL_ASSIGN_OR_RETURN(const Path run_dir, folder->Pin());
    PAWL_ASSIGN_OR_RETURN(const auto events, OpenDiskFile(EventsFile(run_dir)));
    PAWL_RETURN_IF_ERROR(SendEvents(RealStore(), store->root(), *events));
    const Result<std::string> status = RealFileSystem().ReadFile(run_dir / kStatusName);
    if (!status.ok() || !ParseStatusFile(*status)) return {};
    return PutBytes(RealStore(), store->root() / kStatusName, *status);
  }

  void Run() {
    // The saves tell of a store that is down.
    const Status sent = store->CheckClaim().ok() ? Send() : Status();
    if (!sent.ok() && !std::exchange(warned, true))
      LOG(WARNING) << "warning: the store's events are behind: " << Printable(sent.message());
    busy = false;
  }

  const std::shared_ptr<OwnedFolder> folder;
  const std::shared_ptr<OwnedStore> store;
  std::atomic<bool> busy = false;
  bool warned = false;
};

StoreReporter::StoreReporter(std::shared_ptr<OwnedFolder> folder, std::shared_ptr<OwnedStore> store,
                             Duration patience)
    : sender_(new Sender{std::move(folder), std::move(store)}),
      due_(Now() + std::chrono::seconds(1)),
      lane_(patience) {}

StoreReporter::~StoreReporter() {
  lane_.Post([sender = sender_] { sender->Run(); });
}

void StoreReporter::SendIfDue() {
  if (Now() < due_ || sender_->busy.exchange(true)) return;
  due_ = Now() + kStoreReportPeriod;
  lane_.Post([sender = sender_] { sender->Run(); });
}

}  // namespace pawl
