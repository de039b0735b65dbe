#ifndef PAWL_COMMON_JOB_SCHEMA_H_
#define PAWL_COMMON_JOB_SCHEMA_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <string>
#include <string_view>
#include <vector>

#include "proto/job.pb.h"

// proto/job.proto, seen as sections and keys.
namespace pawl {

using JobField = google::protobuf::FieldDescriptor;

// How `false` is kept in a number that may be false.
inline constexpr double kTurnedOff = -1;

const proto::Setting& SettingOf(const JobField& field);

// In the order of declaration.
std::vector<const JobField*> FieldsOf(const google::protobuf::Descriptor& section);

// "train.epochs". The top level's `section` is empty.
std::string JoinKey(std::string_view section, std::string_view name);

// Whether the field is set, or is a list that is not empty.
bool IsPresent(const google::protobuf::Message& section, const JobField& field);

// For a name that `section`, whose own key is `section_key`, lacks: "unknown key; did you mean
// ...", or with nothing near, the section's keys.
std::string ExplainUnknownKey(const google::protobuf::Descriptor& section,
                              std::string_view section_key, std::string_view name, bool is_section);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_SCHEMA_H_
