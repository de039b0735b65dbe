#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_FOLLOWER_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_FOLLOWER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "tools/pawl/run/policy/process_manager.h"

namespace pawl::run {

// Keeps one host's workers, or one shard, of a run whose shard 0 is elsewhere. It writes nothing to
// the run folder, and may not see it. It learns how the run ended from the coordinator's last
// status, or else from the folder and from what its children were told.
class Follower final : public ProcessManager {
 public:
  Follower(const proto::Job& job, ChildList child_list, std::string host_name, Host& host);

  void OnStatus(Time time, const proto::RunStatus& status, Time asked) override;

 private:
  void Advance() override;
  void OnChildExit(size_t child) override;
  void OnBadInput(const Departure& departure) override;
  void GiveUpOn(size_t child, const std::string& cause) override;
  void Stop() override;
  bool MayBeExporting(size_t child) const override;
  Conclusion Finish() override;

  Duration silence() const { return now() - heard_.value_or(Time()); }
  bool Any(Child::State state) const;
  void Look();
  void WeighExit(size_t child);
  void WeighSilence();
  // The child's exit is the run's end.
  void EndAs(const Departure& departure);
  // The coordinator's last status has the run's end.
  void EndAsAnnounced();
  void Fail(const std::string& cause);
  void End();

  std::optional<Time> heard_;
  uint64_t step_ = 0;
  proto::Ending outcome_;  // While `ending_`.
  Location location_;
  Time next_look_;
  std::optional<Departure> last_failure_;  // Since the coordinator was heard.
  std::optional<Fault> given_up_;          // The latest child that used its restarts.

  bool finished_ = false;
  std::optional<Fault> fault_;
  int stopped_status_ = 0;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_FOLLOWER_H_
