#ifndef PAWL_PS_COORDINATOR_BLAME_H_
#define PAWL_PS_COORDINATOR_BLAME_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "common/model/plan.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// Decides what a lost worker says about its slice, and how much of its work must be undone.
class Blame {
 public:
  static constexpr int kVictimsOfOneSlice = 3;

  enum class SliceRuling {
    kInnocent,
    kSplit,  // Deal this step's slices one by one, so that the guilty one can be named.
    kGuilty,
  };
  enum class Remedy {
    kNone,
    kRedoStep,  // If the worker had a part in the step in hand.
    kRedoStepAndSave,
    kRollBack,
  };

  SliceRuling JudgeSlice(const Plan& plan, const Assignment& lost, proto::Event::Reason reason);
  // `contributed`: the worker had a part in a step that is committed and not yet saved.
  Remedy ChooseRemedy(const proto::FaultSettings& faults, proto::Event::Reason reason,
                      bool contributed);
  void OnCommit(uint64_t batch);
  void OnCheckpoint() { rolled_back_ = false; }
  std::optional<uint64_t> troubled_step() const { return troubled_step_; }

  // `is_error`: it is in a member's own words, which later faults should not hide.
  void NoteFault(std::string fault, bool is_error = false);
  // For the end of a message: "; the last fault: ...", or nothing.
  std::string DescribeFaults() const;

 private:
  // How many workers were lost to each batch, kind of task and slice.
  std::map<std::tuple<uint64_t, int, uint32_t>, int> victims_;
  std::optional<uint64_t> troubled_step_;
  bool rolled_back_ = false;  // For a worker, since the last checkpoint.
  std::string last_fault_;
  std::string last_error_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_BLAME_H_
