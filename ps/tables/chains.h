#ifndef PAWL_PS_TABLES_CHAINS_H_
#define PAWL_PS_TABLES_CHAINS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "ps/checkpoint/format/row_layers.h"
#include "ps/tables/row_store.h"

namespace pawl {

// Decides what each save of one shard's tables builds on. A chain is the layers of a checkpoint
// that is still kept. Saves stay on one chain for fewer in a row than checkpoints are kept.
class Chains {
 public:
  // Of a shard that has saved nothing, so that all its records count as changed.
  explicit Chains(uint32_t keep) : keep_(keep) {}

  // Chain 0 is what was loaded.
  void Resume(uint64_t step, const proto::SavedRows& rows);

  // The next saves build on nothing.
  void Break() {
    latest_.reset();
    for (Chain& chain : chains_) chain.usable = false;
  }

  RowSnapshot Begin(const proto::ShardOrder::Save& save, uint64_t earlier_steps,
                    std::span<const std::shared_ptr<RowStore>> stores);
  // What that save wrote. It counts once a later order says that it became a checkpoint.
  void OnWritten(const proto::SavedRows& rows) { latest_->written = rows; }

 private:
  struct Chain {
    bool usable = true;
    uint64_t step = 0;
    uint64_t age = 0;  // In checkpoints since its own.
    Layers layers;
  };
  struct Latest {
    uint64_t id = 0;
    uint64_t step = 0;
    size_t chain = 0;
    std::optional<proto::SavedRows> written;
  };

  void Settle(uint64_t published_id);

  uint32_t keep_;
  std::array<Chain, kChains> chains_;
  size_t current_ = 0;
  uint32_t streak_ = 0;  // How many checkpoints in a row share the current chain's first layer.
  std::optional<Latest> latest_;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_CHAINS_H_
