#ifndef PAWL_TOOLS_PAWL_COMMAND_TERMINAL_H_
#define PAWL_TOOLS_PAWL_COMMAND_TERMINAL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/strings.h"

namespace pawl {

// In aligned columns. There is at least one row, and all have the same length.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

// "1.5 MiB"
std::string FormatBytes(uint64_t bytes);

// To standard output. A reader that has left, as `head` does, is no failure.
Status Print(std::string_view text);

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_COMMAND_TERMINAL_H_
