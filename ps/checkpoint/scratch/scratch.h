#ifndef PAWL_PS_CHECKPOINT_SCRATCH_SCRATCH_H_
#define PAWL_PS_CHECKPOINT_SCRATCH_SCRATCH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// Values by id on a local disk, for as long as this object lives. Nothing is synced. Ids lie in
// numbered spaces, and all values of a space have one width. Thread-safe.
class Scratch {
 public:
  struct Options {
    Path folder;  // It is emptied first. In the end it goes, and so does an empty parent.
    uint64_t buffer_bytes = 0;  // For all values that have yet to be written.
    uint64_t index_bytes = 0;   // The most for one file's index, and for its filter.
    // Both get a value that may not be aligned, on any thread. A value's version never falls.
    std::function<uint64_t(const float* value)> version;
    std::function<bool(uint32_t space, const float* value)> may_forget;
  };

  // A space as it was when this was made. It does not outlive the Scratch.
  class Cursor {
   public:
    virtual ~Cursor() = default;
    // The next value by ascending id, valid until the next call. Empty at the end.
    virtual Result<std::span<const float>> Next() = 0;
  };

  virtual ~Scratch() = default;

  // `values` is (ids, width).
  virtual Status Write(uint32_t space, std::span<const int64_t> ids,
                       std::span<const float> values) = 0;
  // The same. It leaves the place of an id that has no value as it is.
  virtual Status Read(uint32_t space, std::span<const int64_t> ids, std::span<float> values) = 0;
  // It may leave out the values whose version is below `since`.
  virtual std::unique_ptr<Cursor> Scan(uint32_t space, uint64_t since) = 0;
};

Result<std::unique_ptr<Scratch>> CreateDiskScratch(Scratch::Options options);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_SCRATCH_SCRATCH_H_
