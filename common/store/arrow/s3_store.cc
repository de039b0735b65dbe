// The plugin's entry point: a Store on Apache Arrow's S3 file system, which is the AWS SDK. That
// finds the credentials, the region and the endpoint, and signs the requests.

#include <arrow/buffer.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/io_util.h>
#include <arrow/util/thread_pool.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>
#include <type_traits>

#include "common/store/store.h"

namespace pawl {
namespace {

using arrow::fs::FileInfo;
using arrow::fs::FileType;

constexpr std::string_view kScheme = "s3://";
constexpr int64_t kPartBytes = 10 << 20;  // Arrow's, which it then need not copy.
constexpr int kPartsAtOnce = 4;
constexpr int kSendingThreads = 8;

// As Arrow has it: "bucket/key".
std::string KeyOf(const Path& url) {
  std::string key = url.native().substr(kScheme.size());
  if (key.ends_with('/')) key.pop_back();
  return key;
}

std::string BucketIn(const std::string& key) { return key.substr(0, key.find('/')); }

Status Translate(std::string_view verb, const Path& url, const arrow::Status& status) {
  if (status.ok()) return {};
  const std::string& said = status.message();
  const auto says = [&](std::string_view words) { return said.find(words) != said.npos; };
  const std::string message = fmt::format("cannot {} {}: {}", verb, url.string(), said);
  for (const char* refusal : {"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "InvalidAccessKeyId",
                              "SIGNATURE_DOES_NOT_MATCH"}) {
    if (says(refusal)) return Status::BadInput(message + "; check the AWS credentials");
  }
  if (says("NO_SUCH_BUCKET") || says("PermanentRedirect") || status.IsInvalid())
    return Status::BadInput(message);
  if (arrow::internal::ErrnoFromStatus(status) == ENOENT || says("NO_SUCH_KEY") ||
      says("RESOURCE_NOT_FOUND")) {
    return Status::NotFound(
        fmt::format("cannot {} {}: there is no such object", verb, url.string()));
  }
  return Status::Failed(message);
}

Store::Object ObjectOf(const FileInfo& info) {
  const auto modified = std::chrono::floor<std::chrono::seconds>(info.mtime().time_since_epoch());
  return {info.base_name(), info.IsDirectory(),
          static_cast<uint64_t>(std::max<int64_t>(info.size(), 0)), modified.count()};
}

// The wheel's Arrow looks for them only where its builder had them.
std::string CertificatesFile() {
  for (const char* variable : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const char* given = std::getenv(variable)) return given;
  }
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return {};
}

// It must come before the end of Arrow's static objects, which are made on first use. So it is
// asked for again after each call that may make some.
void FinalizeAtExit() {
  std::atexit([] { std::ignore = arrow::fs::EnsureS3Finalized(); });
}

class S3Store final : public Store {
 public:
  Result<std::vector<Object>> List(const Path& folder) override {
    PAWL_ASSIGN_OR_RETURN(const auto bucket, Connect(folder));
    arrow::fs::FileSelector selector;
    selector.base_dir = KeyOf(folder);
    selector.allow_not_found = true;
    const auto infos = bucket->GetFileInfo(selector);
    PAWL_RETURN_IF_ERROR(Translate("list", folder, infos.status()));
    // Arrow takes a missing bucket for an empty folder. Not all who may list may ask this.
    if (infos->empty() &&
        bucket->GetFileInfo(BucketIn(selector.base_dir)).ValueOr(FileInfo()).type() ==
            FileType::NotFound) {
      return NoBucket(folder);
    }
    std::vector<Object> objects;
    for (const FileInfo& info : *infos) objects.push_back(ObjectOf(info));
    std::ranges::sort(objects, {}, &Object::name);
    return objects;
  }

  Result<Object> Stat(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(const auto bucket, Connect(path));
    const auto info = bucket->GetFileInfo(KeyOf(path));
    PAWL_RETURN_IF_ERROR(Translate("read", path, info.status()));
    if (info->IsFile()) return ObjectOf(*info);
    return Status::NotFound(fmt::format("cannot read {}: there is no such object", path.string()));
  }

  Status Get(const Path& path, uint64_t offset, std::span<char> bytes) override {
    PAWL_ASSIGN_OR_RETURN(const auto bucket, Connect(path));
    FileInfo known(KeyOf(path), FileType::File);  // With a size, Arrow does not ask for it.
    known.set_size(static_cast<int64_t>(offset + bytes.size()));
    const auto file = bucket->OpenInputFile(known);
    PAWL_RETURN_IF_ERROR(Translate("read", path, file.status()));
    const auto count =
        (*file)->ReadAt(static_cast<int64_t>(offset), std::ssize(bytes), bytes.data());
    if (count.ok() && *count == std::ssize(bytes)) return {};
    if (!count.ok() && count.status().message().find("InvalidRange") == std::string::npos)
      return Translate("read", path, count.status());
    PAWL_ASSIGN_OR_RETURN(const Object object, Stat(path));
    if (object.bytes < offset + bytes.size())
      return Status::Damaged(path.string() + " ends too early");
    return Status::Failed(fmt::format("cannot read {}: the answer was cut short", path.string()));
  }

  Status Put(const Path& path, FileReader& contents) override {
    PAWL_ASSIGN_OR_RETURN(const auto bucket, Connect(path));
    const auto stream = bucket->OpenOutputStream(KeyOf(path), nullptr);
    PAWL_RETURN_IF_ERROR(Translate("write", path, stream.status()));
    Status put = Send(path, contents, **stream);
    if (put.ok()) put = Translate("write", path, (*stream)->Close());
    // Otherwise its destructor would finish the object with what it has.
    if (!put.ok()) std::ignore = (*stream)->Abort();
    // It is then the upload that is gone.
    return put.code() == Status::Code::kNotFound ? Status::Failed(put.message()) : put;
  }

  Status Remove(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(const auto bucket, Connect(path));
    const Status removed = Translate("remove", path, bucket->DeleteFile(KeyOf(path)));
    return removed.code() == Status::Code::kNotFound ? Status() : removed;
  }

 private:
  static Status NoBucket(const Path& url) {
    return Status::BadInput(fmt::format("cannot reach {}: there is no such bucket", url.string()));
  }

  static Status Send(const Path& path, FileReader& contents, arrow::io::OutputStream& stream) {
    const auto size = static_cast<int64_t>(contents.size());
    for (int64_t offset = 0; offset < size; offset += kPartBytes) {
      auto part = arrow::AllocateBuffer(std::min(kPartBytes, size - offset));
      PAWL_RETURN_IF_ERROR(Translate("write", path, part.status()));
      PAWL_RETURN_IF_ERROR(contents.Read(
          offset, {(*part)->mutable_data_as<char>(), static_cast<size_t>((*part)->size())}));
      // Arrow would take all the parts into memory at once.
      if (offset > 0 && offset % (kPartsAtOnce * kPartBytes) == 0)
        PAWL_RETURN_IF_ERROR(Translate("write", path, stream.Flush()));
      PAWL_RETURN_IF_ERROR(
          Translate("write", path, stream.Write(std::shared_ptr<arrow::Buffer>(*std::move(part)))));
    }
    return {};
  }

  Result<std::shared_ptr<arrow::fs::FileSystem>> Connect(const Path& url) {
    const std::string name = BucketIn(KeyOf(url));
    const std::lock_guard lock(mutex_);
    const Caller key(getpid(), getpriority(PRIO_PROCESS, 0), name);
    if (const auto known = clients_.find(key); known != clients_.end()) return known->second.bucket;
    PAWL_RETURN_IF_ERROR(Translate("reach", url, arrow::fs::EnsureS3Initialized()));
    FinalizeAtExit();
    auto options = arrow::fs::S3Options::FromUri(std::string(kScheme) + name);
    FinalizeAtExit();
    if (options.status().message().ends_with("not found")) return NoBucket(url);
    PAWL_RETURN_IF_ERROR(Translate("reach", url, options.status()));
    options->connect_timeout = 5;
    options->request_timeout = 15;  // Of silence, and not for the whole request.
    // For the parts of an upload. WithRetries repeats whole calls.
    options->retry_strategy = arrow::fs::S3RetryStrategy::GetAwsDefaultRetryStrategy(2);
    options->allow_delayed_open = true;  // A small object then takes one request.
    options->tls_ca_file_path = CertificatesFile();
    const auto senders = arrow::internal::ThreadPool::MakeEternal(kSendingThreads);
    PAWL_RETURN_IF_ERROR(Translate("reach", url, senders.status()));
    const auto bucket =
        arrow::fs::S3FileSystem::Make(*options, arrow::io::IOContext(senders->get()));
    FinalizeAtExit();
    PAWL_RETURN_IF_ERROR(Translate("reach", url, bucket.status()));
    return (clients_[key] = {*senders, *bucket}).bucket;
  }

  // The process, the calling thread's priority, and the bucket. A forked child must not share its
  // parent's connections. A sending thread has the priority of the caller that started it, so a
  // save in the background needs senders of its own, or it would take the cores from training.
  using Caller = std::tuple<pid_t, int, std::string>;
  struct Client {
    std::shared_ptr<arrow::internal::ThreadPool> senders;
    std::shared_ptr<arrow::fs::FileSystem> bucket;
  };

  std::mutex mutex_;
  std::map<Caller, Client> clients_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) Store* PawlOpenS3v1() {
  static_assert(std::is_same_v<decltype(PawlOpenS3v1), OpenS3Function>);
  static auto* const store = new S3Store;  // Threads may outlive main().
  return store;
}

}  // namespace pawl
