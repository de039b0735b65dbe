#ifndef PAWL_COMMON_BASE_JSON_H_
#define PAWL_COMMON_BASE_JSON_H_

#include <nlohmann/json.hpp>
#include <string>

namespace pawl {

// Names and paths need not be UTF-8, and JSON must be, so other bytes become U+FFFD. By default it
// is one line.
inline std::string DumpJson(const nlohmann::ordered_json& value, int indent = -1) {
  return value.dump(indent, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_JSON_H_
