#ifndef PAWL_COMMON_BASE_STATUS_H_
#define PAWL_COMMON_BASE_STATUS_H_

#include <fmt/format.h>

#include <string_view>
#include <system_error>

#include "pawl/status.h"

#define PAWL_RETURN_IF_ERROR(expression)                                \
  do {                                                                  \
    if (::pawl::Status pawl_status = (expression); !pawl_status.ok()) { \
      return pawl_status;                                               \
    }                                                                   \
  } while (false)

#define PAWL_JOIN_INNER(a, b) a##b
#define PAWL_JOIN(a, b) PAWL_JOIN_INNER(a, b)

// PAWL_ASSIGN_OR_RETURN(const Thing thing, MakeThing());
#define PAWL_ASSIGN_OR_RETURN(target, expression)        \
  auto PAWL_JOIN(pawl_result_, __LINE__) = (expression); \
  if (!PAWL_JOIN(pawl_result_, __LINE__).ok()) {         \
    return PAWL_JOIN(pawl_result_, __LINE__).status();   \
  }                                                      \
  target = *std::move(PAWL_JOIN(pawl_result_, __LINE__)) /* NOLINT(bugprone-macro-parentheses) */

namespace pawl {

// "what: the system's description of error_number". ENOENT becomes kNotFound.
inline Status SystemError(std::string_view what, int error_number) {
  return {error_number == ENOENT ? Status::Code::kNotFound : Status::Code::kFailed,
          fmt::format("{}: {}", what, std::generic_category().message(error_number))};
}

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_STATUS_H_
