#ifndef PAWL_TOOLS_PAWL_LAUNCH_QUOTING_H_
#define PAWL_TOOLS_PAWL_LAUNCH_QUOTING_H_

#include <string>
#include <string_view>

#include "common/base/status.h"

// Keeps a user's text as text in each language that `pawl launch` writes.
namespace pawl::launch {

// One word for bash. It is on one line, because sbatch looks for directives line by line.
std::string BashWord(std::string_view text);

// With a backslash before each quote and backslash, as sbatch and TOML take it.
std::string DoubleQuoted(std::string_view text);

// One argument after #SBATCH. `text` must not hold a line break.
std::string SbatchWord(std::string_view text);

// A YAML string in double quotes, in ASCII. After each line break of `text` it goes on in a new
// line, `indent` spaces in. kBadInput unless `text` is UTF-8.
Result<std::string> YamlString(std::string_view text, size_t indent);

// An argument of a container, in which Kubernetes would otherwise expand $(NAME).
std::string WithoutExpansion(std::string_view text);

}  // namespace pawl::launch

#endif  // PAWL_TOOLS_PAWL_LAUNCH_QUOTING_H_
