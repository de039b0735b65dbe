#include "common/run_folder/address_file.h"

#include <map>
#include <mutex>
#include <sstream>

#include "common/os/mounts.h"
#include "common/run_folder/status_file.h"
#include "common/transport/address.h"

namespace pawl {
namespace {

// Whether this process has seen the status file rewritten, time and again, under this address. In
// a copy it stands still. Once could be a second copy over the first.
bool HasSeenStatusMove(const Path& run_dir, const std::string& address_text) {
  constexpr int kVersionsNeeded = 3;
  struct Seen {
    std::string address_text;
    double time = 0;
    int versions = 0;
  };
  static std::mutex mutex;
  static auto* const folders = new std::map<Path, Seen>;  // Threads may outlive main().

  const std::optional<double> time = StatusFileTime(run_dir);
  const std::lock_guard lock(mutex);
  Seen& seen = (*folders)[run_dir];
  if (seen.address_text != address_text) seen = {address_text};
  if (time && *time != seen.time && seen.versions < kVersionsNeeded) {
    seen.time = *time;
    ++seen.versions;
  }
  return seen.versions == kVersionsNeeded;
}

bool WasMadeHere(const Path& run_dir, const std::string& text, std::string_view mark) {
  const Sameness sameness = CompareMarks(mark, MarkOfFolder(run_dir));
  if (sameness != Sameness::kUnknown) return sameness == Sameness::kSame;
  if (!FolderLock::IsHeld(run_dir, kAddressRole) && !HasSeenStatusMove(run_dir, text)) return false;
  // A coordinator lives here. It may have replaced the address since that was read.
  const Result<std::string> again = RealFileSystem().ReadFile(run_dir / kAddressName);
  return again.ok() && *again == text;
}

}  // namespace

Result<FolderLock> PublishAddress(FileSystem& files, const Path& run_dir,
                                  const proto::Endpoint& endpoint) {
  PAWL_RETURN_IF_ERROR(ReplaceFile(
      files, run_dir / kAddressName,
      fmt::format("{} {} {}\n", endpoint.address(), endpoint.encrypted() ? "encrypted" : "plain",
                  MarkOfFolder(run_dir))));
  // Each member that looks holds it for a moment.
  return FolderLock::Take(run_dir, kAddressRole, std::chrono::seconds(10));
}

Result<PublishedAddress> ReadAddressFile(const Path& run_dir) {
  const Path path = run_dir / kAddressName;
  PAWL_ASSIGN_OR_RETURN(const std::string text, RealFileSystem().ReadFile(path));
  std::string address;
  std::string mode;
  std::string mark;
  std::istringstream(text) >> address >> mode >> mark;
  PAWL_RETURN_IF_ERROR(Address::Parse(address).status().Within(path.string()));
  PublishedAddress published = {.made_here = WasMadeHere(run_dir, text, mark)};
  published.endpoint.set_address(address);
  published.endpoint.set_encrypted(mode == "encrypted");
  return published;
}

}  // namespace pawl
