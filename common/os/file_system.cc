#include "common/os/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "common/os/descriptor.h"

namespace pawl {
namespace {

Status PathError(std::string_view verb, const Path& path, int error_number) {
  if (error_number == 0) return {};
  return SystemError(fmt::format("cannot {} {}", verb, path.string()), error_number);
}

class PosixFileReader final : public FileReader {
 public:
  PosixFileReader(Path path, Descriptor file, uint64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  uint64_t size() const override { return size_; }

  Status Read(uint64_t offset, std::span<char> bytes) override {
    const ssize_t count = file_.Fill(bytes, offset);
    if (const int error_number = errno; count < 0) {
      return SystemError("cannot read " + path_.string(), error_number);
    }
    if (count < std::ssize(bytes)) return Status::Damaged(path_.string() + " ends too early");
    return {};
  }

 private:
  Path path_;
  Descriptor file_;
  uint64_t size_;
};

class PosixFileSystem final : public FileSystem {
 public:
  explicit PosixFileSystem(PathRoute route) : route_(std::move(route)) {}

  Result<std::string> ReadFile(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(const Path real, route_(path));
    const Descriptor file(open(real.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid()) return PathError("read", path, errno);
    if (std::optional<std::string> contents = file.ReadAll()) return *std::move(contents);
    return PathError("read", path, errno);
  }

  Status WriteFile(const Path& path, std::string_view contents) override {
    PAWL_ASSIGN_OR_RETURN(const Path real, route_(path));
    const Descriptor file(open(real.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file.valid() || !file.WriteAll(contents) || fsync(file.get()) != 0) {
      return PathError("write", path, errno);
    }
    return {};
  }

  Status MakeFolder(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(const Path real, route_(path));
    std::error_code error;
    std::filesystem::create_directories(real, error);
    return PathError("make the folder", path, error.value());
  }

  Status SyncFolder(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(const Path real, route_(path));
    const Descriptor folder(open(real.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    // Some network file systems cannot sync a folder, and have no need to.
    if (!folder.valid() || (fsync(folder.get()) != 0 && errno != EINVAL)) {
      return PathError("sync", path, errno);
    }
    return {};
  }

  Status Rename(const Path& from, const Path& to) override {
    PAWL_ASSIGN_OR_RETURN(const Path real_from, route_(from));
    PAWL_ASSIGN_OR_RETURN(const Path real_to, route_(to));
    if (std::rename(real_from.c_str(), real_to.c_str()) == 0) return {};
    const int error_number = errno;
    return PathError(fmt::format("rename {} to", from.string()), to, error_number);
  }

  Status Link(const Path& from, const Path& to) override {
    PAWL_ASSIGN_OR_RETURN(const Path real_from, route_(from));
    PAWL_ASSIGN_OR_RETURN(const Path real_to, route_(to));
    if (link(real_from.c_str(), real_to.c_str()) == 0) return {};
    std::error_code error;
    if (!std::filesystem::copy_file(real_from, real_to, error)) {
      return PathError(fmt::format("link or copy {} to", from.string()), to, error.value());
    }
    const Descriptor copy(open(real_to.c_str(), O_RDONLY | O_CLOEXEC));
    return copy.valid() && fsync(copy.get()) == 0 ? Status() : PathError("sync", to, errno);
  }

  Status Remove(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(const Path real, route_(path));
    std::error_code error;
    std::filesystem::remove_all(real, error);
    return PathError("remove", path, error.value());
  }

  Result<std::vector<std::string>> List(const Path& folder) override {
    PAWL_ASSIGN_OR_RETURN(const Path real, route_(folder));
    std::error_code error;
    std::vector<std::string> names;
    for (std::filesystem::directory_iterator entry(real, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return PathError("list", folder, error.value());
    std::ranges::sort(names);
    return names;
  }

 private:
  const PathRoute route_;
};

}  // namespace

FileSystem& RealFileSystem() {
  // Threads may outlive main().
  static auto* const files = new PosixFileSystem([](const Path& path) { return path; });
  return *files;
}

Result<std::unique_ptr<FileReader>> OpenDiskFile(const Path& path) {
  const std::string what = "cannot read " + path.string();
  // O_NONBLOCK keeps a named pipe from blocking the open.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts = {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) {
    return SystemError(what, errno == ENOTDIR ? ENOENT : errno);
  }
  if (!S_ISREG(facts.st_mode)) return Status::NotFound(what + ": it is not a regular file");
  return {std::make_unique<PosixFileReader>(path, std::move(file), facts.st_size)};
}

std::unique_ptr<FileSystem> MakeRoutedFileSystem(PathRoute route) {
  return std::make_unique<PosixFileSystem>(std::move(route));
}

Status ReplaceFile(FileSystem& files, const Path& path, std::string_view contents) {
  const Path draft = path.string() + ".new";
  PAWL_RETURN_IF_ERROR(files.WriteFile(draft, contents));
  PAWL_RETURN_IF_ERROR(files.Rename(draft, path));
  return files.SyncFolder(path.parent_path());
}

}  // namespace pawl
