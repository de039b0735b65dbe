#ifndef PAWL_PS_SHARD_STATE_COPY_H_
#define PAWL_PS_SHARD_STATE_COPY_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "common/protocol/machine.h"
#include "ps/shard/parameters.h"
#include "ps/shard/shard_start.h"

namespace pawl {

// Cuts a shard's state into pieces of the feed, as it was when this was made. It pins that state as
// a save does, so training goes on.
class CopySource {
 public:
  // `outbox` outlives it.
  CopySource(Outbox& outbox, Parameters& parameters);
  CopySource(const CopySource&) = delete;
  ~CopySource() { progress_->cancelled = true; }

  // Nothing while rows are being read, and at the end.
  std::optional<Message> Next();
  bool done() const { return pieces_.empty() && store_ == stores_.size(); }
  // Rises while rows are being sorted or read.
  uint64_t progress() const { return progress_->bytes; }

 private:
  void AddArrays(const std::vector<ParcelState>& parcels, bool frozen);
  void ReadRows();

  Outbox& outbox_;
  std::deque<Message> pieces_;
  std::vector<std::shared_ptr<RecordSource>> stores_;
  size_t store_ = 0;  // Those before it have been read.
  bool reading_ = false;
  const std::shared_ptr<TransferProgress> progress_ = std::make_shared<TransferProgress>();
};

// Puts such pieces together again, in the twin.
class CopySink {
 public:
  // `plan` outlives it.
  CopySink(const Plan& plan, uint32_t shard, ShardStart room);

  // Returns whether the piece fits.
  bool Take(const Message& piece);
  // Nothing if a piece is missing.
  std::optional<ShardStart> Finish(uint64_t step) &&;

 private:
  bool TakeArray(const proto::FeedPiece::Array& array, const Buffer& payload);

  const Plan& plan_;
  const uint32_t shard_;
  ShardStart copy_;
  size_t missing_arrays_ = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_STATE_COPY_H_
