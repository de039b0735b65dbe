#include "common/job/changes.h"

#include <nlohmann/json.hpp>

#include "common/base/json.h"
#include "common/job/format.h"
#include "common/job/schema.h"

namespace pawl {
namespace {

// Equal exactly when the values are, and fit for a message.
std::string SpellSetting(const nlohmann::ordered_json& values, const JobField& field) {
  if (!values.contains(field.name())) return "unset";
  const nlohmann::ordered_json& value = values.at(field.name());
  if (!value.is_number_float()) {
    return DumpJson(value);
  }
  const bool seconds = SettingOf(field).type() == proto::Setting::DURATION;
  return fmt::format("{}{}", value.get<double>(), seconds ? "s" : "");
}

// Empty unless it alters the result.
std::string_view EffectOfChange(std::string_view key, const proto::Setting& setting,
                                const proto::Job& now) {
  if ((key == "train.epochs" || key == "train.steps") && ScheduleFollowsLength(now.optimizer())) {
    return ", which alters the result, because the schedule follows the run's length";
  }
  if (key == "data.train" && now.data().follow()) return "";
  if (setting.on_change() != proto::Setting::ALTERS_RESULT) return "";
  return setting.type() == proto::Setting::PATH ? ", which alters the result if the contents differ"
                                                : ", which alters the result";
}

}  // namespace

bool ScheduleFollowsLength(const proto::OptimizerSettings& optimizer) {
  return optimizer.schedule_steps() == 0 &&
         (optimizer.schedule() == proto::OptimizerSettings::COSINE ||
          optimizer.schedule() == proto::OptimizerSettings::LINEAR);
}

std::vector<JobDifference> DifferencesOf(const proto::Job& first, const proto::Job& second) {
  const nlohmann::ordered_json before = JobToJson(first);
  const nlohmann::ordered_json after = JobToJson(second);
  std::vector<JobDifference> differences;
  const auto compare = [&](std::string key, const JobField& field,
                           const nlohmann::ordered_json& was, const nlohmann::ordered_json& is) {
    JobDifference found = {std::move(key), SpellSetting(was, field), SpellSetting(is, field),
                           &SettingOf(field)};
    if (found.first != found.second) differences.push_back(std::move(found));
  };
  for (const JobField* section : FieldsOf(*proto::Job::descriptor())) {
    const std::string name(section->name());
    if (section->is_repeated()) {
      compare(name, *section, before, after);
      continue;
    }
    for (const JobField* field : FieldsOf(*section->message_type()))
      compare(JoinKey(name, field->name()), *field, before.at(name), after.at(name));
  }
  return differences;
}

Result<std::vector<JobChange>> CompareJobs(const proto::Job& saved, const proto::Job& now) {
  std::vector<JobChange> changes;
  for (const auto& [key, was, is, setting] : DifferencesOf(saved, now)) {
    if (key == "train.slices" && !now.train().has_slices()) continue;
    if (setting->on_change() == proto::Setting::REFUSE) {
      return Status::BadInput(fmt::format(
          "{} is {} in the checkpoint and {} in the job, and cannot change during a run; restore "
          "it, or start a new run in another run.dir",
          key, was, is));
    }
    const std::string_view effect = EffectOfChange(key, *setting, now);
    changes.push_back(
        {fmt::format("{} changed from {} to {}{}", key, was, is, effect), !effect.empty()});
  }
  return changes;
}

}  // namespace pawl
