#ifndef PAWL_COMMON_OS_PLUGIN_H_
#define PAWL_COMMON_OS_PLUGIN_H_

#include <string_view>

#include "common/base/status.h"

namespace pawl {

// A symbol of lib/pawl/libpawl_NAME.so, which lies beside the folder of Pawl's programs. The
// plugins hold Apache Arrow, so that only a process that needs it loads it. kBadInput, and how to
// get it, if this installation has none. `purpose` ends "which ...".
Result<void*> LoadPlugin(std::string_view name, const char* symbol, std::string_view purpose);

}  // namespace pawl

#endif  // PAWL_COMMON_OS_PLUGIN_H_
