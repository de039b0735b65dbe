#ifndef PAWL_PS_SHARD_SPARES_H_
#define PAWL_PS_SHARD_SPARES_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "common/model/plan.h"
#include "ps/checkpoint/shard_io/shard_state.h"

namespace pawl {

// The memory that an update writes into while a snapshot has pinned a shard's arrays. It is as
// large as those, so a shard has it only around a save.
class Spares {
 public:
  // `plan` outlives it.
  Spares(const Plan& plan, uint32_t shard);

  // Work for another thread, which spares the update its page faults. Empty if there is none.
  std::function<void()> Prepare();
  // The update of that step will need them.
  void NoteSnapshot(uint64_t step);
  // Work for another thread that gives the memory back. Empty if that must wait, or is not worth
  // it.
  std::function<void()> Release(uint64_t step);

  // The arrays of the parcel at that position, which may be exchanged for its own. They are empty
  // between saves. Threads may use different parcels at once.
  ParcelState& At(size_t position) { return parcels_[position]; }

 private:
  const Plan& plan_;
  const uint32_t shard_;
  const bool small_;
  bool made_ = false;
  uint64_t needed_until_ = 0;
  std::vector<ParcelState> parcels_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_SPARES_H_
