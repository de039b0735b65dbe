#ifndef PAWL_COMMON_JOB_SCRIPT_SETTINGS_H_
#define PAWL_COMMON_JOB_SCRIPT_SETTINGS_H_

#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/changes.h"
#include "proto/job.pb.h"

namespace pawl {

// Whether a worker's program may supply the key. It may those of training, and not those that a
// process needs before any worker has joined.
bool MayComeFromScript(std::string_view key);

// Reads "section.key=value" for such keys.
Result<proto::Job> ParseScriptSettings(std::span<const std::string> settings);

// The job, with the program's values for the keys that it leaves unset.
proto::Job WithScriptSettings(const proto::Job& job, const proto::Job& settings);

// The keys for which the job's value, which is the first, wins over another from the program.
std::vector<JobDifference> OverruledSettings(const proto::Job& job, const proto::Job& settings);

// kBadInput unless the job is still a valid one with them.
Status CheckScriptSettings(const proto::Job& job, const proto::Job& settings);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_SCRIPT_SETTINGS_H_
