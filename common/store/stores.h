#ifndef PAWL_COMMON_STORE_STORES_H_
#define PAWL_COMMON_STORE_STORES_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/store/store.h"

namespace pawl {

// S3 for a URL, and the disk for any other path. It tries each call several times.
Store& RealStore();

// Objects as files. A put renames a file, and nothing else is renamed, linked or locked.
std::unique_ptr<Store> MakeFolderStore();

// Tries again what may pass, for a few seconds, and then counts an outage. Until a call succeeds
// after that, each gets one try, so that a store that is down holds nobody up for long.
std::unique_ptr<Store> WithRetries(Store& store, std::function<void(Duration)> sleep);

// All of an object that is known to have that size.
Result<std::string> GetBytes(Store& store, const Path& path, uint64_t size);
Status PutBytes(Store& store, const Path& path, std::string_view bytes);

// Reads by ranges, and fetches ahead while the reads go forward. It is thread-safe. All readers of
// a process share 128 MiB for what they have fetched. With `may_change`, a read fails if the object
// has been replaced, which takes one more request for each range.
Result<std::unique_ptr<FileReader>> OpenObject(Store& store, const Path& path,
                                               bool may_change = true);

}  // namespace pawl

#endif  // PAWL_COMMON_STORE_STORES_H_
