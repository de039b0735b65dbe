#ifndef PAWL_COMMON_JOB_CHANGES_H_
#define PAWL_COMMON_JOB_CHANGES_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "proto/job.pb.h"

namespace pawl {

// Whether the learning rate depends on how long the run is.
bool ScheduleFollowsLength(const proto::OptimizerSettings& optimizer);

// A key, and its value in each of two jobs, as a message would spell it.
struct JobDifference {
  std::string key;
  std::string first;
  std::string second;
  const proto::Setting* setting = nullptr;
};

std::vector<JobDifference> DifferencesOf(const proto::Job& first, const proto::Job& second);

struct JobChange {
  std::string line;  // For the log. It says so if the change alters the result.
  bool alters_result = false;
};

// Compares a job with the one that a checkpoint holds. Returns kBadInput, naming the key and both
// values, for a change that would make the saved state mean something else.
// An absent train.slices is no change.
Result<std::vector<JobChange>> CompareJobs(const proto::Job& saved, const proto::Job& now);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_CHANGES_H_
