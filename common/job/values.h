#ifndef PAWL_COMMON_JOB_VALUES_H_
#define PAWL_COMMON_JOB_VALUES_H_

#include <toml++/toml.h>

#include "common/base/status.h"
#include "common/job/paths.h"
#include "common/job/schema.h"

namespace pawl {

// Replaces a field that is not itself a section with `node`, once its type and range are checked.
// A failure says what is wrong with the value, and leaves naming the key to the caller.
Status StoreValue(const toml::node& node, const JobField& field, const PathRules& paths,
                  google::protobuf::Message& section);

// "must be EXPECTED, not VALUE"
Status WrongValue(std::string_view expected, const toml::node& node);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_VALUES_H_
