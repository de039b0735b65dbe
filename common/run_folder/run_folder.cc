#include "common/run_folder/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <thread>

#include "common/run_folder/run_record.h"
#include "common/transport/address.h"
#include "common/transport/transport.h"

namespace pawl {
namespace {

constexpr size_t kShortestSecret = 16;

Path AddressFile(const Path& run_dir) { return run_dir / kAddressName; }

Result<std::string> ReadTrimmed(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(std::string text, RealFileSystem().ReadFile(path));
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

// Gives `path` random contents unless it exists. link() is atomic and never replaces.
Status MakeRandomFile(const Path& path, mode_t mode) {
  if (access(path.c_str(), F_OK) == 0) return {};
  const std::string draft = fmt::format("{}.{:x}", path.string(), NewIncarnation());
  const std::string contents = fmt::format("{:016x}{:016x}{:016x}{:016x}\n", NewIncarnation(),
                                           NewIncarnation(), NewIncarnation(), NewIncarnation());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  bool made = file.valid() && file.WriteAll(contents) && fsync(file.get()) == 0;
  if (made && link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) {
    // The file system has no hard links.
    made = renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 ||
           errno == EEXIST;
  }
  const int error_number = errno;
  unlink(draft.c_str());
  return made ? Status() : SystemError("cannot write " + path.string(), error_number);
}

Result<proto::Endpoint> FindCoordinator(const proto::Job& job) {
  proto::Endpoint endpoint;
  if (job.cluster().has_coordinator()) {
    PAWL_ASSIGN_OR_RETURN(const Address address, Address::Parse(job.cluster().coordinator()));
    endpoint.set_address(address.ToString());
    endpoint.set_encrypted(ShouldEncrypt(job.cluster(), address.IsLoopback()));
    return endpoint;
  }
  PAWL_ASSIGN_OR_RETURN(const std::string text, ReadTrimmed(AddressFile(job.run().dir())));
  std::string address;
  std::string mode;
  std::istringstream(text) >> address >> mode;
  PAWL_RETURN_IF_ERROR(
      Address::Parse(address).status().Within(AddressFile(job.run().dir()).string()));
  endpoint.set_address(address);
  endpoint.set_encrypted(mode == "encrypted");
  return endpoint;
}

Path LockFile(const Path& run_dir, std::string_view role) {
  return run_dir / fmt::format("{}.lock", role);
}

}  // namespace

Result<FolderLock> FolderLock::Take(const Path& run_dir, std::string_view role, Duration patience,
                                    bool* met_holder) {
  const Path path = LockFile(run_dir, role);
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return SystemError("cannot open " + path.string(), errno);
  for (const Time deadline = Now() + patience; flock(file.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) return SystemError("cannot lock " + path.string(), errno);
    if (Now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      continue;
    }
    if (met_holder != nullptr) *met_holder = true;
    const Result<std::string> holder = ReadTrimmed(path);
    return Status::Failed(fmt::format("{} already has a {}: {}", run_dir.string(), role,
                                      holder.ok() && !holder->empty() ? *holder : "just started"));
  }
  // The note is a courtesy, so a full disk does not prevent the lock.
  if (ftruncate(file.get(), 0) == 0) {
    std::ignore = file.WriteAll(fmt::format("pid {} on {}\n", getpid(), HostName()));
  }
  return FolderLock(std::move(file));
}

bool FolderLock::IsHeld(const Path& run_dir, std::string_view role) {
  const Descriptor file(open(LockFile(run_dir, role).c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

Result<RunIdentity> PrepareRunFolder(const proto::Job& job) {
  const Path run_dir = job.run().dir();
  if (const Status made = RealFileSystem().MakeFolder(run_dir); !made.ok()) {
    return Status::BadInput("run.dir: " + made.message());
  }
  // Otherwise a run that resumes would find out only at its first save.
  for (const Path& folder : {run_dir, run_dir / kCheckpointsName}) {
    if (access(folder.c_str(), W_OK) == 0 || errno == ENOENT) continue;
    const int error_number = errno;
    return Status::BadInput(
        SystemError("run.dir: cannot write in " + folder.string(), error_number).message());
  }
  PAWL_RETURN_IF_ERROR(MakeRandomFile(run_dir / kIdName, 0666));
  if (!job.cluster().has_secret_file()) {
    PAWL_RETURN_IF_ERROR(MakeRandomFile(run_dir / kSecretName, 0600));
  }
  RunIdentity identity;
  PAWL_ASSIGN_OR_RETURN(identity.run_id, ReadTrimmed(run_dir / kIdName));
  PAWL_ASSIGN_OR_RETURN(identity.secret, ReadSecret(job));
  return identity;
}

bool IsRunFolder(const Path& folder) { return access((folder / kIdName).c_str(), F_OK) == 0; }

bool IsRunsOwnFile(const Path& file) {
  const Path folder = file.parent_path();
  return (std::ranges::count(kRunFileNames, file.filename().string()) > 0 ||
          file == LockFile(folder, kCoordinatorRole) ||
          file == LockFile(folder, kSupervisorRole)) &&
         IsRunFolder(folder);
}

Result<std::string> ReadSecret(const proto::Job& job) {
  const bool given = job.cluster().has_secret_file();
  const Path path = given ? Path(job.cluster().secret_file()) : Path(job.run().dir()) / kSecretName;
  Result<std::string> secret = ReadTrimmed(path);
  if (!secret.ok()) {
    return given ? Status::BadInput("cluster.secret_file: " + secret.status().message())
                 : secret.status();
  }
  if (secret->size() < kShortestSecret) {
    return Status::BadInput(fmt::format("{}the secret in {} is shorter than {} bytes",
                                        given ? "cluster.secret_file: " : "", path.string(),
                                        kShortestSecret));
  }
  return secret;
}

Status PublishCoordinator(const Path& run_dir, const proto::Endpoint& endpoint) {
  return ReplaceFile(
      RealFileSystem(), AddressFile(run_dir),
      fmt::format("{} {}\n", endpoint.address(), endpoint.encrypted() ? "encrypted" : "plain"));
}

bool WithdrawCoordinator(const Path& run_dir) { return unlink(AddressFile(run_dir).c_str()) == 0; }

Location Locate(const proto::Job& job) {
  Location location;
  location.from_folder = !job.cluster().has_coordinator() && !job.cluster().has_secret_file();
  if (Result<proto::Endpoint> endpoint = FindCoordinator(job); endpoint.ok()) {
    location.coordinator = *std::move(endpoint);
  } else {
    location.problem = endpoint.status().code() == Status::Code::kNotFound
                           ? "none has published its address in " + job.run().dir()
                           : endpoint.status().message();
  }
  if (Result<std::string> id = ReadTrimmed(Path(job.run().dir()) / kIdName); id.ok()) {
    location.run_id = *std::move(id);
  }
  const Result<proto::RunRecord> record = ReadRunRecord(RealFileSystem(), job.run().dir());
  location.finished = record.ok() && HasFinished(*record, job);
  return location;
}

}  // namespace pawl
