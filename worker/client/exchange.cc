#include "worker/client/exchange.h"

#include <algorithm>

#include "common/model/narrowing.h"
#include "common/model/rows.h"

namespace pawl {
namespace {

// Parcels asked of a shard and not yet here. A worker that freezes pins no more than this on it.
constexpr size_t kPullWindow = 8;
// Bounds the work that one message gives a shard.
constexpr size_t kSharedParcelsInOnePush = 256;
// Each mapped run of parcels takes two of the 65,530 mappings that Linux allows a process.
constexpr size_t kMostMappedParcels = 16384;
// After this many connections that carried bytes and no answer, bytes no longer count as progress.
constexpr int kMostFruitless = 3;

}  // namespace

Exchange::Exchange(Outbox& outbox, const Timing& timing, proto::Generation generation,
                   std::shared_ptr<const Plan> plan, std::vector<proto::Endpoint> shards,
                   WorkerMemory& memory)
    : outbox_(outbox),
      timing_(timing),
      generation_(std::move(generation)),
      plan_(std::move(plan)),
      memory_(memory),
      frozen_(generation_, plan_->frozen_layout, memory.frozen()),
      held_steps_(plan_->layout.parcels().size()),
      awaited_(held_steps_.size()) {
  memory_.BeginGeneration();
  if (plan_->replicated()) sum_.emplace(*plan_, memory_);
  const bool may_share = !memory_.group().empty() &&
                         plan_->job.cluster().transport() != proto::ClusterSettings::TRANSPORT_TCP;
  for (const Parcel& parcel : plan_->layout.parcels())
    constant_.push_back(plan_->IsConstant(parcel));
  for (proto::Endpoint& endpoint : shards) {
    const auto shard = static_cast<uint32_t>(shards_.size());
    shards_.push_back({.endpoint = std::move(endpoint),
                       .rows = RowLink(*plan_, may_share ? memory_.group() : ""),
                       .patience = timing.redial_after,
                       .wants_window = may_share});
    if (!plan_->layout.ParcelsOf(shard).empty() || !plan_->frozen_layout.ParcelsOf(shard).empty() ||
        plan_->has_tables() || sum_) {
      Dial(shard);
    }
  }
}

bool Exchange::SharesWithAll() const {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    const ShardLink& link = shards_[shard];
    if (plan_->layout.ParcelsOf(shard).empty() ? plan_->has_tables() && !link.rows.shares()
                                               : !link.reads_segments)
      return false;
  }
  return true;
}

void Exchange::Prefetch(uint64_t step) {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    if (shards_[shard].asked_for_step < step) SendPull(shard, step);
  }
}

void Exchange::Pull(Time now, uint64_t step) {
  BeginWait(now, Errand::kPull, step);
  early_acks_.clear();
  AwaitParcels();
  Prefetch(step);
  BeginFrozen(FrozenTransfer::Direction::kPull);
  for (uint32_t parcel = 0; parcel < held_steps_.size(); ++parcel) {
    if (Holds(parcel, step)) Settle(now, parcel);
  }
}

void Exchange::AskForRows(uint64_t step, bool training, std::vector<Message> lookups) {
  ++lookups_;
  for (uint32_t shard = 0; shard < lookups.size(); ++shard) {
    proto::Lookup& lookup = *lookups[shard].header.mutable_lookup();
    *lookup.mutable_generation() = generation_;
    lookup.set_number(lookups_);
    lookup.set_step(step);
    lookup.set_training(training);
    shards_[shard].rows.BeginLookup(std::move(lookups[shard]));
    SendLookup(shard);
  }
}

void Exchange::AwaitRows(Time now, uint64_t step) {
  BeginWait(now, Errand::kLookup, step);
  for (ShardLink& link : shards_) awaited_count_ += link.awaited = link.rows.lookup() ? 1 : 0;
}

std::vector<Buffer> Exchange::TakeRows() {
  std::vector<Buffer> rows;
  rows.reserve(shards_.size());
  for (ShardLink& link : shards_) rows.push_back(link.rows.TakeRows());
  return rows;
}

Buffer Exchange::AllocateRows(uint32_t shard, size_t size) {
  Buffer rows = shards_[shard].rows.Allocate(size);
  NoteFallback(shards_[shard].rows.fallback());
  return rows;
}

void Exchange::LookAhead(size_t table, std::span<const int64_t> ids) {
  const size_t most = MostIdsInLookup(plan().model.tables(static_cast<int>(table)).dim());
  std::vector<std::vector<int64_t>> by_shard(shards_.size());
  for (const int64_t id : ids.first(std::min(ids.size(), most)))
    by_shard[ShardOfRow(id, plan().layout.shards())].push_back(id);
  for (uint32_t shard = 0; shard < by_shard.size(); ++shard) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(by_shard[shard]));
    if (bytes.empty()) continue;
    Buffer payload = Buffer::Allocate(bytes.size() / sizeof(float));
    std::ranges::copy(bytes, std::as_writable_bytes(payload.mutable_values()).begin());
    proto::Lookup& lookup =
        *outbox_.SendTo(Peer::Dialled(shard), std::move(payload)).mutable_lookup();
    *lookup.mutable_generation() = generation_;
    proto::Lookup::Part& part = *lookup.add_parts();
    part.add_tables(static_cast<uint32_t>(table));
    part.set_ids(static_cast<uint32_t>(by_shard[shard].size()));
    lookup.set_ahead(true);
  }
}

WorkerMemory::Slot& Exchange::TakeSlot(const proto::Task& task) {
  const bool share = shares_gradients_ && std::ranges::any_of(shards_, &ShardLink::reads_segments);
  WorkerMemory::Slot& slot = memory_.Take(task.step(), task.attempt(), share);
  if (const Status shared = share ? memory_.Share(slot) : Status(); !shared.ok()) {
    shares_gradients_ = false;
    NoteFallback(shared);
  }
  return slot;
}

void Exchange::Send(const Outgoing& outgoing, std::span<const uint32_t> parcels) {
  std::vector<uint32_t> shared;
  const auto shard_of = [&](uint32_t parcel) { return plan_->layout.parcels()[parcel].shard; };
  for (const uint32_t& parcel : parcels) {
    if (outgoing.header.has_segment() && shards_[shard_of(parcel)].reads_segments) {
      shared.push_back(parcel);
    } else {
      SendToShard(outgoing, {&parcel, 1});
    }
  }
  std::ranges::sort(shared, {},
                    [&](uint32_t parcel) { return std::pair(shard_of(parcel), parcel); });
  for (size_t begin = 0, end = 0; begin < shared.size(); begin = end) {
    while (end < std::min(shared.size(), begin + kSharedParcelsInOnePush) &&
           shard_of(shared[end]) == shard_of(shared[begin])) {
      ++end;
    }
    SendToShard(outgoing, std::span(shared).subspan(begin, end - begin));
  }
}

void Exchange::Push(Time now, Outgoing outgoing, std::span<const uint32_t> parcels) {
  BeginWait(now, Errand::kPush, outgoing.header.step());
  AwaitParcels();
  push_ = std::move(outgoing);
  for (uint32_t shard = 0; shard < push_->rows.size(); ++shard) {
    proto::Push& push = *push_->rows[shard].header.mutable_push();
    push.MergeFrom(push_->header);
    push.clear_segment();
    *push.mutable_generation() = generation_;
    shards_[shard].rows.Seal(push_->rows[shard]);
    Request(shard, std::move(push_->rows[shard]));
  }
  Send(*push_, parcels);
  for (const auto& [shard, ack] : std::exchange(early_acks_, {})) OnAck(now, shard, ack);
  if (push_->header.initial_weights()) BeginFrozen(FrozenTransfer::Direction::kPush);
}

void Exchange::StopWaiting() {
  if (errand_ != Errand::kLookup) errand_.Become(Errand::kNone);
  ForgetAwaited();
}

void Exchange::Rewind(uint64_t step) {
  std::ranges::fill(held_steps_, step);
  for (ShardLink& link : shards_) link.asked_for_step.reset();
}

void Exchange::PullFrozen(Time now) {
  BeginWait(now, Errand::kFrozen, 0);
  BeginFrozen(FrozenTransfer::Direction::kPull);
}

void Exchange::BeginTransfer(uint64_t id, std::optional<Snapshot> upload) {
  transfer_.emplace(plan_->layout, ++transfers_, id, std::move(upload));
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) RequestPieces(shard);
}

void Exchange::AwaitTransfer(Time now) {
  BeginWait(now, Errand::kTransfer, 0);
  for (uint32_t shard = 0; shard < shards_.size(); ++shard)
    awaited_count_ += shards_[shard].awaited = transfer_->IsThrough(shard) ? 0 : 1;
}

void Exchange::RequestPieces(uint32_t shard) {
  while (std::optional<Message> request = transfer_->NextRequest(shard)) {
    *request->header.mutable_snapshot_request()->mutable_generation() = generation_;
    outbox_.network.emplace_back(Outbox::Send{Peer::Dialled(shard), *std::move(request)});
  }
}

void Exchange::OnPiece(Time now, uint32_t shard, const Message& message) {
  if (!transfer_ || !SameGeneration(message.header.snapshot_reply().generation(), generation_) ||
      !transfer_->Take(shard, message)) {
    return;
  }
  const bool awaited = errand_ == Errand::kTransfer && transfer_->IsThrough(shard);
  awaited ? NoteAnswer(now, shards_[shard]) : NoteProgress(now, shards_[shard]);
  RequestPieces(shard);
}

void Exchange::ForgetAwaited() {
  awaited_.assign(awaited_.size(), false);
  awaited_count_ = 0;
  for (ShardLink& link : shards_) {
    link.awaited = 0;
    link.request.reset();
  }
  push_.reset();
}

Exchange::Wait Exchange::wait() const {
  if (!failure_.ok()) return Wait::kPending;
  if (IsStale()) return Wait::kStale;
  return awaited_count_ == 0 ? Wait::kDone : Wait::kPending;
}

bool Exchange::IsStale() const {
  if (errand_ == Errand::kFrozen) return false;
  if (errand_ == Errand::kTransfer) return transfer_->gone();
  if (sum_ && errand_ == Errand::kPull) return wait_step_ <= lost_sum_;
  return errand_ == Errand::kRefusedPush || newest_step_ > wait_step_;
}

void Exchange::Receive(Time now, const Incoming& incoming) {
  const proto::Envelope& header = incoming.message.header;
  if (incoming.peer.id >= shards_.size()) return;
  const auto shard = static_cast<uint32_t>(incoming.peer.id);
  if (incoming.kind != Incoming::Kind::kMessage) return OnLinkNews(now, shard, incoming.kind);
  if (header.has_weights() && SameGeneration(header.weights().generation(), generation_)) {
    if (sum_) return OnSum(now, shard, incoming.message);
    // In sync mode, later weights mean that the task is of no use anyway.
    if (errand_ == Errand::kLookup && plan_->async()) return shards_[shard].asked_for_step.reset();
    if (header.weights().has_segment()) return OnSegment(now, shard, header.weights());
    OnWeights(now, header.weights(), incoming.message.payload);
  } else if (header.has_rows()) {
    OnRows(now, shard, incoming.message);
  } else if (header.has_frozen_reply()) {
    OnFrozen(now, shard, incoming.message);
  } else if (header.has_snapshot_reply()) {
    OnPiece(now, shard, incoming.message);
  } else if (header.has_probe()) {
    // The new connection works, so the old one may only have been slow.
    ShardLink& link = shards_[shard];
    if (link.silent && link.patience < timing_.shard_timeout) {
      link.patience = std::min(2 * link.patience, timing_.shard_timeout);
      link.silent = false;
    }
  } else if (header.has_push_ack()) {
    OnAck(now, shard, header.push_ack());
  } else if (header.has_stale() && SameGeneration(header.stale().generation(), generation_)) {
    newest_step_ = std::max(newest_step_, header.stale().step());
    lost_sum_ = std::max(lost_sum_, header.stale().lost_sum());
    if (push_ && header.stale().task() == push_->header.task())
      errand_.Become(Errand::kRefusedPush);
  }
}

void Exchange::OnWeights(Time now, const proto::Weights& weights, const Buffer& payload) {
  if (weights.parcel() >= held_steps_.size() || held_steps_[weights.parcel()] >= weights.step())
    return;
  const Parcel& parcel = plan_->layout.parcels()[weights.parcel()];
  ShardLink& link = shards_[parcel.shard];
  const Narrowing narrowing = Narrowing::OfPull(*plan_, weights.step());
  if (link.window || !narrowing.UnpackInto(parcel, payload.values(), memory_.weights())) return;
  link.wants_window = false;
  Hold(now, weights.parcel(), weights.step());
  if (link.asked_for_step == weights.step()) AskForMore(parcel.shard, 1);
}

void Exchange::OnSegment(Time now, uint32_t shard, const proto::Weights& weights) {
  ShardLink& link = shards_[shard];
  if (!link.wants_window || weights.step() < link.window_step) return;
  const Layout& layout = plan_->layout;
  if (!link.window) {
    // In async mode, mapped weights would change under a task.
    const bool map =
        !plan_->async() && (layout.shards() == 1 || held_steps_.size() <= kMostMappedParcels);
    Result<WorkerMemory::Window> window =
        memory_.OpenWindow(weights.segment(), layout.ExtentsOf(shard), map);
    if (!window.ok()) {
      NoteFallback(window.status());
      link.wants_window = false;
      if (link.asked_for_step) SendPull(shard, *link.asked_for_step);
      return;
    }
    link.window = *std::move(window);
    link.reads_segments = true;
  }
  link.window_step = weights.step();
  memory_.Refresh(*link.window);
  for (const uint32_t parcel : layout.ParcelsOf(shard)) Hold(now, parcel, weights.step());
}

// A sum that was not asked for would overwrite one that has yet to be applied.
void Exchange::OnSum(Time now, uint32_t shard, const Message& message) {
  const proto::Weights& header = message.header.weights();
  const uint64_t step = header.step();
  ShardLink& link = shards_[shard];
  if (link.asked_for_step != step) return;
  if (!header.has_segment()) {
    if (header.parcel() >= held_steps_.size() || held_steps_[header.parcel()] >= step) return;
    const Parcel& parcel = plan_->layout.parcels()[header.parcel()];
    if (parcel.shard != shard || !sum_->Take(parcel, header, message.payload)) return;
    Hold(now, header.parcel(), step);
    return AskForMore(shard, 1);
  }
  if (!link.wants_window) return;
  std::vector<uint32_t> parcels = plan_->layout.ParcelsOf(shard);
  std::erase_if(parcels, [&](uint32_t parcel) { return held_steps_[parcel] >= step; });
  const Result<bool> whole = sum_->Copy(shard, parcels, header);
  if (!whole.ok()) NoteFallback(whole.status());
  link.wants_window = whole.ok();
  // The shard has moved on, and now sends this sum over TCP.
  if (!whole.ok() || !*whole) return SendPull(shard, step);
  link.reads_segments = true;
  for (const uint32_t parcel : parcels) Hold(now, parcel, step);
}

bool Exchange::Holds(uint32_t parcel, uint64_t step) const {
  const std::optional<uint64_t> held = held_steps_[parcel];
  return held == step || (plan_->async() && held > step) ||
         (held && constant_[parcel] && plan_->NarrowsWeights(*held) == plan_->NarrowsWeights(step));
}

void Exchange::Hold(Time now, uint32_t parcel, uint64_t step) {
  if (held_steps_[parcel] < step) {
    held_steps_[parcel] = step;
    memory_.NoteNewWeights();
  }
  if (!plan_->async()) newest_step_ = std::max(newest_step_, step);
  if (!push_ && Holds(parcel, wait_step_)) Settle(now, parcel);
}

void Exchange::SendLookup(uint32_t shard) {
  if (const std::optional<Message>& lookup = shards_[shard].rows.lookup())
    outbox_.network.emplace_back(Outbox::Send{Peer::Dialled(shard), *lookup});
}

void Exchange::OnRows(Time now, uint32_t shard, const Message& message) {
  if (!SameGeneration(message.header.rows().generation(), generation_)) return;
  ShardLink& link = shards_[shard];
  const RowLink::Reply reply = link.rows.Take(message);
  NoteFallback(link.rows.fallback());
  if (reply == RowLink::Reply::kAskAgain) SendLookup(shard);
  if (reply == RowLink::Reply::kTaken && errand_ == Errand::kLookup && link.awaited > 0)
    NoteAnswer(now, link);
}

void Exchange::BeginFrozen(FrozenTransfer::Direction direction) {
  frozen_.Begin(direction);
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) RequestFrozen(shard);
}

void Exchange::RequestFrozen(uint32_t shard) {
  if (!failure_.ok()) return;
  Result<std::optional<Message>> request = frozen_.NextRequest(shard);
  failure_ = request.status();
  if (request.ok() && *request) Request(shard, **std::move(request));
}

void Exchange::OnFrozen(Time now, uint32_t shard, const Message& message) {
  const std::optional<Message>& request = shards_[shard].request;
  if (!request || !request->header.has_frozen_request() || !failure_.ok()) return;
  const Result<bool> taken = frozen_.Take(shard, request->header.frozen_request(), message);
  failure_ = taken.status();
  if (!taken.ok() || !*taken) return;
  SettleRequest(now, shard);
  RequestFrozen(shard);
}

void Exchange::OnAck(Time now, uint32_t shard, const proto::PushAck& ack) {
  if (errand_ == Errand::kLookup && early_acks_.size() < awaited_.size())
    early_acks_.emplace_back(shard, ack);
  if (!push_ || !SameGeneration(ack.generation(), generation_) ||
      ack.task() != push_->header.task()) {
    return;
  }
  if (ack.declined() && ack.rows()) {
    ShardLink& link = shards_[shard];
    if (link.request && link.rows.Unshare(*link.request)) SendRequest(shard);
    return;
  }
  if (ack.declined()) {
    if (std::exchange(shards_[shard].reads_segments, false)) SendAwaited(shard);
    return;
  }
  if (ack.rows() && !push_->rows.empty()) SettleRequest(now, shard);
  for (const uint32_t parcel : ack.parcels()) {
    if (parcel < awaited_.size()) Settle(now, parcel);
  }
}

void Exchange::Tick(Time now) {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    ShardLink& link = shards_[shard];
    if (link.awaited == 0 || now - link.heard <= link.patience) continue;
    // On a congested link, TCP starves some connections for as long as others take.
    if (now - link.heard <= std::min(crawl_, timing_.shard_timeout)) continue;
    link.silent = true;
    if (now - link.stirred <= link.patience) continue;
    Redial(now, shard);
    link.heard = now;
  }
}

void Exchange::OnLinkNews(Time now, uint32_t shard, Incoming::Kind news) {
  ShardLink& link = shards_[shard];
  if (news == Incoming::Kind::kReset) return Redial(now, shard);
  link.stirred = now;
  if (news != Incoming::Kind::kMoving || link.fruitless >= kMostFruitless) return;
  crawl_ = now - wait_began_;
  link.moved = true;
  link.heard = now;
  link.silent = false;
}

void Exchange::Redial(Time now, uint32_t shard) {
  ShardLink& link = shards_[shard];
  Dial(shard);
  link.stirred = now;
  if (std::exchange(link.moved, false)) ++link.fruitless;
  if (transfer_) {
    transfer_->Rewind(shard);
    RequestPieces(shard);
  }
  SendLookup(shard);
  if (link.awaited == 0) return;
  outbox_.SendTo(Peer::Dialled(shard)).mutable_probe();
  if (link.request) SendRequest(shard);
  if (push_) {
    SendAwaited(shard);
  } else if (errand_ == Errand::kPull) {
    SendPull(shard, wait_step_);
  }
}

std::optional<uint32_t> Exchange::silent_shard() const {
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    if (shards_[shard].awaited > 0 && shards_[shard].silent) return shard;
  }
  return std::nullopt;
}

void Exchange::BeginWait(Time now, Errand errand, uint64_t step) {
  errand_.Become(errand);
  ForgetAwaited();
  wait_step_ = step;
  wait_began_ = now;
  crawl_ = {};
  for (ShardLink& link : shards_) {
    link.heard = now;
    link.silent = link.moved = false;
    link.fruitless = 0;
  }
}

void Exchange::AwaitParcels() {
  awaited_.assign(awaited_.size(), true);
  awaited_count_ = awaited_.size();
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    shards_[shard].awaited = plan_->layout.ParcelsOf(shard).size();
  }
}

void Exchange::Settle(Time now, uint32_t parcel) {
  if (!awaited_[parcel]) return;
  awaited_[parcel] = false;
  NoteAnswer(now, shards_[plan_->layout.parcels()[parcel].shard]);
}

void Exchange::Request(uint32_t shard, Message message) {
  shards_[shard].request = std::move(message);
  ++shards_[shard].awaited;
  ++awaited_count_;
  SendRequest(shard);
}

void Exchange::SendRequest(uint32_t shard) {
  outbox_.network.emplace_back(Outbox::Send{Peer::Dialled(shard), *shards_[shard].request});
}

void Exchange::SettleRequest(Time now, uint32_t shard) {
  if (std::exchange(shards_[shard].request, std::nullopt)) NoteAnswer(now, shards_[shard]);
}

void Exchange::NoteAnswer(Time now, ShardLink& link) {
  CHECK(awaited_count_ >= link.awaited && link.awaited > 0);
  --awaited_count_;
  --link.awaited;
  NoteProgress(now, link);
}

void Exchange::NoteProgress(Time now, ShardLink& link) {
  if (link.heard < now && now - link.heard < link.patience / 8) {
    link.patience = std::max(link.patience / 2, timing_.redial_after);
  }
  link.heard = now;
  link.silent = link.moved = false;
  link.fruitless = 0;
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
    if (held_steps_[parcel] < link.asked_for_step && !Holds(parcel, *link.asked_for_step))
      pull.add_parcels(parcel);
  }
  if (pull.parcels().empty()) return;
  *pull.mutable_generation() = generation_;
  pull.set_step(*link.asked_for_step);
  if (link.wants_window) pull.set_sharing_group(memory_.group());
  *outbox_.SendTo(Peer::Dialled(shard)).mutable_pull() = std::move(pull);
}

void Exchange::SendAwaited(uint32_t shard) {
  std::vector<uint32_t> parcels = plan_->layout.ParcelsOf(shard);
  std::erase_if(parcels, [&](uint32_t parcel) { return !awaited_[parcel]; });
  Send(*push_, parcels);
}

void Exchange::SendToShard(const Outgoing& outgoing, std::span<const uint32_t> parcels) {
  const Layout& layout = plan_->layout;
  proto::Push push = outgoing.header;
  *push.mutable_generation() = generation_;
  for (const uint32_t index : parcels) {
    push.add_parcels(index);
    const Parcel& parcel = layout.parcels()[index];
    for (uint32_t chunk = parcel.first_chunk; chunk < parcel.first_chunk + parcel.chunks; ++chunk) {
      if (!outgoing.present[layout.chunks()[chunk].tensor]) push.add_absent_chunks(chunk);
    }
  }
  const Parcel& parcel = layout.parcels()[parcels.front()];
  if (!shards_[parcel.shard].reads_segments) push.clear_segment();
  Buffer payload;
  if (!push.has_segment() && static_cast<uint32_t>(push.absent_chunks_size()) < parcel.chunks) {
    payload = outgoing.values.Part(parcel.offset, parcel.size);
    const Narrowing narrowing = Narrowing::OfGradient(*plan_, push.step(), push.index());
    if (push.packed()) {
      payload = narrowing.Gather(parcel, outgoing.values.values(), packed_);
    } else if (narrowing.narrows() && !push.initial_weights()) {
      payload = narrowing.Pack(parcel, {payload.values(), push.share()}, packed_);
    }
  }
  *outbox_.SendTo(Peer::Dialled(parcel.shard), std::move(payload)).mutable_push() = std::move(push);
}

// A segment that is not found was a dead shard's.
void Exchange::NoteFallback(const Status& cause) {
  if (cause.ok() || cause.code() == Status::Code::kNotFound || std::exchange(told_fallback_, true))
    return;
  outbox_.Note("warning: this worker falls back to TCP: " + cause.message());
}

void Exchange::Dial(uint32_t shard) {
  outbox_.network.emplace_back(Outbox::Dial{shard, shards_[shard].endpoint});
  shards_[shard].asked_for_step.reset();
}

}  // namespace pawl
