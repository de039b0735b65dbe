#ifndef PAWL_COMMON_TRANSPORT_SHARED_MEMORY_H_
#define PAWL_COMMON_TRANSPORT_SHARED_MEMORY_H_

#include <cstdint>
#include <span>
#include <string>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "common/model/layout.h"
#include "common/os/descriptor.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"

// Memory that the processes of one host share. It is a memfd, which another process opens through
// /proc. So it has no name that could outlive a kill, and the size of /dev/shm does not limit it.
namespace pawl {

// Equal for processes that can open each other's segments. Empty if the job wants TCP alone.
std::string SharingGroup(const proto::ClusterSettings& cluster);

// A file in memory. It lasts while anybody has it open or mapped.
class Segment {
 public:
  // Zeros, with memory set aside for the parts that are `used`.
  static Result<Segment> Create(uint64_t elements, std::span<const Extent> used);
  // Read-only. kNotFound if its maker has let go of it.
  static Result<Segment> Open(const proto::Segment& name, uint64_t elements);

  const proto::Segment& name() const { return name_; }

  // All of it, at a new address.
  Result<Buffer> Map() const;
  // Puts whole pages of it in place of the same pages of `pages`, which came from MapPages.
  // Returns the part of `extent` that they cover, which may be empty.
  Extent MapOver(std::span<float> pages, Extent extent) const;

 private:
  Segment(Descriptor file, proto::Segment name, uint64_t elements, bool writable)
      : file_(std::move(file)), name_(std::move(name)), elements_(elements), writable_(writable) {}

  int protection() const;

  Descriptor file_;
  proto::Segment name_;
  uint64_t elements_;
  bool writable_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_SHARED_MEMORY_H_
