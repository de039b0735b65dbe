#ifndef PAWL_TOOLS_PAWL_STATUS_DESCRIBE_H_
#define PAWL_TOOLS_PAWL_STATUS_DESCRIBE_H_

#include <nlohmann/json.hpp>
#include <string>

namespace pawl::status {

// What Observe returns, for people.
std::string Describe(const nlohmann::ordered_json& run);

}  // namespace pawl::status

#endif  // PAWL_TOOLS_PAWL_STATUS_DESCRIBE_H_
