#ifndef PAWL_COMMON_MODEL_JOB_FIT_H_
#define PAWL_COMMON_MODEL_JOB_FIT_H_

#include "common/base/status.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace pawl {

// kBadInput if the job asks for something that this model's workers cannot do. The message starts
// with the key.
Status CheckJobFits(const proto::Job& job, const proto::ModelSpec& model);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_JOB_FIT_H_
