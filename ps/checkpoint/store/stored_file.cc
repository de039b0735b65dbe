#include "ps/checkpoint/store/stored_file.h"

#include <algorithm>

#include "common/base/hash.h"

namespace pawl {
namespace {

constexpr uint64_t kFileTailBytes = 64 << 10;
constexpr uint64_t kHashBlockBytes = 1 << 20;

Result<std::string> HashFrom(FileReader& file, uint64_t offset) {
  Hasher hasher;
  std::string block;
  for (; offset < file.size(); offset += block.size()) {
    block.resize(std::min(kHashBlockBytes, file.size() - offset));
    PAWL_RETURN_IF_ERROR(file.Read(offset, block));
    hasher.Add(block);
  }
  return hasher.Finish();
}

}  // namespace

Result<std::string> HashFile(FileReader& file) { return HashFrom(file, 0); }

Result<std::string> HashFileTail(FileReader& file) {
  return HashFrom(file, file.size() - std::min(file.size(), kFileTailBytes));
}

Result<std::unique_ptr<FileReader>> OpenStoredFile(Databases& databases, const Path& folder,
                                                   const proto::SavedFile& saved) {
  const Path path = folder / saved.name();
  Result<std::unique_ptr<FileReader>> file = databases.OpenFile(path);
  if (file.status().code() == Status::Code::kNotFound) {
    return Status::Damaged(path.string() + " is missing");
  }
  if (file.ok() && (*file)->size() != saved.bytes()) {
    return Status::Damaged(fmt::format("{} is damaged: it has {} bytes, and {} were written",
                                       path.string(), (*file)->size(), saved.bytes()));
  }
  return file;
}

Status CheckStoredFile(FileReader& file, const Path& folder, const proto::SavedFile& saved,
                       FileCheck check) {
  const bool tail = check == FileCheck::kTailIfEnough && saved.has_tail_hash();
  PAWL_ASSIGN_OR_RETURN(const std::string hash, tail ? HashFileTail(file) : HashFile(file));
  if (hash == (tail ? saved.tail_hash() : saved.hash())) return {};
  return Status::Damaged((folder / saved.name()).string() +
                         " is damaged: its checksum does not match");
}

Status CheckStoredFiles(Databases& databases, const Path& folder, const proto::SavedShard& saved,
                        FileCheck check) {
  if (saved.files().empty()) {
    return Status::Damaged("the manifest lists no files for " + folder.string());
  }
  for (const proto::SavedFile& saved_file : saved.files()) {
    PAWL_ASSIGN_OR_RETURN(const auto file, OpenStoredFile(databases, folder, saved_file));
    PAWL_RETURN_IF_ERROR(CheckStoredFile(*file, folder, saved_file, check));
  }
  return {};
}

}  // namespace pawl
