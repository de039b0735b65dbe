#ifndef PAWL_PS_COORDINATOR_MEMBERS_ROSTER_H_
#define PAWL_PS_COORDINATOR_MEMBERS_ROSTER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/protocol/machine.h"

namespace pawl {

// A worker or a shard, as the coordinator knows it.
struct Member {
  Incarnation id = 0;
  std::string name;
  int64_t pid = 0;
  std::string host;
  std::optional<uint32_t> shard;

  uint64_t report_sequence = 0;
  proto::Generation generation;
  Time heard;  // Anything at all.
  std::optional<Time> disconnected;
  proto::Heartbeat heartbeat;
  Time activity_since;

  // A worker's complaint about a shard, and when it began.
  std::optional<uint32_t> silent_shard;
  Time silent_since;
  uint64_t task_step = 0;  // Of its latest task.

  // The rest is a shard's.
  proto::Endpoint endpoint;
  proto::ShardReport report;
  Time reported;  // With a state that makes sense.
  Time load_advanced;
  Time stepped;
  bool reachable = false;  // Its data socket has answered a probe.
  Time echoed;
  Time dialled;
  Time well_since;  // Since when it has kept up with probes and orders.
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
};

// Who belongs to the run, who is alive, and who was put out.
class Roster {
 public:
  struct Dismissal {
    proto::Ending ending;
    proto::RunStatus::Process process;  // Empty for one that left by itself.
    Time time;
  };

  Roster(Outbox& outbox, const Timing& timing, uint32_t shards);

  // A worker has then joined. A shard has once its address answers.
  Member& Add(Time now, Incarnation id, const proto::Hello& hello);
  // From now on, `ending` is all that this incarnation is told.
  void Dismiss(Incarnation id, Dismissal dismissal);

  Member* Find(Incarnation id);
  // The member whose name or shard the newcomer claims.
  Member* Rival(const proto::Hello& hello);
  const Member* shard(uint32_t index) const { return shards_[index]; }
  const Dismissal* FindDismissal(Incarnation id) const;

  const std::map<Incarnation, Member>& members() const { return members_; }
  const std::deque<Incarnation>& dismissed() const { return dismissal_order_; }
  uint32_t shards() const { return static_cast<uint32_t>(shards_.size()); }
  size_t workers() const { return workers_by_name_.size(); }
  // Whether a closed connection is being given time to return.
  bool any_disconnected() const { return disconnected_ > 0; }

  // Each returns whether it changed the member's `disconnected`.
  bool Heard(Time now, Member& member);
  bool Disconnected(Time now, Member& member);
  void OnHeartbeat(Time now, Member& member, const proto::Heartbeat& heartbeat);
  void OnReport(Time now, Member& member, const proto::Report& report);
  void OnEcho(Time now, Link link, const proto::Probe& probe, bool may_join);

  // Sends the probes that are due, and names whoever is past a deadline.
  std::vector<Verdict> Check(Time now);
  // Names the members whose supervisor has seen them die.
  std::vector<Verdict> JudgeDeaths(const proto::StatusRequest& request) const;

 private:
  std::optional<Verdict> Judge(Time now, const Member& member) const;
  std::optional<Verdict> JudgeShard(Time now, const Member& shard) const;
  void EmitJoined(const Member& member);
  void Dial(Time now, Member& shard);

  Outbox& outbox_;
  const Timing& timing_;
  std::map<Incarnation, Member> members_;
  std::map<std::string, Member*> workers_by_name_;
  std::vector<Member*> shards_;
  size_t disconnected_ = 0;
  std::map<Incarnation, Dismissal> dismissals_;
  std::deque<Incarnation> dismissal_order_;
  Time next_probe_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_MEMBERS_ROSTER_H_
