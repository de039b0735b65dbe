#ifndef PAWL_PS_COORDINATOR_MEMBERS_ROSTER_H_
#define PAWL_PS_COORDINATOR_MEMBERS_ROSTER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/protocol/machine.h"

namespace pawl {

// A worker or a shard, as the coordinator knows it.
struct Member {
  // A closed connection proves a death only where no network could have closed it.
  bool seems_dead() const { return disconnected && !remote; }

  Incarnation id = 0;
  std::string name;
  int64_t pid = 0;
  std::string host;
  std::optional<uint32_t> shard;
  uint32_t replica = 0;

  uint64_t report_sequence = 0;
  proto::Generation generation;
  uint64_t order_sequence = 0;  // Of the newest order that it has seen from this coordinator.
  bool remote = true;  // Until a message shows that it shares the coordinator's network stack.
  Time heard;          // Anything at all.
  std::set<Peer::Kind> connections = {Peer::Kind::kCaller};  // Those that are open.
  std::optional<Time> disconnected;
  bool quiet = false;             // TakeQuiet has named it, and it has not been heard since.
  std::optional<Time> returned;   // From the latest silence that a network may have caused.
  std::optional<Time> said_dead;  // By its supervisor.
  proto::Heartbeat heartbeat;
  Time activity_since;

  // A worker's complaint about a shard, and when it began.
  std::optional<uint32_t> silent_shard;
  Time silent_since;
  uint64_t task_step = 0;  // Of its latest task.
  std::optional<proto::KeptReplica> kept;

  // The rest is a shard's.
  proto::Endpoint endpoint;
  proto::ShardReport report;
  Time reported;  // With a state that makes sense.
  Time load_advanced;
  Time stepped;
  bool reachable = false;  // Its data socket has answered a probe.
  bool announced = false;  // By the event that it has joined.
  Time echoed;
  Time dialled;
  std::optional<Time> stirred;  // When the connection for probes last gave a sign of life.
  Time well_since;              // Since when it has kept up with probes and orders.
};

// Who it is, without its state.
proto::RunStatus::Process DescribeMember(const Member& member);

// "computing", or "paused (loading data)"
std::string ActivityName(const proto::Heartbeat& heartbeat);

// The case against a member.
struct Verdict {
  Incarnation id = 0;
  proto::Event::Reason reason = proto::Event::ERROR;
  std::string detail;
  bool convicted = false;  // By an audit.
};

// Who belongs to the run, who is alive, and who was put out.
class Roster {
 public:
  struct Dismissal {
    proto::Ending ending;
    proto::RunStatus::Process process;  // Empty for one that left by itself.
    Time time;
  };

  Roster(Outbox& outbox, const Timing& timing, uint32_t shards, uint32_t replicas = 1);

  // A worker has then joined. A shard has once its address answers, and it is announced.
  Member& Add(Time now, Incarnation id, const proto::Hello& hello);
  // Announces each shard that answers and is `ready`, once.
  void AnnounceShards(const std::function<bool(const Member&)>& ready);
  // Makes the shard's twin the one that serves, and the other way round.
  void SwapTwins(uint32_t index);
  // From now on, `ending` is all that this incarnation is told.
  void Dismiss(Incarnation id, Dismissal dismissal);

  Member* Find(Incarnation id);
  // The member whose name or shard the newcomer claims.
  Member* Rival(const proto::Hello& hello);
  // The one that serves the workers, and the other. Either may be null.
  const Member* shard(uint32_t index) const { return shards_[SeatOf(index, serving_[index])]; }
  const Member* twin(uint32_t index) const {
    return replicas_ == 1 ? nullptr : shards_[SeatOf(index, 1 - serving_[index])];
  }
  // One for each replica of each shard, which is null while it is empty.
  std::span<const Member* const> seats() const { return shards_; }
  const Dismissal* FindDismissal(Incarnation id) const;

  const std::map<Incarnation, Member>& members() const { return members_; }
  const std::deque<Incarnation>& dismissed() const { return dismissal_order_; }
  uint32_t shards() const { return static_cast<uint32_t>(serving_.size()); }
  size_t workers() const { return workers_by_name_.size(); }
  // Whether a member seems dead, and its connection is being given a moment to return.
  bool any_disconnected() const { return !seeming_dead_.empty(); }

  // For any message of the member's, and the end of a connection. Returns whether it has only now
  // gone, or come back.
  bool OnContact(Time now, Member& member, const Incoming& incoming);
  void OnHeartbeat(Time now, Member& member, const proto::Heartbeat& heartbeat);
  void OnReport(Time now, Member& member, const proto::Report& report);
  void OnEcho(Time now, Link link, const proto::Probe& probe);
  void OnStirred(Time now, Link link);
  // Takes a supervisor's word for the deaths of its children.
  void OnDeaths(Time now, const proto::StatusRequest& request);

  // Sends the probes that are due, and names whoever is past a deadline.
  std::vector<Verdict> Check(Time now);
  // The workers on other hosts that have just fallen silent, as when a host vanishes. They are
  // still members, but the run should not wait for them.
  std::vector<Incarnation> TakeQuiet(Time now);
  // Whether the member is to blame for a deadline that passed at `due`. One that is silent is left
  // to its heartbeat's deadline, which names the real cause. One that is just back from an outage
  // gets time to connect again, but not for ever.
  bool IsOverdue(Time now, const Member& member, Time due) const;
  // When a task that began at `start` may really have begun, if an outage held it up. A link that
  // keeps failing gains only the time of one.
  Time AfterOutage(const Member& member, Time start) const;
  // Whether a shard that serves has stopped answering. Nobody is to blame for waiting on it.
  bool IsAnyShardSilent(Time now) const;

 private:
  // It is also the link on which that shard is probed.
  Link SeatOf(uint32_t index, uint32_t replica) const { return index * replicas_ + replica; }
  Link SeatOf(const Member& shard) const { return SeatOf(*shard.shard, shard.replica); }
  bool Heard(Time now, Member& member);
  bool Disconnected(Time now, Member& member);
  std::optional<Verdict> JudgeLife(Time now, const Member& member) const;
  std::optional<Verdict> JudgeComplaint(Time now, const Member& worker) const;
  std::optional<Verdict> JudgeShard(Time now, const Member& shard) const;
  void EmitJoined(const Member& member);
  void Dial(Time now, Member& shard);

  Outbox& outbox_;
  const Timing& timing_;
  std::map<Incarnation, Member> members_;
  std::map<std::string, Member*> workers_by_name_;
  const uint32_t replicas_;
  std::vector<Member*> shards_;    // By seat.
  std::vector<uint32_t> serving_;  // By shard: which replica.
  bool any_unannounced_ = false;
  std::set<Incarnation> seeming_dead_;
  std::map<Incarnation, Dismissal> dismissals_;
  std::deque<Incarnation> dismissal_order_;
  Time next_probe_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_MEMBERS_ROSTER_H_
