#include "common/transport/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "common/os/pages.h"
#include "common/transport/transport.h"

namespace pawl {
namespace {

uint64_t PageElements() { return static_cast<uint64_t>(sysconf(_SC_PAGESIZE)) / sizeof(float); }

uint64_t WholePages(uint64_t elements) {
  return (elements + PageElements() - 1) / PageElements() * PageElements();
}

off_t BytesIn(uint64_t elements) { return static_cast<off_t>(elements * sizeof(float)); }

std::string SegmentLabel(const proto::Segment& name) {
  return fmt::format("pawl-{:016x}", name.token());
}

std::string LinkTarget(const std::string& path, std::error_code& error) {
  return std::filesystem::read_symlink(path, error).string();
}

}  // namespace

std::string SharingGroup(const proto::ClusterSettings& cluster) {
  if (cluster.transport() == proto::ClusterSettings::TRANSPORT_TCP) return {};
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string processes = LinkTarget("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : fmt::format("{} {}", boot, processes);
}

Result<Segment> Segment::Create(uint64_t elements, std::span<const Extent> used) {
  const off_t bytes = BytesIn(WholePages(elements));
  const auto failure = [&](int number) {
    return Status::Failed(
        SystemError(fmt::format("no room for {} bytes of shared memory", bytes), number).message());
  };
  // Beyond this limit the kernel sends a fatal signal.
  if (rlimit limit; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < rlim_t(bytes)) {
    return failure(EFBIG);
  }
  proto::Segment name;
  name.set_token(NewIncarnation());
  Descriptor file(memfd_create(SegmentLabel(name).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // A reader would get SIGBUS from a file that shrank, and a writer from a page that cannot be had.
  if (!file.valid() || ftruncate(file.get(), bytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return failure(errno);
  }
  for (const Extent& extent : used) {
    // In pieces, because a signal undoes all of a call.
    constexpr uint64_t kPiece = 1 << 20;
    for (uint64_t done = 0; done < extent.size; done += kPiece) {
      while (fallocate(file.get(), 0, BytesIn(extent.offset + done),
                       BytesIn(std::min(kPiece, extent.size - done))) != 0) {
        if (errno != EINTR) return failure(errno);
      }
    }
  }
  name.set_pid(getpid());
  name.set_descriptor_number(file.get());
  return Segment(std::move(file), std::move(name), elements, true);
}

Result<Segment> Segment::Open(const proto::Segment& name, uint64_t elements) {
  const std::string path = fmt::format("/proc/{}/fd/{}", name.pid(), name.descriptor_number());
  // The number may stand for any other file by now, so it is checked before and after opening.
  const auto check = [&](const std::string& link) {
    std::error_code error;
    const std::string target = LinkTarget(link, error);
    if (error) return SystemError("cannot open " + path, error.value());
    if (target.starts_with("/memfd:" + SegmentLabel(name))) return Status();
    return Status::NotFound(path + " is no longer that segment");
  };
  PAWL_RETURN_IF_ERROR(check(path));
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat facts = {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) {
    return SystemError("cannot open " + path, errno);
  }
  PAWL_RETURN_IF_ERROR(check(fmt::format("/proc/self/fd/{}", file.get())));
  if (facts.st_size != BytesIn(WholePages(elements))) {
    return Status::Failed(path + " has another length than expected");
  }
  return Segment(std::move(file), name, elements, false);
}

Result<Buffer> Segment::Map() const {
  void* address =
      mmap(nullptr, BytesIn(WholePages(elements_)), protection(), MAP_SHARED, file_.get(), 0);
  if (address == MAP_FAILED) return SystemError("cannot map shared memory", errno);
  return AdoptMapping(address, elements_);
}

Extent Segment::MapOver(std::span<float> pages, Extent extent) const {
  const uint64_t begin = WholePages(extent.offset);
  const uint64_t last = extent.offset + extent.size;
  const uint64_t end = last == elements_ ? WholePages(last) : last - last % PageElements();
  if (begin >= end || mmap(&pages[begin], BytesIn(end - begin), protection(),
                           MAP_SHARED | MAP_FIXED, file_.get(), BytesIn(begin)) == MAP_FAILED) {
    return {extent.offset, 0};
  }
  return {begin, std::min(end, last) - begin};
}

int Segment::protection() const { return writable_ ? PROT_READ | PROT_WRITE : PROT_READ; }

}  // namespace pawl
