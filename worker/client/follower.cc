#include "worker/client/follower.h"

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/limits.h"
#include "common/protocol/standpoint.h"

namespace pawl {

bool MayFollow(Follower::Stage from, Follower::Stage to) {
  using enum Follower::Stage;
  switch (to) {
    case kEmpty:
      return IsOneOf(from, kDownloading, kPulling, kIdle);
    case kDownloading:
      return from != kOnDuty;
    case kFetchingFrozen:
      return from == kDownloading;
    case kOnDuty:
      return IsOneOf(from, kFetchingFrozen, kPulling, kIdle);
    case kIdle:
      return IsOneOf(from, kEmpty, kOnDuty, kUploading);
    case kPulling:
    case kUploading:
      return from == kIdle;
  }
  return false;
}

Follower::~Follower() {
  // Until a restore is done, the program's replica is not the one that `moment_` speaks of.
  if (stage_ == Stage::kEmpty || report_.restored() != restore_.number()) return;
  kept_ = {exchange_.generation(), moment_, report_.stop(), std::move(standpoints_)};
}

void Follower::OnOrder(const proto::ReplicaOrder& order) {
  order_ = order;
  if (order.has_standpoint()) standpoints_[StepOf(order.standpoint())] = order.standpoint();
  standpoints_.erase(standpoints_.begin(), standpoints_.lower_bound(moment_.step));
}

bool Follower::Advance(Time now, bool wanted) {
  if (stage_ == Stage::kOnDuty) return false;
  const std::pair reported(report_.restored(), report_.uploaded());
  if (order_.restore().number() > restore_.number()) BeginRestore(now);
  if (stage_ == Stage::kUploading &&
      (order_.take().upload() != uploading_ || !PrefersUpload(wanted))) {
    exchange_.StopWaiting();
    stage_.Become(Stage::kIdle);
  }
  // A wait may be over at once: a sum is often here before the order that asks for it.
  while (true) {
    if (IsOneOf(stage_, Stage::kIdle, Stage::kPulling, Stage::kEmpty)) AdvanceUpload();
    if (stage_ == Stage::kIdle) BeginNext(now, wanted);
    if (!waiting() || exchange_.wait() == Exchange::Wait::kPending) break;
    EndWait(now);
  }
  return std::pair(report_.restored(), report_.uploaded()) != reported;
}

void Follower::AdvanceUpload() {
  const proto::ReplicaOrder::Take& take = order_.take();
  std::optional<SnapshotTransfer>& upload = exchange_.transfer();
  if (upload && upload->through()) report_.set_uploaded(uploading_);
  if (upload && (upload->through() || upload->gone() || take.upload() != uploading_))
    upload.reset();
  if (take.id() != taking_) snapshot_ = {};
  if (take.upload() > uploading_ && snapshot_.state_bytes > 0)
    exchange_.BeginTransfer(uploading_ = take.upload(), snapshot_);
}

bool Follower::PrefersUpload(bool wanted) const {
  return order_.take().urgent() || (!wanted && moment_ == Moment::Of(order_.moment()));
}

void Follower::BeginRestore(Time now) {
  restore_ = order_.restore();
  if (auto kept = std::exchange(kept_, std::nullopt); restore_.keep()) {
    if (kept) GoOnWith(*std::move(kept));
    return;
  }
  stage_.Become(Stage::kDownloading);
  snapshot_ = {};
  taking_ = 0;
  moment_ = Moment::Of(restore_.moment());
  exchange_.Rewind(moment_.step);
  exchange_.BeginTransfer(restore_.snapshot(), std::nullopt);
  exchange_.AwaitTransfer(now);
}

void Follower::GoOnWith(KeptReplica kept) {
  stage_.Become(Stage::kIdle);
  moment_ = kept.moment;
  // Those of later steps were another generation's.
  standpoints_.insert(kept.standpoints.extract(moment_.step));
  exchange_.Rewind(moment_.step);
  report_.set_restored(restore_.number());
  report_.set_stop(kept.stop);
  moment_.Describe(*report_.mutable_moment());
}

void Follower::BeginNext(Time now, bool wanted) {
  // The coordinator has given this replica up.
  if (!order_.has_restore()) return stage_.Become(Stage::kEmpty);
  const proto::ReplicaOrder::Take& take = order_.take();
  if (take.id() > taking_ && Moment::Of(take.moment()) == moment_) {
    taking_ = take.id();
    BeginDuty(Duty::Kind::kSnapshot);
  } else if (exchange_.transfer() && PrefersUpload(wanted)) {
    stage_.Become(Stage::kUploading);
    exchange_.AwaitTransfer(now);
  } else if (moment_ < Moment::Of(order_.moment())) {
    const proto::StepRecord* record = Record();
    if (record == nullptr) return stage_.Become(Stage::kEmpty);
    record_ = *record;
    if (record_.has_evaluation() && !moment_.evaluated) {
      BeginDuty(Duty::Kind::kEvaluated).record = record_;
    } else {
      stage_.Become(Stage::kPulling);
      exchange_.Pull(now, moment_.step + 1);
    }
  }
}

void Follower::EndWait(Time now) {
  const bool done = exchange_.wait() == Exchange::Wait::kDone;
  exchange_.StopWaiting();
  if (stage_ == Stage::kDownloading) {
    if (done) snapshot_ = exchange_.transfer()->TakeSnapshot();
    exchange_.transfer().reset();
  }
  if (stage_ == Stage::kUploading) {
    stage_.Become(Stage::kIdle);
  } else if (!done) {
    stage_.Become(Stage::kEmpty);
  } else if (stage_ == Stage::kDownloading) {
    stage_.Become(Stage::kFetchingFrozen);
    exchange_.PullFrozen(now);
  } else if (stage_ == Stage::kFetchingFrozen) {
    BeginDuty(Duty::Kind::kRestore).snapshot = std::exchange(snapshot_, {});
  } else {
    Duty& duty = BeginDuty(Duty::Kind::kUpdate);
    duty.record = record_;
    duty.sum = memory_.LendWeights();
    duty.present = exchange_.sum().present();
    duty.snapshot_soon = order_.take_soon() || order_.take().id() > taking_;
  }
}

Duty& Follower::BeginDuty(Duty::Kind kind) {
  stage_.Become(Stage::kOnDuty);
  const uint64_t seed =
      exchange_.plan().batching.UpdateSeed(moment_.step, kind == Duty::Kind::kEvaluated);
  return duty_.emplace(Duty{kind, moment_.step, seed});
}

Status Follower::EndDuty(Duty::Outcome outcome) {
  const Duty::Kind kind = std::exchange(duty_, std::nullopt)->kind;
  stage_.Become(Stage::kIdle);
  if (kind == Duty::Kind::kRestore) {
    report_.Clear();
    report_.set_restored(restore_.number());
  } else if (kind == Duty::Kind::kEvaluated) {
    moment_.evaluated = true;
  } else if (kind == Duty::Kind::kUpdate) {
    moment_ = {moment_.step + 1};
    memory_.ReclaimWeights();
  } else {
    const Layout& layout = exchange_.plan().layout;
    snapshot_ = std::move(outcome.snapshot);
    if (snapshot_.weights.size() != layout.elements() || snapshot_.state_bytes == 0 ||
        snapshot_.state_bytes > kMaxStateBytes) {
      return Status::BadInput(
          "the replica's snapshot does not fit the model, or has too large a state");
    }
    report_.set_taken(taking_);
    report_.clear_hashes();
    if (!order_.take().alone()) {
      for (const Extent& tensor : layout.tensors())
        report_.add_hashes(HashSum::Of(BytesOf(tensor.In({}, snapshot_.weights.values()))).low);
      report_.add_hashes(HashSum::Of(BytesOf(snapshot_.state.values())).low);
    }
  }
  moment_.Describe(*report_.mutable_moment());
  report_.set_stop(outcome.stop);
  return {};
}

bool Follower::HasOutrun(const proto::Task& task) const {
  const Moment target = Moment::Of(order_.moment());
  if (task.kind() == proto::Task::EVALUATE) return target != Moment{task.step()};
  return target.step != task.step() ||
         (task.kind() == proto::Task::TRAIN && settled() && report_.stop());
}

const proto::StepRecord* Follower::Record() const {
  const auto found = std::ranges::find(order_.records(), moment_.step, &proto::StepRecord::step);
  return found == order_.records().end() ? nullptr : &*found;
}

}  // namespace pawl
