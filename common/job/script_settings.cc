#include "common/job/script_settings.h"

#include <algorithm>

#include "common/job/checks.h"
#include "common/job/job.h"
#include "common/job/ranges.h"
#include "common/job/reader.h"
#include "common/job/schema.h"

namespace pawl {

bool MayComeFromScript(std::string_view key) {
  constexpr std::string_view kSections[] = {"train.", "optimizer.", "checkpoint."};
  constexpr std::string_view kKeys[] = {"run.seed",
                                        "run.log_every_steps",
                                        "data.shuffle",
                                        "data.drop_last",
                                        "model.min_count",
                                        "model.expire_after_steps",
                                        "faults.on_nonfinite",
                                        "faults.on_worker_loss",
                                        "table"};
  return std::ranges::count(kKeys, key) > 0 ||
         std::ranges::any_of(kSections, [&](auto section) { return key.starts_with(section); });
}

Result<proto::Job> ParseScriptSettings(std::span<const std::string> settings) {
  LoadedJob parsed;
  for (const std::string& setting : settings) {
    const Result<std::string> key = ReadOverride(setting, {}, parsed);
    PAWL_RETURN_IF_ERROR(key.status().Within("settings"));
    if (!MayComeFromScript(*key)) {
      return Status::BadInput(fmt::format(
          "settings: {} is needed before any worker joins, so it belongs in the job", *key));
    }
  }
  if (parsed.settings.train().has_epochs() && parsed.settings.train().has_steps())
    return Status::BadInput("settings: give train.epochs or train.steps, not both");
  return parsed.settings;
}

proto::Job WithScriptSettings(const proto::Job& job, const proto::Job& settings) {
  proto::Job own = job;
  proto::Job added = settings;
  if (job.train().has_epochs() || job.train().has_steps()) {
    added.mutable_train()->clear_epochs();
    added.mutable_train()->clear_steps();
  }
  // A loaded job always has betas, so the default stands for none.
  if (!settings.optimizer().betas().empty() &&
      std::ranges::equal(job.optimizer().betas(), kDefaultBetas)) {
    own.mutable_optimizer()->clear_betas();
  }
  if (!job.table().empty()) added.clear_table();
  for (const JobField* section : FieldsOf(*proto::Job::descriptor())) {
    if (section->is_repeated()) continue;
    const google::protobuf::Message& ours = proto::Job::GetReflection()->GetMessage(own, section);
    google::protobuf::Message& theirs =
        *proto::Job::GetReflection()->MutableMessage(&added, section);
    for (const JobField* field : FieldsOf(*section->message_type())) {
      if (IsPresent(ours, *field) || !MayComeFromScript(JoinKey(section->name(), field->name())))
        theirs.GetReflection()->ClearField(&theirs, field);
    }
    if (theirs.ByteSizeLong() == 0) proto::Job::GetReflection()->ClearField(&added, section);
  }
  own.MergeFrom(added);
  return own;
}

std::vector<JobDifference> OverruledSettings(const proto::Job& job, const proto::Job& settings) {
  const proto::Job effective = WithScriptSettings(job, settings);
  proto::Job wished = effective;
  if (settings.train().has_epochs()) wished.mutable_train()->clear_steps();
  if (!settings.optimizer().betas().empty()) wished.mutable_optimizer()->clear_betas();
  if (!settings.optimizer().group().empty()) wished.mutable_optimizer()->clear_group();
  if (!settings.table().empty()) wished.clear_table();
  wished.MergeFrom(settings);
  return DifferencesOf(effective, wished);
}

Status CheckScriptSettings(const proto::Job& job, const proto::Job& settings) {
  if (settings.ByteSizeLong() == 0) return {};
  const LoadedJob merged = {WithScriptSettings(job, settings), "settings"};
  PAWL_RETURN_IF_ERROR(CheckRanges(merged.settings).Within("settings"));
  return CheckJob(merged);
}

}  // namespace pawl
