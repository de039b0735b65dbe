#include "worker/client/exchange.h"

#include <algorithm>

namespace pawl {
namespace {

// Parcels asked of a shard and not yet here. A worker that freezes pins no more than this on it.
constexpr size_t kPullWindow = 8;

}  // namespace

Exchange::Exchange(Outbox& outbox, const Timing& timing, proto::Generation generation,
                   std::shared_ptr<const Plan> plan, std::vector<proto::Endpoint> shards,
                   std::span<float> weights)
    : outbox_(outbox),
      timing_(timing),
      generation_(std::move(generation)),
      plan_(std::move(plan)),
      weights_(weights),
      held_steps_(plan_->layout.parcels().size()),
      awaited_(held_steps_.size()) {
  for (proto::Endpoint& endpoint : shards) {
    const auto shard = static_cast<uint32_t>(shards_.size());
    shards_.push_back({.endpoint = std::move(endpoint), .patience = timing.redial_after});
    if (!plan_->layout.ParcelsOf(shard).empty()) Dial(shard);
  }
}

void Exchange::Prefetch(uint64_t step) {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    if (shards_[shard].asked_for_step < step) SendPull(shard, step);
  }
}

void Exchange::Pull(Time now, uint64_t step) {
  BeginWait(now, step);
  const std::vector<Parcel>& parcels = plan_->layout.parcels();
  for (uint32_t parcel = 0; parcel < parcels.size(); ++parcel) {
    if (held_steps_[parcel] == step) Settle(now, parcel);
  }
  Prefetch(step);
}

void Exchange::Push(Time now, proto::Push header, Buffer values, std::vector<bool> present) {
  BeginWait(now, header.step());
  *header.mutable_generation() = generation_;
  push_ = std::move(header);
  push_values_ = std::move(values);
  push_present_ = std::move(present);
  for (uint32_t parcel = 0; parcel < awaited_.size(); ++parcel) SendParcel(parcel);
}

void Exchange::StopWaiting() {
  awaited_.assign(awaited_.size(), false);
  awaited_count_ = 0;
  for (ShardLink& link : shards_) link.awaited = 0;
  push_.reset();
  push_values_ = {};
}

Exchange::Wait Exchange::wait() const {
  if (refused_ || newest_step_ > wait_step_) return Wait::kStale;
  return awaited_count_ == 0 ? Wait::kDone : Wait::kPending;
}

void Exchange::Receive(Time now, const Incoming& incoming) {
  const Message& message = incoming.message;
  const proto::Envelope& header = message.header;
  const std::vector<Parcel>& parcels = plan_->layout.parcels();
  if (header.has_weights()) {
    const proto::Weights& weights = header.weights();
    const uint32_t parcel = weights.parcel();
    if (!SameGeneration(weights.generation(), generation_) || parcel >= parcels.size() ||
        message.payload.size() != parcels[parcel].size || held_steps_[parcel] >= weights.step()) {
      return;
    }
    std::ranges::copy(message.payload.values(), &weights_[parcels[parcel].offset]);
    held_steps_[parcel] = weights.step();
    newest_step_ = std::max(newest_step_, weights.step());
    if (!push_ && weights.step() == wait_step_) Settle(now, parcel);
    const uint32_t shard = parcels[parcel].shard;
    if (shards_[shard].asked_for_step == weights.step()) AskForMore(shard, 1);
  } else if (header.has_probe() && incoming.peer.id < shards_.size()) {
    // The new connection works, so the old one may only have been slow.
    ShardLink& link = shards_[incoming.peer.id];
    if (link.silent && link.patience < timing_.shard_timeout) {
      link.patience = std::min(2 * link.patience, timing_.shard_timeout);
      link.silent = false;
    }
  } else if (header.has_push_ack()) {
    const proto::PushAck& ack = header.push_ack();
    if (push_ && SameGeneration(ack.generation(), generation_) && ack.task() == push_->task() &&
        ack.parcel() < parcels.size()) {
      Settle(now, ack.parcel());
    }
  } else if (header.has_stale() && SameGeneration(header.stale().generation(), generation_)) {
    newest_step_ = std::max(newest_step_, header.stale().step());
    refused_ = refused_ || (push_ && header.stale().task() == push_->task());
  }
}

void Exchange::Tick(Time now) {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    ShardLink& link = shards_[shard];
    if (link.awaited == 0 || now - link.heard <= link.patience) continue;
    Dial(shard);
    outbox_.SendTo(Peer::Dialled(shard)).mutable_probe();
    link.heard = now;
    link.silent = true;
    if (!push_) {
      SendPull(shard, wait_step_);
      continue;
    }
    for (const uint32_t parcel : plan_->layout.ParcelsOf(shard)) {
      if (awaited_[parcel]) SendParcel(parcel);
    }
  }
}

std::optional<uint32_t> Exchange::silent_shard() const {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    if (shards_[shard].awaited > 0 && shards_[shard].silent) return shard;
  }
  return std::nullopt;
}

void Exchange::BeginWait(Time now, uint64_t step) {
  StopWaiting();
  wait_step_ = step;
  refused_ = false;
  awaited_.assign(awaited_.size(), true);
  awaited_count_ = awaited_.size();
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    shards_[shard].awaited = plan_->layout.ParcelsOf(shard).size();
    shards_[shard].heard = now;
    shards_[shard].silent = false;
  }
}

void Exchange::Settle(Time now, uint32_t parcel) {
  if (!awaited_[parcel]) return;
  awaited_[parcel] = false;
  --awaited_count_;
  ShardLink& link = shards_[plan_->layout.parcels()[parcel].shard];
  --link.awaited;
  if (link.heard < now && now - link.heard < link.patience / 8) {
    link.patience = std::max(link.patience / 2, timing_.redial_after);
  }
  link.heard = now;
  link.silent = false;
}

void Exchange::SendPull(uint32_t shard, uint64_t step) {
  shards_[shard].asked_for_step = step;
  shards_[shard].next_to_ask = 0;
  AskForMore(shard, kPullWindow);
}

void Exchange::AskForMore(uint32_t shard, size_t parcels) {
  ShardLink& link = shards_[shard];
  const std::vector<uint32_t>& owned = plan_->layout.ParcelsOf(shard);
  proto::Pull pull;
  while (link.next_to_ask < owned.size() && static_cast<size_t>(pull.parcels_size()) < parcels) {
    const uint32_t parcel = owned[link.next_to_ask++];
    if (held_steps_[parcel] < link.asked_for_step) pull.add_parcels(parcel);
  }
  if (pull.parcels().empty()) return;
  *pull.mutable_generation() = generation_;
  pull.set_step(*link.asked_for_step);
  *outbox_.SendTo(Peer::Dialled(shard)).mutable_pull() = std::move(pull);
}

void Exchange::SendParcel(uint32_t parcel_index) {
  const Parcel& parcel = plan_->layout.parcels()[parcel_index];
  proto::Push push = *push_;
  push.set_parcel(parcel_index);
  const std::span<const Chunk> chunks = plan_->layout.ChunksOf(parcel);
  for (uint32_t i = 0; i < chunks.size(); ++i) {
    if (!push_present_[chunks[i].tensor]) push.add_absent_chunks(i);
  }
  const bool any = static_cast<uint32_t>(push.absent_chunks_size()) < parcel.chunks;
  Buffer payload = any ? push_values_.Part(parcel.offset, parcel.size) : Buffer();
  *outbox_.SendTo(Peer::Dialled(parcel.shard), std::move(payload)).mutable_push() = std::move(push);
}

void Exchange::Dial(uint32_t shard) {
  outbox_.network.emplace_back(Outbox::Dial{shard, shards_[shard].endpoint});
  shards_[shard].asked_for_step.reset();
}

}  // namespace pawl
