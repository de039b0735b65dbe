#include "ps/coordinator/rounds/file_feed.h"

#include <algorithm>
#include <iterator>

#include "common/base/limits.h"

namespace pawl {

const proto::DataFile* FileFeed::file() const {
  const std::vector<proto::DataFile>& files = taken_.empty() ? state_.files : taken_;
  if (files.empty()) return nullptr;
  return state_.step < files.back().first_step() + files.back().steps() ? &files.back() : nullptr;
}

bool FileFeed::TakeOwed() {
  if (owed_.empty()) return false;
  Take(std::move(owed_.front()));
  owed_.pop_front();
  return true;
}

void FileFeed::Advance(Time now) {
  if (board_.open() || now < next_survey_) return;
  proto::Task round;
  round.set_kind(proto::Task::SURVEY);
  round.set_step(state_.step);
  board_.Open(round, 1);
  asked_ = now;
}

FileFeed::Finding FileFeed::OnSurvey(Time now, const proto::TaskResult::Survey& survey) {
  board_.Close();
  for (const std::string& note : survey.notes()) NoteOnce(note);
  if (survey.has_refusal()) return Finding::kRefusal;
  if (survey.has_next()) {
    waiting_since_.reset();
    Take(survey.next());
    return Finding::kMore;
  }

  const Duration patience = FromSeconds(plan_.job.data().wait_for_files());
  const bool first = !waiting_since_;
  if (first) waiting_since_ = now;
  if (now - *waiting_since_ >= patience) {
    if (survey.has_unfinished()) {
      NoteOnce(fmt::format(
          "warning: {} is still being written, so it and any later file are left for the next run",
          survey.unfinished()));
    }
    if (!found_any_) outbox_.Note("there is no new file to train on in data.train");
    return Finding::kNoMore;
  }
  if (first) {
    outbox_.Note(fmt::format("waiting up to {} for {}", FormatDuration(patience),
                             survey.has_unfinished() ? survey.unfinished() + " to be finished"
                                                     : "a new file in data.train"));
  }
  // Looking takes at most about a tenth of the time.
  next_survey_ =
      now + std::max(2 * timing_.beat, std::min(10 * (now - asked_), timing_.stall_warning));
  return Finding::kNotYet;
}

void FileFeed::Take(proto::DataFile file) {
  file.set_samples(std::min(file.samples(), kMaxSamples));
  file.set_first_step(state_.step);
  file.set_steps(Batching::StepsOfFile(plan_.job, file.samples()));
  if (file.steps() == 0 && file.samples() > 0) {
    NoteOnce(fmt::format(
        "warning: {} has {} samples, less than a batch, so data.drop_last leaves it out",
        file.path(), file.samples()));
  } else {
    outbox_.Note(fmt::format("training on {} from step {}: {} samples in {} steps", file.path(),
                             state_.step, file.samples(), file.steps()));
  }
  found_any_ = true;
  taken_.push_back(std::move(file));
}

void FileFeed::OnCommit(TrainState& state) {
  std::ranges::move(std::exchange(taken_, {}), std::back_inserter(state.files));
}

void FileFeed::Describe(proto::Task& task) const {
  if (!IsOneOf(task.kind(), proto::Task::TRAIN, proto::Task::SURVEY)) return;
  // A task that the run has left behind would get the wrong files.
  const bool training = task.kind() == proto::Task::TRAIN;
  if (task.step() != state_.step || training != (file() != nullptr)) return task.clear_kind();
  if (training) {
    *task.add_files() = *file();
    return;
  }
  for (const auto* files : {&state_.files, &taken_})
    task.mutable_files()->Add(files->begin(), files->end());
}

void FileFeed::NoteOnce(const std::string& note) {
  if (noted_.insert(note).second) outbox_.Note(note);
}

}  // namespace pawl
