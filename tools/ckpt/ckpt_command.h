#ifndef PAWL_TOOLS_CKPT_CKPT_COMMAND_H_
#define PAWL_TOOLS_CKPT_CKPT_COMMAND_H_

#include <gflags/gflags_declare.h>

#include <string>
#include <vector>

// A flag has one definition in a program, so other commands that take these use this one.
DECLARE_bool(json);
DECLARE_string(out);

namespace pawl {

// `pawl ckpt`. Takes the arguments after "ckpt", and returns the exit status.
int RunCkptCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_CKPT_CKPT_COMMAND_H_
