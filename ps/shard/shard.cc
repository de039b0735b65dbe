#include "ps/shard/shard.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/model/rows.h"
#include "common/os/shortage.h"
#include "common/protocol/endings.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/names.h"
#include "ps/shard/memory_bound.h"

namespace pawl {
namespace {

// Hosts differ in their disks, their memory, and where they mount the run folder.
proto::Setup ForThisHost(proto::Setup setup, const proto::Job& own, const std::string& run_id,
                         uint32_t replica) {
  proto::ClusterSettings& cluster = *setup.mutable_job()->mutable_cluster();
  if (own.cluster().has_table_memory()) cluster.set_table_memory(own.cluster().table_memory());
  if (own.cluster().has_scratch_dir()) cluster.set_scratch_dir(own.cluster().scratch_dir());
  // Runs may share a scratch_dir, and a copy of a run has its id.
  const Path scratch =
      cluster.has_scratch_dir()
          ? Path(cluster.scratch_dir()) / ("pawl-" + ToHex(Hash(run_id + own.run().dir())))
          : Path(own.run().dir()) / kScratchName;
  cluster.set_scratch_dir(replica == 0 ? scratch.string()
                                       : fmt::format("{}.{}", scratch.string(), replica));
  return setup;
}

}  // namespace

Shard::Shard(const proto::Job& job, Incarnation incarnation, proto::Hello hello, Storage storage,
             std::string sharing_group, size_t threads)
    : Machine(job.faults()),
      incarnation_(incarnation),
      index_(hello.shard()),
      replica_(hello.replica()),
      storage_(storage),
      checkpoints_(HomeOf(job) / kCheckpointsName),
      own_job_(job),
      sharing_group_(std::move(sharing_group)),
      team_(threads),
      link_(outbox(), timing(), std::move(hello)),
      saver_(outbox(), storage, checkpoints_, index_) {}

Shard::~Shard() { LeaveGeneration(/*hold=*/false); }

void Shard::RequestStop(int signal) {
  changed_ = changed_ || stop_signal_ == 0;
  stop_signal_ = signal;
}

void Shard::OnIncoming(Incoming incoming) {
  if (ending_) return;
  const proto::Envelope& header = incoming.message.header;
  if (incoming.peer.kind == Peer::Kind::kDialled) {
    if (incoming.kind == Incoming::Kind::kRejected) return Reject(incoming.detail);
    if (const proto::Order* order = link_.Accept(now(), incoming)) return OnOrder(*order);
    if (feed_link_ && incoming.peer.id != kCoordinatorLink)
      feed_link_->Receive(now(), std::move(incoming));
  } else if (incoming.kind == Incoming::Kind::kGone) {
    early_pulls_.erase(incoming.peer);
    early_lookups_.erase(incoming.peer);
    early_pushes_.erase(incoming.peer);
    segments_.Forget(incoming.peer);
    if (snapshot_) snapshot_->Forget(incoming.peer);
  } else if (header.has_push()) {
    OnPush(incoming.peer, header.push(), std::move(incoming.message.payload));
  } else if (header.has_pull()) {
    OnPull(incoming.peer, header.pull());
  } else if (header.has_lookup()) {
    OnLookup(incoming.peer, std::move(incoming.message));
  } else if (header.has_frozen_request()) {
    OnFrozen(incoming.peer, header.frozen_request(), incoming.message.payload);
  } else if (header.has_snapshot_request()) {
    OnSnapshot(incoming.peer, std::move(incoming.message));
  } else if (header.has_feed_request()) {
    OnFeedRequest(incoming.peer, header.feed_request());
  } else if (header.has_probe()) {
    outbox().SendTo(incoming.peer).mutable_probe()->set_shard_incarnation(incarnation_);
  } else {
    Reject("a message that is not for a shard");
  }
}

void Shard::OnTick() {
  if (ending_) return;
  if (feed_link_) feed_link_->Tick(now());
  if (const Status status = link_.Check(now()); !status.ok()) {
    ending_ = FailedEnding(status);
  } else if (link_.location().finished && link_.silence(now()) > timing().grace) {
    ending_ = FinishedEnding();
  } else if (stop_signal_ != 0 &&
             link_.silence(now()) > (parameters_ ? timing().heartbeat_timeout : timing().grace)) {
    // Only a shard that holds something to save waits long for the coordinator.
    ending_ = StoppedEnding(stop_signal_);
  }
}

void Shard::Advance() {
  if (feed_) feed_->Advance();
  while (feed_link_ && load_failure_.ok()) {
    std::optional<Message> piece = feed_link_->Next();
    if (!piece) break;
    if (TakePiece(*std::move(piece))) continue;
    load_failure_ = Status::Failed("what its twin has sent does not fit the model or the step");
    changed_ = true;
  }
  CheckTables();
  if (!ending_ && (saver_.TakeNews() || changed_ || link_.report_due(now()))) SendReport();
}

bool Shard::CheckTables() {
  if (parameters_ && load_failure_.ok()) {
    load_failure_ = parameters_->tables().status();
    changed_ = changed_ || !load_failure_.ok();
  }
  return load_failure_.ok();
}

void Shard::OnOrder(const proto::Order& order) {
  const proto::Ending& ending = order.ending();
  if (order.has_ending() &&
      (ending.kind() != proto::Ending::FINISHED || ending.shards_released())) {
    link_.SendReport(now()).mutable_goodbye();
    ending_ = ending;
    return;
  }
  if (!SameGeneration(order.generation(), generation_)) {
    LeaveGeneration(/*hold=*/true);
    if (order.has_setup()) {
      generation_ = order.generation();
      if (order.setup().source() == proto::Setup::HOLDING) {
        GoOnFromHolding(order.setup());
      } else {
        Load(ForThisHost(order.setup(), own_job_, order.run_id(), replica_));
      }
    }
  }
  if (order.roll_back() && holding_) DropState();
  if (order.has_shard() && State() == proto::ShardReport::SERVING) Obey(order.shard());
}

void Shard::DropState() {
  standpoint_.reset();
  holding_.reset();
  sums_.reset();
  snapshot_.reset();
  parameters_.reset();
}

void Shard::LeaveGeneration(bool hold) {
  if (loading_) loading_->cancelled = true;
  loading_.reset();
  saver_.Abandon();
  feed_.reset();
  if (hold && standpoint_ && load_failure_.ok()) {
    Hold();
  } else {
    DropState();
  }
  changed_ = true;
  generation_.Clear();
  load_failure_ = {};
  twin_ = 0;
  early_request_.reset();
  feed_link_.reset();
  copy_.reset();
  revoked_tasks_.clear();
  early_pulls_.clear();
  early_lookups_.clear();
  early_pushes_.clear();
  segments_.Clear();
}

void Shard::Load(const proto::Setup& setup) {
  DropState();
  Result<std::shared_ptr<const Plan>> plan = PlanFromSetup(setup, setup.model());
  if (!plan.ok() || index_ >= (*plan)->layout.shards()) {
    load_failure_ = plan.ok() ? Status::BadInput("the run has fewer shards") : plan.status();
    return;
  }
  plan_ = *std::move(plan);
  if (!std::exchange(told_memory_, true)) {
    outbox().Note(fmt::format("shard {} needs {}", ShardLabel(index_, replica_),
                              DescribeMemoryBound(*plan_, index_)));
  }
  loading_ = std::make_shared<TransferProgress>();
  TryLoading(setup, std::nullopt);
}

void Shard::TryLoading(const proto::Setup& setup, std::optional<Time> first_failure) {
  std::optional<Path> checkpoint;
  if (setup.has_checkpoint_name())
    checkpoint = checkpoints_ / Path(setup.checkpoint_name()).filename();
  outbox().OnDisk(
      kForegroundLane,
      [storage = storage_, setup, checkpoint, plan = plan_, index = index_, progress = loading_,
       threads = team_.size()] {
        return ReadStart(storage, setup, checkpoint, plan, index, *progress, threads);
      },
      [this, setup, first_failure, progress = loading_,
       outages = storage_.files.outages()](Result<ShardStart> loaded) {
        if (progress->cancelled) return;
        if (!loaded.ok() && storage_.files.outages() != outages) {
          const std::string& cause = loaded.status().message();
          if (!first_failure)
            outbox().Note(fmt::format("warning: shard {} waits for the store: {}", index_, cause));
          const Time since = first_failure.value_or(now());
          if (now() - since < timing().startup_timeout / 2) return TryLoading(setup, since);
          loaded = Status::Failed(cause);
        }
        loading_.reset();
        load_failure_ = WithRemedy(loaded.status());
        changed_ = true;
        if (!loaded.ok()) return;
        if (setup.source() == proto::Setup::DISK) return Install(*std::move(loaded));
        copy_.emplace(*plan_, index_, *std::move(loaded));
        BeginFollowing(setup);
      });
}

void Shard::Install(ShardStart start) {
  if (const std::vector<LostChunk>& lost = start.start.state.lost; !lost.empty()) {
    outbox().Note(fmt::format("warning: {}; shard {} asks a worker for its copy",
                              lost.front().damage.message(), index_));
  }
  parameters_.emplace(plan_, index_, std::move(start.start), std::move(start.tables), team_);
  if (!plan_->replicated()) return;
  sums_.emplace(*plan_, index_, team_);
  snapshot_.emplace(outbox(), plan_->layout, index_, parameters_->state());
}

bool Shard::Commit(const proto::Commit& commit) {
  if (!parameters_->Commit(commit)) return false;
  if (sums_) sums_->Add(commit, parameters_->TakeCommitted());
  return true;
}

void Shard::Obey(const proto::ShardOrder& order) {
  if (sums_) sums_->DropThrough(order.oldest_step());
  // The snapshot may be due on either side of the commit.
  saver_.Obey(order, plan_, *parameters_);
  bool began = order.has_commit() && Commit(order.commit());
  if (order.has_standpoint() && order.step() == parameters_->step()) {
    NoteStandpoint(order.standpoint());
    ChooseTwin(order.twin());
  }
  if (began) {
    for (const auto& [worker, pull] : std::exchange(early_pulls_, {})) OnPull(worker, pull);
    for (auto& [worker, lookup] : std::exchange(early_lookups_, {}))
      OnLookup(worker, std::move(lookup));
    saver_.Obey(order, plan_, *parameters_);
  }
  // Only now, since the save may need the one before.
  if (snapshot_) snapshot_->Expect(order.snapshot());
  if (order.step() != parameters_->step()) return;
  if (order.attempt() > parameters_->attempt()) {
    parameters_->BeginAttempt(order.attempt(), order.skip());
    began = true;
  }
  revoked_tasks_.assign(order.revoked_tasks().begin(), order.revoked_tasks().end());
  changed_ = changed_ || (began && parameters_->ready());
  if (!began) return;
  for (auto& [worker, pushes] : std::exchange(early_pushes_, {})) {
    for (Message& held : pushes) OnPush(worker, held.header.push(), std::move(held.payload));
  }
}

bool Shard::Serves(const proto::Generation& generation) const {
  return SameGeneration(generation, generation_) && State() == proto::ShardReport::SERVING;
}

void Shard::OnPull(Peer worker, const proto::Pull& pull) {
  if (!Serves(pull.generation())) return;
  if (pull.step() > parameters_->step()) {
    if (early_pulls_.size() < 2 * kMaxWorkers) early_pulls_[worker] = pull;
    return;
  }
  if (sums_ && !sums_->Has(pull.step())) return SendStale(worker).set_lost_sum(pull.step());
  if (!sums_ && IsPast(pull.step())) {
    SendStale(worker);
    return;
  }
  if (static_cast<size_t>(pull.parcels_size()) > plan_->layout.ParcelsOf(index_).size()) {
    return Reject("a pull of too many parcels");
  }
  if (ShareWeights(worker, pull)) return;
  for (const uint32_t index : pull.parcels()) {
    const Parcel* parcel = parameters_->Find(index);
    if (parcel == nullptr) return Reject("a pull of another shard's parcel");
    proto::Weights weights;
    weights.set_parcel(index);
    Buffer payload =
        sums_ ? sums_->Describe(pull.step(), *parcel, weights) : parameters_->Weights(*parcel);
    SendWeights(worker, pull.step(), std::move(weights), std::move(payload));
  }
}

void Shard::OnLookup(Peer worker, Message message) {
  const proto::Lookup& lookup = message.header.lookup();
  if (!Serves(lookup.generation())) return;
  const size_t count = message.payload.size() / kFloatsOf<int64_t>;
  const std::optional<size_t> values = plan_->ValuesWanted(lookup, count);
  if (!values) return Reject("a lookup that does not fit the model");
  if (!lookup.ahead() && IsPast(lookup.step())) {
    SendStale(worker);
    return;
  }
  // A worker waits only for its latest lookup.
  if (const auto held = early_lookups_.find(worker);
      !lookup.ahead() && held != early_lookups_.end()) {
    if (held->second.header.lookup().number() > lookup.number()) return;
    early_lookups_.erase(held);
  }
  if (!lookup.ahead() && lookup.step() > parameters_->step()) {
    if (early_lookups_.size() < 2 * kMaxWorkers) early_lookups_[worker] = std::move(message);
    return;
  }
  std::vector<int64_t> ids(count);
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = LoadNumber<int64_t>(&message.payload.values()[i * kFloatsOf<int64_t>]);
  }
  lookup.ahead() ? FetchAhead(lookup, ids) : SendRows(worker, lookup, ids, *values);
}

void Shard::SendRows(Peer worker, const proto::Lookup& lookup, std::span<const int64_t> ids,
                     size_t values) {
  const size_t size = plan_->RowFloats(values);
  std::optional<Buffer> shared;
  if (!sharing_group_.empty() && lookup.sharing_group() == sharing_group_) {
    Result<Buffer> room = segments_.Answers(worker).Begin(size);
    if (!room.ok()) NoteFallback(room.status());
    if (room.ok()) shared = *std::move(room);
  }
  Buffer answer = shared ? *shared : Buffer::Allocate(size);
  parameters_->tables().Answer(lookup, ids, answer.mutable_values());
  if (!CheckTables()) return;
  proto::Rows& rows = *outbox().SendTo(worker, shared ? Buffer() : answer).mutable_rows();
  *rows.mutable_generation() = generation_;
  rows.set_number(lookup.number());
  if (shared) *rows.mutable_shared() = segments_.Answers(worker).End();
}

void Shard::FetchAhead(const proto::Lookup& lookup, std::span<const int64_t> ids) {
  // Beyond this the disk is behind, and the lookups will have overtaken it.
  if (fetches_ > 4 * plan_->job.train().slices() * plan_->table_rules.size()) return;
  for (auto& fetch : parameters_->tables().FetchAhead(lookup, ids)) {
    ++fetches_;
    outbox().OnDisk(kForegroundLane, std::move(fetch), [this](const Completion& fill) {
      --fetches_;
      fill();
    });
  }
}

void Shard::OnFrozen(Peer worker, const proto::FrozenRequest& request, const Buffer& payload) {
  if (!SameGeneration(request.generation(), generation_) || !parameters_) return;
  FrozenParcels& frozen = parameters_->frozen();
  if (!frozen.Fits(request, payload)) return Reject("a frozen parcel that does not fit the model");
  std::optional<uint32_t> different;
  if (request.hashes().empty()) {
    if (load_failure_.ok()) load_failure_ = frozen.Take(request, payload);
    changed_ = changed_ || State() != proto::ShardReport::AWAITING_WEIGHTS;
  } else {
    if (!frozen.complete()) return;
    different = frozen.FirstDifferent(request);
  }
  proto::FrozenReply& reply =
      *outbox()
           .SendTo(worker, different ? frozen.parcels()[*different].weights : Buffer())
           .mutable_frozen_reply();
  *reply.mutable_generation() = generation_;
  reply.set_number(request.number());
  if (different) reply.set_position(*different);
}

void Shard::OnSnapshot(Peer worker, Message message) {
  if (!Serves(message.header.snapshot_request().generation())) return;
  if (!snapshot_ || !snapshot_->OnRequest(worker, std::move(message)))
    Reject("a piece of a snapshot that does not fit the model");
}

// In async mode a later step's will do, until the last.
bool Shard::IsPast(uint64_t step) const {
  return step < parameters_->step() &&
         (!plan_->async() || parameters_->step() >= plan_->batching.total_steps());
}

bool Shard::ShareWeights(Peer worker, const proto::Pull& pull) {
  if (sharing_group_.empty() || pull.sharing_group() != sharing_group_) return false;
  proto::Weights weights;
  if (sums_ && !sums_->IsNewest(pull.step())) return false;
  const Result<proto::Segment> segment = sums_ ? sums_->Publish(weights) : parameters_->Publish();
  if (!segment.ok()) {
    NoteFallback(segment.status());
    return false;
  }
  *weights.mutable_segment() = *segment;
  SendWeights(worker, pull.step(), std::move(weights));
  return true;
}

void Shard::SendWeights(Peer worker, uint64_t step, proto::Weights weights, Buffer payload) {
  *weights.mutable_generation() = generation_;
  weights.set_step(step);
  *outbox().SendTo(worker, std::move(payload)).mutable_weights() = std::move(weights);
}

void Shard::OnPush(Peer worker, const proto::Push& push, Buffer payload) {
  if (!SameGeneration(push.generation(), generation_) || !parameters_) return;
  // One that was held has its rows already.
  if (push.has_shared_rows() && payload.empty()) {
    if (sharing_group_.empty()) return Reject("a push through shared memory");
    Result<std::optional<Buffer>> rows = segments_.PushedRows(worker).Copy(push.shared_rows());
    if (!rows.ok()) NoteFallback(rows.status());
    if (!rows.ok() || !*rows) return SendAck(worker, push).set_declined(true);
    payload = **std::move(rows);
  }
  if (!parameters_->Fits(push, payload)) return Reject("a push that does not fit the model");
  if (push.initial_weights()) {
    parameters_->TakeInitialWeights(push, payload);
    changed_ = changed_ || !parameters_->awaiting_weights();
  } else {
    const uint64_t step = parameters_->step();
    if (parameters_->awaiting_weights()) return;
    if (push.step() > step) return HoldPush(worker, push, std::move(payload));
    if (push.step() < step || push.attempt() < parameters_->attempt() ||
        std::ranges::find(revoked_tasks_, push.task()) != revoked_tasks_.end()) {
      SendStale(worker).set_task(push.task());
      return;
    }
    // The task overtook the order that voids the attempt before it.
    if (push.attempt() > parameters_->attempt()) parameters_->BeginAttempt(push.attempt(), false);
    if (push.has_segment()) {
      if (sharing_group_.empty()) return Reject("a push through shared memory");
      Result<Buffer> values = segments_.Find(worker, push.segment(), plan_->layout.elements());
      if (!values.ok()) {
        NoteFallback(values.status());
        return SendAck(worker, push).set_declined(true);
      }
      payload = *std::move(values);
    }
    const bool was_ready = parameters_->ready();
    parameters_->TakeGradient(worker.id, push, std::move(payload));
    changed_ = changed_ || (!was_ready && parameters_->ready());
  }
  SendAck(worker, push);
}

void Shard::HoldPush(Peer worker, const proto::Push& push, Buffer payload) {
  if (push.step() - parameters_->step() > 1 || early_pushes_.size() >= 2 * kMaxWorkers) return;
  std::vector<Message>& held = early_pushes_[worker];
  if (!held.empty() && held.front().header.push().task() != push.task()) held.clear();
  if (held.size() > plan_->layout.ParcelsOf(index_).size() + 1) return;
  *held.emplace_back(Message{{}, std::move(payload)}).header.mutable_push() = push;
}

proto::PushAck& Shard::SendAck(Peer worker, const proto::Push& push) {
  proto::PushAck& ack = *outbox().SendTo(worker).mutable_push_ack();
  *ack.mutable_generation() = generation_;
  ack.set_task(push.task());
  *ack.mutable_parcels() = push.parcels();
  if (!push.table_rows().empty()) ack.set_rows(true);
  return ack;
}

// A segment that is not found was a dead worker's.
void Shard::NoteFallback(const Status& cause) {
  if (cause.code() == Status::Code::kNotFound || std::exchange(told_fallback_, true)) return;
  outbox().Note(fmt::format("warning: shard {} falls back to TCP: {}", index_, cause.message()));
}

proto::Stale& Shard::SendStale(Peer worker) {
  proto::Stale& stale = *outbox().SendTo(worker).mutable_stale();
  *stale.mutable_generation() = generation_;
  stale.set_step(parameters_->step());
  return stale;
}

void Shard::SendReport() {
  changed_ = false;
  proto::Report& outer = link_.SendReport(now());
  *outer.mutable_generation() = generation_;
  proto::ShardReport& report = *outer.mutable_shard();
  report.set_state(State());
  if (stop_signal_ != 0) report.set_stop_signal(stop_signal_);
  if (loading_) report.set_bytes_loaded(loading_->bytes);
  if (!load_failure_.ok()) *report.mutable_load_failure() = ToFailure(load_failure_);
  DescribeForFailover(report);
  if (report.state() != proto::ShardReport::SERVING) return;
  report.set_step(parameters_->step());
  if (is_twin()) return;
  saver_.Describe(report);
  parameters_->tables().Describe(report);
  if (parameters_->ready()) {
    parameters_->DescribeReady(*report.mutable_ready());
  } else if (outer.wants_order()) {
    parameters_->DescribeMissing(report);
  }
}

proto::ShardReport::State Shard::State() const {
  if (!load_failure_.ok()) return proto::ShardReport::LOAD_FAILED;
  if (holding_) return proto::ShardReport::HOLDING;
  if (!parameters_)
    return loading_ || copy_ ? proto::ShardReport::LOADING : proto::ShardReport::EMPTY;
  return parameters_->awaiting_weights() ? proto::ShardReport::AWAITING_WEIGHTS
                                         : proto::ShardReport::SERVING;
}

void Shard::Reject(std::string_view what) {
  rejections_.Add(outbox(), "shard " + ShardLabel(index_, replica_), what);
}

}  // namespace pawl
