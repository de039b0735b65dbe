#include "common/job/ranges.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "common/job/format.h"
#include "common/job/schema.h"

namespace pawl {
namespace {

Status CheckSectionRanges(const google::protobuf::Message& section, const std::string& key) {
  const google::protobuf::Reflection& reflection = *section.GetReflection();
  std::vector<const JobField*> fields;
  reflection.ListFields(section, &fields);
  for (const JobField* field : fields) {
    const bool list = field->is_repeated();
    for (int i = 0; i < (list ? reflection.FieldSize(section, field) : 1); ++i) {
      if (field->message_type() != nullptr) {
        PAWL_RETURN_IF_ERROR(
            CheckSectionRanges(list ? reflection.GetRepeatedMessage(section, field, i)
                                    : reflection.GetMessage(section, field),
                               JoinKey(key, field->name())));
      } else if (const auto element = ElementToJson(section, *field, i); element.is_number()) {
        const auto value = element.get<double>();
        if (const auto bound = BrokenBound(value, SettingOf(*field))) {
          return Status::BadInput(
              fmt::format("{} must be {}, not {}", JoinKey(key, field->name()), *bound, value));
        }
      }
    }
  }
  return {};
}

}  // namespace

std::optional<std::string> BrokenBound(double value, const proto::Setting& setting) {
  const auto outside = [&](std::string_view relation, double bound) {
    const bool seconds = setting.type() == proto::Setting::DURATION;
    return fmt::format("{} {}{}", relation, bound, seconds ? "s" : "");
  };
  if (!std::isfinite(value)) return "finite";
  if (setting.has_min() && value < setting.min()) return outside("at least", setting.min());
  if (setting.has_max() && value > setting.max()) return outside("at most", setting.max());
  if (setting.has_above() && value <= setting.above()) return outside("above", setting.above());
  if (setting.has_below() && value >= setting.below()) return outside("below", setting.below());
  return std::nullopt;
}

Status CheckRanges(const proto::Job& job) { return CheckSectionRanges(job, ""); }

}  // namespace pawl
