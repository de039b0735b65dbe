#ifndef PAWL_PS_COORDINATOR_MEMBERS_ADMISSION_H_
#define PAWL_PS_COORDINATOR_MEMBERS_ADMISSION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/job/changes.h"
#include "common/model/plan.h"
#include "proto/checkpoint.pb.h"
#include "proto/wire.pb.h"

namespace pawl {

// Decides whether a newcomer belongs to this run. The run's plan follows from the job, the
// checkpoint that it resumes from, and the first worker that fits both.
class Admission {
 public:
  Admission(proto::Job job, std::string run_id, uint64_t parcel_elements);

  // Settles the job against the checkpoint, if any, and returns what changed, for the log.
  Result<std::vector<JobChange>> Open(const std::optional<proto::Manifest>& resumed);
  bool open() const { return open_; }

  // A failure refuses the newcomer for good.
  Status Check(const proto::Hello& hello, size_t workers) const;
  // What keeps a newcomer out for now, or "".
  std::string Obstacle(const proto::Hello& hello) const;

  // Makes the plan from the first worker that passed Check. A failure is the job's. Returns lines
  // for the log.
  Result<std::vector<std::string>> Adopt(const proto::ModelSpec& model);
  // Whether that would resume the run on other data than its checkpoint's.
  bool ChangesData(const proto::ModelSpec& model) const;

  // After Adopt: a warning if the worker is the first with an arithmetic that is not the run's.
  std::optional<std::string> NoteArithmetic(const proto::Hello& hello);

  const std::string& run_id() const { return run_id_; }
  const proto::Job& job() const { return job_; }
  // Null until a worker has been adopted.
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  uint64_t parcel_elements() const { return parcel_elements_; }

 private:
  proto::Job JobWith(const proto::Job& settings) const;
  Status CheckSettings(const proto::ModelSpec& model) const;
  std::vector<std::string> DescribeSettings(const proto::ModelSpec& model) const;
  Status CheckFit(const proto::Hello& hello) const;
  Status CheckWorker(const proto::ModelSpec& model) const;

  const proto::Job given_;  // As its file has it.
  proto::Job job_;          // With the program's settings, and train.slices.
  uint32_t default_slices_ = 1;
  const std::string run_id_;
  const uint64_t parcel_elements_;
  bool open_ = false;
  std::optional<proto::ModelSpec> saved_model_;
  std::shared_ptr<const Plan> plan_;
  std::set<std::string> other_arithmetics_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_MEMBERS_ADMISSION_H_
