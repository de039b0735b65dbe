#ifndef PAWL_COMMON_JOB_READER_H_
#define PAWL_COMMON_JOB_READER_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/job/job.h"

// From TOML to settings and their origins. Each key is checked by itself.
namespace pawl {

// `text` is UTF-8. Paths start at the folder of job.file, and messages call it `file_name`.
Status ReadJobText(std::string_view text, const std::string& file_name, LoadedJob& job);

// Applies "section.key=value", whose paths start at `folder`, and returns "section.key".
Result<std::string> ReadOverride(std::string_view argument, const std::filesystem::path& folder,
                                 LoadedJob& job);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_READER_H_
