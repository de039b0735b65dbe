#include "tools/pawl/command/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "common/run_folder/run_folder.h"
#include "ps/checkpoint/format/names.h"

namespace pawl {
namespace {

// A file in a checkpoint would damage it, or be removed with it.
Status CheckNotOfARun(const Path& file) {
  std::error_code ignored;
  const Path whole =
      std::filesystem::weakly_canonical(std::filesystem::absolute(file, ignored), ignored);
  const auto refusal = [&](std::string_view why, const Path& folder) {
    return Status::BadInput(
        fmt::format("cannot write {}: it {} {}", file.string(), why, folder.string()));
  };
  if (IsRunsOwnFile(whole)) return refusal("belongs to the run in", whole.parent_path());
  for (Path folder = whole.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (exists(folder / kManifestName, ignored) && exists(folder / ShardName(0), ignored)) {
      return refusal("is inside the checkpoint", folder);
    }
  }
  return {};
}

}  // namespace

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

Status OutputFile::Open() {
  std::error_code missing;
  const std::filesystem::file_status existing = std::filesystem::status(path_, missing);
  if (path_ == "/dev/stdout") {
    // It may be a file that the shell appends to.
    file_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (exists(existing) && !is_regular_file(existing)) {
    // A pipe with no reader is an error, and not a wait that no signal ends.
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK));
    if (file_.valid()) fcntl(file_.get(), F_SETFL, 0);
  } else {
    PAWL_RETURN_IF_ERROR(CheckNotOfARun(path_));
    if (exists(existing) && access(path_.c_str(), W_OK) != 0)
      return Status::BadInput(Failure().message());
    // The rename would replace a link, where the user means what is behind it.
    if (Path target = std::filesystem::canonical(path_, missing); !missing) path_ = target;
    const Path draft = fmt::format("{}.{}.part", path_.string(), getpid());
    file_ = Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file_.valid()) draft_ = draft;
    if (file_.valid() && exists(existing))
      fchmod(file_.get(), static_cast<mode_t>(existing.permissions()));
  }
  return file_.valid() ? Status() : Status::BadInput(Failure().message());
}

Status OutputFile::Write(std::string_view text) {
  return file_.WriteAll(text) ? Status() : Failure();
}

Status OutputFile::Commit() {
  if (draft_.empty()) return {};
  if (fsync(file_.get()) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0) return Failure();
  draft_.clear();
  return RealFileSystem().SyncFolder(path_.has_parent_path() ? path_.parent_path() : ".");
}

}  // namespace pawl
