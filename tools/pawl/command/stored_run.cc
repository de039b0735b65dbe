#include "tools/pawl/command/stored_run.h"

#include "common/os/url.h"
#include "ps/checkpoint/remote/store_router.h"

namespace pawl {

Result<std::optional<Path>> AsStore(const Path& run_dir) {
  if (IsUrl(run_dir.native())) PAWL_RETURN_IF_ERROR(CheckUrl(run_dir.native()));
  const Result<StoreView*> view = AnyStorage().ViewOf(run_dir);
  if (view.status().code() == Status::Code::kNotFound)
    return Status::BadInput(view.status().message());
  PAWL_RETURN_IF_ERROR(view.status());
  return *view == nullptr ? std::nullopt : std::optional((*view)->root());
}

}  // namespace pawl
