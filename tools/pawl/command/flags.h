#ifndef PAWL_TOOLS_PAWL_COMMAND_FLAGS_H_
#define PAWL_TOOLS_PAWL_COMMAND_FLAGS_H_

#include <gflags/gflags_declare.h>

// The flags that several commands take. A flag has one definition in a program.
DECLARE_bool(json);
DECLARE_string(out);

#endif  // PAWL_TOOLS_PAWL_COMMAND_FLAGS_H_
