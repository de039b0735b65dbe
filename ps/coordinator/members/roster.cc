#include "ps/coordinator/members/roster.h"

#include <glog/logging.h>

#include <algorithm>

namespace pawl {
namespace {

using proto::Event;

// An incarnation that is forgotten can only return as a newcomer, whose old tasks mean nothing.
constexpr size_t kDismissalsKept = 1024;
// For a new shard's address to answer, so that a wrong one shows within seconds.
constexpr Duration kFirstEchoLimit = std::chrono::seconds(5);

}  // namespace

Roster::Roster(Outbox& outbox, const Timing& timing, uint32_t shards, uint32_t replicas)
    : outbox_(outbox),
      timing_(timing),
      replicas_(replicas),
      shards_(size_t{shards} * replicas),
      serving_(shards) {}

Member& Roster::Add(Time now, Incarnation id, const proto::Hello& hello) {
  CHECK(!members_.contains(id) && Rival(hello) == nullptr);
  Member& member = members_[id] = {id, hello.name(), hello.pid(), hello.host()};
  member.heard = member.activity_since = now;
  if (!hello.has_shard()) {
    workers_by_name_[member.name] = &member;
    EmitJoined(member);
    return member;
  }
  member.shard = hello.shard();
  member.replica = hello.replica();
  member.endpoint = hello.endpoint();
  member.reported = member.load_advanced = member.echoed = member.well_since = now;
  shards_[SeatOf(member)] = &member;
  any_unannounced_ = true;
  Dial(now, member);
  outbox_.SendTo(Peer::Dialled(SeatOf(member))).mutable_probe();
  return member;
}

void Roster::AnnounceShards(const std::function<bool(const Member&)>& ready) {
  if (!std::exchange(any_unannounced_, false)) return;
  for (Member* shard : shards_) {
    if (shard == nullptr || shard->announced) continue;
    shard->announced = shard->reachable && ready(*shard);
    if (shard->announced) EmitJoined(*shard);
    any_unannounced_ = any_unannounced_ || !shard->announced;
  }
}

void Roster::SwapTwins(uint32_t index) {
  serving_[index] = replicas_ - 1 - serving_[index];
  // The workers' complaints were of the other one.
  for (auto& [id, member] : members_) {
    if (member.silent_shard == index) member.silent_shard.reset();
  }
}

void Roster::Dismiss(Incarnation id, Dismissal dismissal) {
  if (const auto node = members_.extract(id)) {
    const Member& member = node.mapped();
    seeming_dead_.erase(id);
    if (member.shard) {
      shards_[SeatOf(member)] = nullptr;
      outbox_.network.emplace_back(Outbox::Dial{SeatOf(member), {}});
    } else {
      workers_by_name_.erase(member.name);
    }
  }
  if (!dismissals_.emplace(id, std::move(dismissal)).second) return;
  dismissal_order_.push_back(id);
  if (dismissal_order_.size() > kDismissalsKept) {
    dismissals_.erase(dismissal_order_.front());
    dismissal_order_.pop_front();
  }
}

Member* Roster::Find(Incarnation id) {
  const auto found = members_.find(id);
  return found == members_.end() ? nullptr : &found->second;
}

Member* Roster::Rival(const proto::Hello& hello) {
  if (hello.has_shard()) return shards_[SeatOf(hello.shard(), hello.replica())];
  const auto found = workers_by_name_.find(hello.name());
  return found == workers_by_name_.end() ? nullptr : found->second;
}

const Roster::Dismissal* Roster::FindDismissal(Incarnation id) const {
  const auto found = dismissals_.find(id);
  return found == dismissals_.end() ? nullptr : &found->second;
}

bool Roster::OnContact(Time now, Member& member, const Incoming& incoming) {
  member.remote = incoming.remote;
  if (incoming.kind != Incoming::Kind::kGone) {
    member.connections.insert(incoming.peer.kind);
    return Heard(now, member);
  }
  member.connections.erase(incoming.peer.kind);
  // On a congested link, a member often replaces one connection while the other works.
  return (!member.remote || member.connections.empty()) && Disconnected(now, member);
}

bool Roster::Heard(Time now, Member& member) {
  if (member.remote && (member.disconnected || now - member.heard > timing_.grace))
    member.returned = now;
  member.heard = now;
  // Its last messages may follow the word, but not by this much.
  if (member.said_dead && now - *member.said_dead > timing_.grace) member.said_dead.reset();
  const bool was_quiet = std::exchange(member.quiet, false);
  if (!member.disconnected) return was_quiet;
  member.disconnected.reset();
  seeming_dead_.erase(member.id);
  return true;
}

bool Roster::Disconnected(Time now, Member& member) {
  if (member.disconnected) return false;
  member.disconnected = now;
  if (member.seems_dead()) seeming_dead_.insert(member.id);
  return true;
}

void Roster::OnHeartbeat(Time now, Member& member, const proto::Heartbeat& heartbeat) {
  if (heartbeat.activity() != member.heartbeat.activity()) member.activity_since = now;
  member.heartbeat = heartbeat;
}

void Roster::OnReport(Time now, Member& member, const proto::Report& report) {
  member.report_sequence = report.sequence();
  member.generation = report.generation();
  if (!member.shard) {
    std::optional<uint32_t> silent;
    if (report.worker().has_silent_shard() && report.worker().silent_shard() < shards()) {
      silent = report.worker().silent_shard();
    }
    if (silent != member.silent_shard) member.silent_since = now;
    member.silent_shard = silent;
    member.kept = report.worker().has_kept() ? std::optional(report.worker().kept()) : std::nullopt;
    return;
  }
  const proto::ShardReport& shard = report.shard();
  if (shard.state() != proto::ShardReport::STATE_UNKNOWN) member.reported = now;
  if (shard.state() != member.report.state() ||
      shard.bytes_loaded() != member.report.bytes_loaded()) {
    member.load_advanced = now;
  }
  if (shard.step() == member.report.step() + 1 && now - member.stepped > timing_.redial_after) {
    member.well_since = now;  // It may have held pulls until now.
  }
  if (shard.step() != member.report.step()) member.stepped = now;
  member.report = shard;
}

void Roster::OnEcho(Time now, Link link, const proto::Probe& probe) {
  Member* shard = link < shards_.size() ? shards_[link] : nullptr;
  if (shard == nullptr || shard->id != probe.shard_incarnation()) return;
  shard->echoed = now;
  shard->reachable = true;
}

void Roster::OnStirred(Time now, Link link) {
  if (link < shards_.size() && shards_[link] != nullptr) shards_[link]->stirred = now;
}

void Roster::OnDeaths(Time now, const proto::StatusRequest& request) {
  for (const proto::RunStatus::Process& dead : request.dead()) {
    proto::Hello claim;
    claim.set_name(dead.name());
    if (dead.has_shard() && dead.shard() < shards() && dead.replica() < replicas_) {
      claim.set_shard(dead.shard());
      claim.set_replica(dead.replica());
    }
    Member* member = Rival(claim);
    if (member != nullptr && member->pid == dead.pid() && member->host == dead.host())
      member->said_dead = now;
  }
}

std::vector<Verdict> Roster::Check(Time now) {
  const bool probing = now >= next_probe_;
  if (probing) next_probe_ = now + timing_.beat;
  for (Member* shard : shards_) {
    if (shard == nullptr) continue;
    if (now - shard->echoed > timing_.grace) shard->well_since = now;
    const Time alive = std::max({shard->echoed, shard->dialled, shard->stirred.value_or(Time())});
    if (now - alive > timing_.redial_after) Dial(now, *shard);
    if (probing) outbox_.SendTo(Peer::Dialled(SeatOf(*shard))).mutable_probe();
  }
  std::vector<Verdict> verdicts;
  for (const auto& [id, member] : members_) {
    std::optional<Verdict> verdict = JudgeLife(now, member);
    if (!verdict) verdict = member.shard ? JudgeShard(now, member) : JudgeComplaint(now, member);
    if (verdict) verdicts.push_back(*std::move(verdict));
  }
  return verdicts;
}

std::vector<Incarnation> Roster::TakeQuiet(Time now) {
  std::vector<Incarnation> quiet;
  for (auto& [id, member] : members_) {
    if (member.shard || !member.remote || member.quiet) continue;
    // Gaps are common on a congested link, where a task that is done twice costs the most.
    const bool lossy =
        member.returned && member.heard - *member.returned < timing_.heartbeat_timeout;
    member.quiet = now - member.heard > (lossy ? timing_.heartbeat_timeout : 2 * timing_.grace);
    if (member.quiet) quiet.push_back(id);
  }
  return quiet;
}

bool Roster::IsOverdue(Time now, const Member& member, Time due) const {
  if (now <= due || now - member.heard > timing_.grace) return false;
  const bool just_back = member.returned && now - *member.returned <= timing_.reconnect;
  return !just_back || now - due > timing_.heartbeat_timeout + 2 * timing_.reconnect;
}

Time Roster::AfterOutage(const Member& member, Time start) const {
  return std::clamp(member.returned.value_or(start), start,
                    start + timing_.heartbeat_timeout + timing_.reconnect);
}

bool Roster::IsAnyShardSilent(Time now) const {
  for (uint32_t index = 0; index < shards(); ++index) {
    if (shard(index) != nullptr && now - shard(index)->echoed > timing_.grace) return true;
  }
  return false;
}

std::optional<Verdict> Roster::JudgeLife(Time now, const Member& member) const {
  const Duration silence = now - member.heard;
  // The word alone is not enough. It can overtake a goodbye, or name a twin in another container.
  if (member.said_dead && (member.disconnected || silence > timing_.grace)) {
    return Verdict{member.id, Event::DISCONNECTED, "its supervisor saw it die"};
  }
  if (member.seems_dead() && now - *member.disconnected > timing_.grace) {
    return Verdict{member.id, Event::DISCONNECTED, "its connection closed"};
  }
  // An outage may last for all of the timeout, and only then can a new connection be made.
  const Duration limit =
      timing_.heartbeat_timeout + (member.remote ? timing_.reconnect : Duration());
  if (silence <= limit) return std::nullopt;
  // Unless it closed late in the silence, as when the member dialled again.
  if (member.remote && member.disconnected &&
      *member.disconnected - member.heard < timing_.redial_after) {
    return Verdict{member.id, Event::DISCONNECTED,
                   "its connection closed, and it has been away for " + FormatDuration(silence)};
  }
  return Verdict{member.id, Event::HEARTBEAT, "no heartbeat for " + FormatDuration(silence)};
}

std::optional<Verdict> Roster::JudgeComplaint(Time now, const Member& worker) const {
  const Member* shard = worker.silent_shard ? this->shard(*worker.silent_shard) : nullptr;
  // A shard that has yet to reach the worker's step is right to hold its pull.
  if (shard == nullptr || shard->report.step() < worker.task_step) return std::nullopt;
  const Time due = std::max(worker.silent_since, shard->well_since) + timing_.heartbeat_timeout +
                   (worker.remote || shard->remote ? timing_.reconnect : Duration());
  if (!IsOverdue(now, worker, due)) return std::nullopt;
  return Verdict{worker.id, Event::UNREACHABLE,
                 fmt::format("it cannot reach shard {} at {}, which answers the coordinator",
                             *shard->shard, shard->endpoint.address())};
}

std::optional<Verdict> Roster::JudgeShard(Time now, const Member& shard) const {
  const auto verdict = [&](Event::Reason reason, std::string_view what, Time since) {
    return Verdict{shard.id, reason, fmt::format("{} for {}", what, FormatDuration(now - since))};
  };
  // An address on another host that has begun a handshake is slow, and not wrong.
  const Duration echo_limit = shard.reachable || (shard.remote && shard.stirred)
                                  ? timing_.shard_timeout
                                  : std::min(kFirstEchoLimit, 2 * timing_.heartbeat_timeout);
  if (IsOverdue(now, shard, shard.echoed + echo_limit)) {
    return verdict(shard.reachable ? Event::STALLED : Event::UNREACHABLE,
                   fmt::format("its address {} has not answered", shard.endpoint.address()),
                   shard.echoed);
  }
  if (IsOverdue(now, shard, shard.reported + timing_.shard_timeout)) {
    return verdict(Event::STALLED, "it has not reported a known state", shard.reported);
  }
  // A twin's copy has a deadline of its own, which knows what it waits for.
  if (shard.report.state() == proto::ShardReport::LOADING && &shard != twin(*shard.shard) &&
      IsOverdue(now, shard, shard.load_advanced + timing_.startup_timeout)) {
    return verdict(Event::STALLED, "its load has read nothing", shard.load_advanced);
  }
  return std::nullopt;
}

void Roster::EmitJoined(const Member& member) {
  Event& event = outbox_.Emit(member.shard ? Event::SHARD_JOINED : Event::WORKER_JOINED);
  event.set_pid(member.pid);
  event.set_host(member.host);
  if (member.shard) {
    event.set_shard(*member.shard);
    event.set_replica(member.replica);
    event.set_address(member.endpoint.address());
  } else {
    event.set_worker(member.name);
  }
}

void Roster::Dial(Time now, Member& shard) {
  outbox_.network.emplace_back(Outbox::Dial{SeatOf(shard), shard.endpoint});
  shard.dialled = now;
}

std::string ActivityName(const proto::Heartbeat& heartbeat) {
  switch (heartbeat.activity()) {
    case proto::IDLE:
      return "idle";
    case proto::PULLING:
      return "pulling";
    case proto::COMPUTING:
      return "computing";
    case proto::PUSHING:
      return "pushing";
    case proto::PAUSED:
      return fmt::format("paused ({})", heartbeat.pause_reason());
    case proto::BETWEEN_TASKS:
      return "in its own code between tasks";
    case proto::ACTIVITY_UNKNOWN:
      break;
  }
  return "in an unknown state";
}

proto::RunStatus::Process DescribeMember(const Member& member) {
  proto::RunStatus::Process process;
  process.set_name(member.name);
  process.set_pid(member.pid);
  process.set_host(member.host);
  if (member.shard) process.set_shard(*member.shard);
  if (member.replica > 0) process.set_replica(member.replica);
  return process;
}

}  // namespace pawl
