#include "common/job/job.h"

#include "common/job/checks.h"
#include "common/job/paths.h"
#include "common/job/reader.h"
#include "common/job/text.h"

namespace pawl {
namespace {

Status ApplyOverrides(const JobSource& source, LoadedJob& job) {
  for (const std::string& argument : source.overrides) {
    PAWL_ASSIGN_OR_RETURN(const std::string key, ReadOverride(argument, source.overrides_dir, job));
    // Two ways to give the run's length.
    if (key == "train.epochs") {
      job.settings.mutable_train()->clear_steps();
      job.origins.erase("train.steps");
    } else if (key == "train.steps") {
      job.settings.mutable_train()->clear_epochs();
      job.origins.erase("train.epochs");
    }
  }
  return {};
}

}  // namespace

std::string LoadedJob::Where(std::string_view key) const {
  const auto origin = origins.find(key);
  return origin != origins.end() ? origin->second : fmt::format("{}: {}", file.string(), key);
}

Status LoadedJob::Pinpoint(const Status& status) const {
  if (status.code() != Status::Code::kBadInput) return status;
  const std::string& message = status.message();
  // "section.key", without a field of a group that may follow it.
  const size_t length =
      message.find_first_of(".: ", message.starts_with("table.") ? 0 : message.find('.') + 1);
  const auto origin = origins.find(std::string_view(message).substr(0, length));
  if (origin == origins.end()) return status;
  // A line of the file is given with its key, and an override in quotes.
  const auto& [key, where] = *origin;
  return where.ends_with(key) ? Status::BadInput(where + message.substr(key.size()))
                              : status.Within(where);
}

Result<LoadedJob> LoadJob(const JobSource& source) {
  PAWL_ASSIGN_OR_RETURN(const std::string bytes, ReadJobBytes(source.file));
  return ParseJob(bytes, source);
}

Result<LoadedJob> ParseJob(std::string_view text, const JobSource& source) {
  LoadedJob job;
  PAWL_ASSIGN_OR_RETURN(job.file, AbsolutePath(source.file));
  // The defaults that the schema cannot state.
  job.settings.mutable_run()->set_dir(job.file.parent_path() / "runs" / job.file.stem());
  for (const double beta : kDefaultBetas) job.settings.mutable_optimizer()->add_betas(beta);

  const std::string file_name = source.file.string();
  PAWL_ASSIGN_OR_RETURN(job.text, DecodeJobText(text, file_name));
  PAWL_RETURN_IF_ERROR(ReadJobText(job.text, file_name, job));
  if (job.settings.train().has_epochs() && job.settings.train().has_steps()) {
    return Status::BadInput(fmt::format("{}: give train.epochs or train.steps, not both (see {})",
                                        job.Where("train.steps"), job.Where("train.epochs")));
  }
  PAWL_RETURN_IF_ERROR(ApplyOverrides(source, job));
  PAWL_RETURN_IF_ERROR(CheckJob(job));
  return job;
}

}  // namespace pawl
