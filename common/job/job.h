#ifndef PAWL_COMMON_JOB_JOB_H_
#define PAWL_COMMON_JOB_JOB_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "proto/job.pb.h"

namespace pawl {

inline constexpr double kDefaultBetas[] = {0.9, 0.999};

// Where a job comes from.
struct JobSource {
  std::filesystem::path file;
  std::vector<std::string> overrides;   // "section.key=value"; later ones win.
  std::filesystem::path overrides_dir;  // Where their paths start. Empty: the current folder.
};

struct LoadedJob {
  // "job.toml:12: data.train", or the override that set the key: the start of a message about it.
  std::string Where(std::string_view key) const;

  // Puts Where in front of a kBadInput whose message starts with a key that was set. It is for the
  // mistakes that show only later, to code that has the settings and not their origins.
  Status Pinpoint(const Status& status) const;

  // Every value is in range, paths are absolute, and run.dir and optimizer.betas are set.
  proto::Job settings;
  std::filesystem::path file;                               // Absolute.
  std::map<std::string, std::string, std::less<>> origins;  // By key, for those that were set.
  std::string text;                                         // The file's, in UTF-8.
};

// Every failure is kBadInput and names the file, the line and the key. Data files are not opened.
Result<LoadedJob> LoadJob(const JobSource& source);

// The same, with `text` as the file's contents.
Result<LoadedJob> ParseJob(std::string_view text, const JobSource& source);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_JOB_H_
