#include "common/run_folder/run_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <sstream>

#include "common/os/mounts.h"
#include "common/protocol/timing.h"
#include "common/run_folder/address_file.h"
#include "common/run_folder/run_record.h"
#include "common/transport/address.h"
#include "common/transport/transport.h"

namespace pawl {
namespace {

constexpr size_t kShortestSecret = 16;
// "ID MARK PATH" of the run's folder. The mark may be empty, and the path may hold spaces.
constexpr char kBindingVariable[] = "PAWL_RUN_FOLDER";

Status Unfit(const Path& run_dir, std::string_view lack) {
  const std::string type = FileSystemType(run_dir);
  return Status::BadInput(fmt::format(
      "run.dir: {} is on a file system{} that {}; put it on a local disk or a shared one such as "
      "NFS, and copy finished checkpoints from there",
      run_dir.string(), type.empty() ? "" : " (" + type + ")", lack));
}

Status CheckFileSystem(const Path& run_dir) {
  const std::string type = FileSystemType(run_dir);
  if (type != "fuse.s3fs" && type != "fuse.rclone") return {};
  return Unfit(run_dir,
               "is made for object storage, where renaming a folder is not atomic and a lock does "
               "not reach other hosts");
}

enum class Binding { kFree, kKept, kNoFolder, kOtherFolder };

// What has become of the folder at `run_dir` that this process is bound to, if any.
Binding CheckBinding(const Path& run_dir, const Result<std::string>& id) {
  const char* value = std::getenv(kBindingVariable);
  std::istringstream parts(value == nullptr ? "" : value);
  std::string bound_id;
  std::string mark;
  std::string path;
  std::getline(parts, bound_id, ' ');
  std::getline(parts, mark, ' ');
  std::getline(parts, path, '\0');
  if (path != run_dir.string()) return Binding::kFree;
  if (id.status().code() == Status::Code::kNotFound) return Binding::kNoFolder;
  const bool other = (id.ok() && *id != bound_id) ||
                     CompareMarks(mark, MarkOfFolder(run_dir)) == Sameness::kDifferent;
  return other ? Binding::kOtherFolder : Binding::kKept;
}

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
  bool unsupported = false;
  if (made && link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) {
    // The file system has no hard links.
    made = renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 ||
           errno == EEXIST;
    unsupported = !made && (errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP);
  }
  const int error_number = errno;
  unlink(draft.c_str());
  if (unsupported) {
    return Unfit(path.parent_path(),
                 "has neither hard links nor a rename that never replaces, so processes cannot "
                 "agree on a file there");
  }
  return made ? Status() : SystemError("cannot write " + path.string(), error_number);
}

Result<proto::Endpoint> FixedEndpoint(const proto::ClusterSettings& cluster) {
  PAWL_ASSIGN_OR_RETURN(const Address address, Address::Parse(cluster.coordinator()));
  proto::Endpoint endpoint;
  endpoint.set_address(address.ToString());
  endpoint.set_encrypted(ShouldEncrypt(cluster, address.IsLoopback()));
  return endpoint;
}

Result<proto::Endpoint> FindCoordinator(const proto::Job& job, bool folder_in_sight) {
  const proto::ClusterSettings& cluster = job.cluster();
  // With both, a member needs no folder, so a copy that happens to be at run.dir has no say.
  if (cluster.has_coordinator() && (cluster.has_secret_file() || !folder_in_sight)) {
    return FixedEndpoint(cluster);
  }
  // A copy has the original's id and secret, so a fixed address would let its members in too. They
  // wait until an address has been published in their own folder.
  PAWL_ASSIGN_OR_RETURN(const PublishedAddress published, ReadAddressFile(job.run().dir()));
  if (!published.made_here) {
    return Status::Failed(fmt::format(
        "the address in {} was published in another folder, of which this is a copy, or by a "
        "coordinator that is gone",
        job.run().dir()));
  }
  if (cluster.has_coordinator()) return FixedEndpoint(cluster);
  return published.endpoint;
}

// A run with data.follow that finds no new file is over before a slow host has started. That shows
// when it finished only just now, and no coordinator comes.
bool CameTooLate(const proto::Job& job, const proto::RunRecord& record) {
  static const Time first_look = Now();
  const Path run_dir = job.run().dir();
  const Timing timing(job.faults());
  struct stat about = {};
  // With a store, the folder is one host's, and says nothing of the coordinator.
  return record.has_finished() && !job.checkpoint().has_store() &&
         Now() - first_look > timing.shard_timeout &&
         access((run_dir / kAddressName).c_str(), F_OK) != 0 &&
         stat((run_dir / kRecordName).c_str(), &about) == 0 &&
         std::difftime(std::time(nullptr), about.st_mtime) < ToSeconds(timing.give_up_after);
}

}  // namespace

Status FolderIsGone(const Path& run_dir) {
  return Status::Failed(fmt::format(
      "the run folder {} was removed, moved or replaced while this run was alive; the run leaves "
      "that path alone. If it was moved, set run.dir to its new place to resume",
      run_dir.string()));
}

std::string BindToRunFolder(const Path& run_dir, const std::string& run_id) {
  const std::string value =
      fmt::format("{} {} {}", run_id, MarkOfFolder(run_dir), run_dir.string());
  setenv(kBindingVariable, value.c_str(), /*overwrite=*/1);
  return fmt::format("{}={}", kBindingVariable, value);
}

void UnbindFromRunFolder() { unsetenv(kBindingVariable); }

Result<RunIdentity> PrepareRunFolder(const proto::Job& job) {
  const Path run_dir = job.run().dir();
  const Binding binding = CheckBinding(run_dir, ReadTrimmed(run_dir / kIdName));
  if (binding == Binding::kNoFolder || binding == Binding::kOtherFolder) {
    return FolderIsGone(run_dir);
  }
  PAWL_RETURN_IF_ERROR(CheckFileSystem(run_dir));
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
          file == FolderLock::FileOf(folder, kAddressRole) ||
          file == FolderLock::FileOf(folder, kCoordinatorRole) ||
          file == FolderLock::FileOf(folder, kSupervisorRole)) &&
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

void WithdrawCoordinator(const Path& run_dir) {
  if (!FolderLock::IsHeld(run_dir, kCoordinatorRole)) unlink((run_dir / kAddressName).c_str());
}

Location Locate(const proto::Job& job) {
  Location location;
  location.from_folder = !job.cluster().has_coordinator() && !job.cluster().has_secret_file();
  const Result<std::string> id = ReadTrimmed(Path(job.run().dir()) / kIdName);
  if (CheckBinding(job.run().dir(), id) == Binding::kOtherFolder) {
    location.problem = FolderIsGone(job.run().dir()).message();
    return location;
  }
  if (id.ok() && !job.checkpoint().has_store()) location.run_id = *id;
  if (Result<proto::Endpoint> endpoint = FindCoordinator(job, id.ok()); endpoint.ok()) {
    location.coordinator = *std::move(endpoint);
  } else {
    location.problem = endpoint.status().code() == Status::Code::kNotFound
                           ? "none has published its address in " + job.run().dir()
                           : endpoint.status().message();
  }
  const Result<proto::RunRecord> record = ReadRunRecord(RealFileSystem(), job.run().dir());
  location.finished =
      record.ok() &&
      (HasFinished(*record, job) ||
       (job.data().follow() && (HasFinishedSinceStart(*record) || CameTooLate(job, *record))));
  return location;
}

}  // namespace pawl
