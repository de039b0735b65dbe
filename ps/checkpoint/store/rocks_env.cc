#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <algorithm>

#include "ps/checkpoint/store/rocks.h"

namespace pawl {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

IOStatus ReadUpTo(FileReader& file, uint64_t offset, size_t size, rocksdb::Slice* result,
                  char* scratch) {
  offset = std::min(offset, file.size());
  *result = {scratch, std::min<uint64_t>(size, file.size() - offset)};
  const Status read = file.Read(offset, {scratch, result->size()});
  if (read.ok()) return {};
  *result = {};
  return read.code() == Status::Code::kDamaged ? IOStatus::Corruption(read.message())
                                               : IOStatus::IOError(read.message());
}

class TableFile final : public rocksdb::FSRandomAccessFile {
 public:
  explicit TableFile(std::shared_ptr<FileReader> file) : file_(std::move(file)) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions&, rocksdb::Slice* result,
                char* scratch, IODebugContext*) const override {
    return ReadUpTo(*file_, offset, size, result, scratch);
  }

 private:
  const std::shared_ptr<FileReader> file_;
};

class LogFile final : public rocksdb::FSSequentialFile {
 public:
  explicit LogFile(std::shared_ptr<FileReader> file) : file_(std::move(file)) {}

  IOStatus Read(size_t size, const IOOptions&, rocksdb::Slice* result, char* scratch,
                IODebugContext*) override {
    IOStatus read = ReadUpTo(*file_, offset_, size, result, scratch);
    offset_ += result->size();
    return read;
  }
  IOStatus Skip(uint64_t size) override {
    offset_ += size;
    return {};
  }

 private:
  const std::shared_ptr<FileReader> file_;
  uint64_t offset_ = 0;
};

class GivenFiles final : public rocksdb::FileSystemWrapper {
 public:
  explicit GivenFiles(OpenFiles files) : FileSystemWrapper(Default()), files_(std::move(files)) {}

  const char* Name() const override { return "PawlGivenFiles"; }

  IOStatus NewSequentialFile(const std::string& path, const rocksdb::FileOptions&,
                             std::unique_ptr<rocksdb::FSSequentialFile>* file,
                             IODebugContext*) override {
    return With(path, [&](const auto& found) { *file = std::make_unique<LogFile>(found); });
  }
  IOStatus NewRandomAccessFile(const std::string& path, const rocksdb::FileOptions&,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                               IODebugContext*) override {
    return With(path, [&](const auto& found) { *file = std::make_unique<TableFile>(found); });
  }
  IOStatus GetFileSize(const std::string& path, const IOOptions&, uint64_t* size,
                       IODebugContext*) override {
    return With(path, [&](const auto& found) { *size = found->size(); });
  }
  IOStatus FileExists(const std::string& path, const IOOptions&, IODebugContext*) override {
    return With(path, [](const auto&) {}).ok() ? IOStatus() : IOStatus::NotFound();
  }
  IOStatus GetChildren(const std::string&, const IOOptions&, std::vector<std::string>* names,
                       IODebugContext*) override {
    names->clear();
    for (const auto& [name, file] : files_) names->push_back(name);
    return {};
  }
  IOStatus GetChildrenFileAttributes(const std::string&, const IOOptions&,
                                     std::vector<rocksdb::FileAttributes>* all,
                                     IODebugContext*) override {
    all->clear();
    for (const auto& [name, file] : files_) all->push_back({name, file->size()});
    return {};
  }

 private:
  IOStatus With(const std::string& path,
                const std::function<void(const std::shared_ptr<FileReader>&)>& use) const {
    const auto found = files_.find(Path(path).filename().native());
    if (found == files_.end()) return IOStatus::PathNotFound(path);
    use(found->second);
    return {};
  }

  const OpenFiles files_;
};

}  // namespace

std::unique_ptr<rocksdb::Env> EnvOfFiles(OpenFiles files) {
  return rocksdb::NewCompositeEnv(std::make_shared<GivenFiles>(std::move(files)));
}

}  // namespace pawl
