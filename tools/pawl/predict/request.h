#ifndef PAWL_TOOLS_PAWL_PREDICT_REQUEST_H_
#define PAWL_TOOLS_PAWL_PREDICT_REQUEST_H_

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"
#include "common/os/file_system.h"
#include "proto/checkpoint.pb.h"

namespace pawl {

// What `pawl predict` and `pawl eval` both take.
struct ServingRequest {
  // From the operands and --data. Nothing unless they name one checkpoint and some data.
  static std::optional<ServingRequest> From(const std::vector<std::string>& operands,
                                            bool labelled);

  // The files of `data`, or "-" for standard input. Prints what a search skipped or found twice.
  Result<std::vector<Path>> Files(const proto::DataSettings& settings) const;

  Path checkpoint;
  std::string data;
  std::vector<std::string> overrides;
  bool labelled = false;  // Whether labels, weights and groups are read.
};

// The job of the checkpoint in `folder`, with its columns and the request's overrides. kBadInput
// if it has no built-in model, and for an override that would change what the weights mean or have
// no effect.
Result<LoadedJob> ServingJob(const proto::Manifest& manifest, const Path& folder,
                             const ServingRequest& request);

// The exit status of either command.
int ServingExitStatus(const Status& status);

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_PREDICT_REQUEST_H_
