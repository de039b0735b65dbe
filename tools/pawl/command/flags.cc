#include "tools/pawl/command/flags.h"

#include <gflags/gflags.h>

DEFINE_bool(json, false, "Print JSON");
DEFINE_string(out, "", "The file to write");
