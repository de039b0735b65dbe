#ifndef PAWL_COMMON_JOB_TEXT_H_
#define PAWL_COMMON_JOB_TEXT_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"

// A job file as text: its bytes, its encoding, and what to say about a line that is not TOML.
namespace pawl {

inline constexpr size_t kMaxJobBytes = 1 << 20;

// Stops soon after kMaxJobBytes, which DecodeJobText then refuses.
Result<std::string> ReadJobBytes(const std::filesystem::path& file);

// UTF-8 without a byte order mark, from UTF-8, or from UTF-16 or UTF-32 that has one.
Result<std::string> DecodeJobText(std::string_view bytes, std::string_view file_name);

// "file:line: key: description", and the likely fix. `line` counts from 1.
std::string ExplainSyntaxError(std::string_view text, std::string_view file_name, size_t line,
                               std::string_view description);

// What a message says about backslashes in a Windows path.
inline constexpr std::string_view kBackslashAdvice =
    R"(inside "..." a backslash starts an escape, so write paths with / or inside '...')";

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_TEXT_H_
