#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_SUPERVISOR_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_SUPERVISOR_H_

#include <cstdint>
#include <string>

#include "tools/pawl/run/policy/process_manager.h"

namespace pawl::run {

// Manages children that include shard 0, whose exit tells how the run ended.
class Supervisor final : public ProcessManager {
 public:
  Supervisor(const proto::Job& job, ChildList child_list, std::string host_name, Host& host);

 private:
  void Advance() override;
  void OnChildExit(size_t child) override;
  void OnBadInput(const Departure& departure) override;
  void GiveUpOn(size_t child, const std::string& cause) override;
  void Stop() override;
  bool MayBeExporting(size_t child) const override;
  Conclusion Finish() override;

  void OnCoordinatorExit();
  void RecordCoordinatorLoss();
  bool HasEnoughWorkers() const;
  void End();

  const uint32_t min_workers_;
  Evidence evidence_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_SUPERVISOR_H_
