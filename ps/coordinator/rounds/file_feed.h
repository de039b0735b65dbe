#ifndef PAWL_PS_COORDINATOR_ROUNDS_FILE_FEED_H_
#define PAWL_PS_COORDINATOR_ROUNDS_FILE_FEED_H_

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/model/plan.h"
#include "common/protocol/machine.h"
#include "ps/checkpoint/format/train_state.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// For data.follow: which file each step trains on. Only workers see the files, so between two of
// them one worker surveys what is there. A file enters the train state with its first commit.
class FileFeed {
 public:
  enum class Finding {
    kMore,     // There is a file to train on, or reason to look again at once.
    kNotYet,   // There is none, and the run waits.
    kNoMore,   // There is none, and it has waited long enough.
    kRefusal,  // The run cannot go on.
  };

  // What the references name outlives it.
  FileFeed(Outbox& outbox, const Timing& timing, TaskBoard& board, const Plan& plan,
           const TrainState& state)
      : outbox_(outbox), timing_(timing), board_(board), plan_(plan), state_(state) {}

  // Of the state's step. Null between two files.
  const proto::DataFile* file() const;
  bool waiting() const { return waiting_since_.has_value(); }

  // These come next, with no survey, since steps that were undone had trained on them.
  void Replay(std::vector<proto::DataFile> files) { owed_ = {files.begin(), files.end()}; }
  // Between two files: takes the next that is owed. Returns whether there was one.
  bool TakeOwed();
  // Between two files: puts a survey on the board when one is due.
  void Advance(Time now);
  Finding OnSurvey(Time now, const proto::TaskResult::Survey& survey);
  // Before the state's step is counted.
  void OnCommit(TrainState& state);
  // Adds the files that a worker needs to know for it.
  void Describe(proto::Task& task) const;

 private:
  void NoteOnce(const std::string& note);
  void Take(proto::DataFile file);

  Outbox& outbox_;
  const Timing& timing_;
  TaskBoard& board_;
  const Plan& plan_;
  const TrainState& state_;
  std::vector<proto::DataFile> taken_;  // Since the last commit. Only the last can have steps.
  std::deque<proto::DataFile> owed_;
  bool found_any_ = false;
  std::optional<Time> waiting_since_;
  Time asked_;
  Time next_survey_;
  std::set<std::string> noted_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_FILE_FEED_H_
