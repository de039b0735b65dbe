#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "common/os/descriptor.h"
#include "common/store/stores.h"

namespace pawl {
namespace {

constexpr size_t kBytesAtOnce = 1 << 20;

Status FolderFailure(std::string_view verb, const Path& path, int error) {
  const Status failure = SystemError(fmt::format("cannot {} {}", verb, path.string()), error);
  const bool for_good = error == EACCES || error == EPERM || error == EROFS || error == ENOTDIR;
  return for_good ? Status::BadInput(failure.message()) : failure;
}

class FolderStore final : public Store {
 public:
  Result<std::vector<Object>> List(const Path& folder) override {
    std::vector<Object> objects;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      const Result<Object> object = Describe(entry->path());
      if (object.status().code() == Status::Code::kNotFound) continue;
      PAWL_ASSIGN_OR_RETURN(objects.emplace_back(), object);
    }
    if (error && error.value() != ENOENT) return FolderFailure("list", folder, error.value());
    std::ranges::sort(objects, {}, &Object::name);
    return objects;
  }

  Result<Object> Stat(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(Object object, Describe(path));
    if (object.folder) return FolderFailure("read", path, ENOENT);
    return object;
  }

  Status Get(const Path& path, uint64_t offset, std::span<char> bytes) override {
    PAWL_ASSIGN_OR_RETURN(const auto file, OpenDiskFile(path));
    return file->Read(offset, bytes);
  }

  // A draft that a killed process leaves is listed, and so is removed like any unused object.
  Status Put(const Path& path, FileReader& contents) override {
    const Path folder = path.parent_path();
    std::error_code error;
    const bool made = create_directories(folder, error);
    if (error) return FolderFailure("make the folder", folder, error.value());
    for (Path above = folder; made && above.has_relative_path() && above.has_parent_path();)
      std::ignore = RealFileSystem().SyncFolder(above = above.parent_path());
    const Path draft =
        folder / fmt::format(".draft-{:08x}{:08x}", std::random_device()(), getpid());
    Status put = Write(draft, path, contents);
    if (put.ok() && std::rename(draft.c_str(), path.c_str()) != 0)
      put = FolderFailure("write", path, errno);
    if (put.ok()) return RealFileSystem().SyncFolder(folder);
    unlink(draft.c_str());
    return put;
  }

  Status Remove(const Path& path) override {
    if (unlink(path.c_str()) == 0 || errno == ENOENT) return {};
    return FolderFailure("remove", path, errno);
  }

 private:
  static Result<Object> Describe(const Path& path) {
    struct stat about = {};
    if (stat(path.c_str(), &about) != 0) return FolderFailure("read", path, errno);
    return Object{path.filename(), S_ISDIR(about.st_mode), static_cast<uint64_t>(about.st_size),
                  about.st_mtime};
  }

  static Status Write(const Path& draft, const Path& path, FileReader& contents) {
    const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file.valid()) return FolderFailure("write", path, errno);
    std::string block;
    for (uint64_t offset = 0; offset < contents.size(); offset += block.size()) {
      block.resize(std::min<uint64_t>(kBytesAtOnce, contents.size() - offset));
      PAWL_RETURN_IF_ERROR(contents.Read(offset, block));
      if (!file.WriteAll(block)) return FolderFailure("write", path, errno);
    }
    return fsync(file.get()) == 0 ? Status() : FolderFailure("write", path, errno);
  }
};

}  // namespace

std::unique_ptr<Store> MakeFolderStore() { return std::make_unique<FolderStore>(); }

}  // namespace pawl
