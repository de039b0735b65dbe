#ifndef PAWL_COMMON_JOB_DURATION_H_
#define PAWL_COMMON_JOB_DURATION_H_

#include <optional>
#include <string_view>

namespace pawl {

// The seconds in "500ms", "2m", "1h30m" or a bare "2.5". The units are ms, s, m, h and d.
std::optional<double> ParseSeconds(std::string_view text);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_DURATION_H_
