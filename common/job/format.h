#ifndef PAWL_COMMON_JOB_FORMAT_H_
#define PAWL_COMMON_JOB_FORMAT_H_

#include <google/protobuf/descriptor.h>

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "proto/job.pb.h"

namespace pawl {

// Every setting with its value or default, by section, spelled as in a job file. One that has
// neither is left out, and so is train.epochs beside train.steps. Durations are in seconds.
nlohmann::ordered_json JobToJson(const proto::Job& job);

// One value of a message, spelled in the same way. `index` counts only in a list.
nlohmann::ordered_json ElementToJson(const google::protobuf::Message& section,
                                     const google::protobuf::FieldDescriptor& field, int index = 0);

// For the log: "optimizer: adamw, lr 0.001, ..."
std::string DescribeOptimizer(const proto::OptimizerSettings& optimizer);

// An enum value as a job file spells it, such as "adamw".
std::string ChoiceName(const google::protobuf::EnumValueDescriptor& value);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_FORMAT_H_
