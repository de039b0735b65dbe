#include "common/job/ranges.h"

#include <cmath>
#include <vector>

#include "common/job/schema.h"

namespace pawl {
namespace {

// Nothing unless the field holds numbers.
std::optional<double> NumberAt(const google::protobuf::Message& section, const JobField* field,
                               int index) {
  const google::protobuf::Reflection& reflection = *section.GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case JobField::CPPTYPE_UINT32:
      return list ? reflection.GetRepeatedUInt32(section, field, index)
                  : reflection.GetUInt32(section, field);
    case JobField::CPPTYPE_UINT64:
      return static_cast<double>(list ? reflection.GetRepeatedUInt64(section, field, index)
                                      : reflection.GetUInt64(section, field));
    case JobField::CPPTYPE_DOUBLE:
      return list ? reflection.GetRepeatedDouble(section, field, index)
                  : reflection.GetDouble(section, field);
    default:
      return std::nullopt;
  }
}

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
      } else if (const std::optional<double> value = NumberAt(section, field, i)) {
        if (SettingOf(*field).may_be_false() && *value == kTurnedOff) continue;
        if (const auto bound = BrokenBound(*value, SettingOf(*field))) {
          return Status::BadInput(
              fmt::format("{} must be {}, not {}", JoinKey(key, field->name()), *bound, *value));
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
