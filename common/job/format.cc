#include "common/job/format.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "common/base/strings.h"
#include "common/job/schema.h"

namespace pawl {
namespace {

nlohmann::ordered_json SectionToJson(const google::protobuf::Message& section, bool with_defaults) {
  auto json = nlohmann::ordered_json::object();
  for (const JobField* field : FieldsOf(*section.GetDescriptor())) {
    const bool has_default =
        !field->is_repeated() && !SettingOf(*field).no_default() &&
        (field->cpp_type() != JobField::CPPTYPE_STRING || field->has_default_value());
    if (!IsPresent(section, *field) && !(with_defaults && has_default)) continue;
    nlohmann::ordered_json& value = json[field->name()];
    if (!field->is_repeated()) {
      value = ElementToJson(section, *field);
      continue;
    }
    for (int i = 0; i < section.GetReflection()->FieldSize(section, field); ++i) {
      value.push_back(ElementToJson(section, *field, i));
    }
  }
  return json;
}

}  // namespace

nlohmann::ordered_json ElementToJson(const google::protobuf::Message& section,
                                     const JobField& field, int index) {
  using Reflection = google::protobuf::Reflection;
  const Reflection& reflection = *section.GetReflection();
  const auto get = [&](auto single, auto repeated) {
    return field.is_repeated() ? (reflection.*repeated)(section, &field, index)
                               : (reflection.*single)(section, &field);
  };
  switch (field.cpp_type()) {
    case JobField::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool);
    case JobField::CPPTYPE_UINT32:
      return get(&Reflection::GetUInt32, &Reflection::GetRepeatedUInt32);
    case JobField::CPPTYPE_UINT64:
      return get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64);
    case JobField::CPPTYPE_INT64:
      return get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64);
    case JobField::CPPTYPE_DOUBLE:
      if (SettingOf(field).may_be_false() && reflection.GetDouble(section, &field) == kTurnedOff)
        return false;
      return get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble);
    case JobField::CPPTYPE_ENUM: {
      std::string name = ChoiceName(*get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum));
      if (name == "true" || name == "false") return name == "true";
      return name;
    }
    case JobField::CPPTYPE_MESSAGE:
      // A group changes only the keys that it names, so defaults would misstate it.
      return field.is_repeated()
                 ? SectionToJson(reflection.GetRepeatedMessage(section, &field, index), false)
                 : SectionToJson(reflection.GetMessage(section, &field), true);
    default:
      CHECK_EQ(field.cpp_type(), JobField::CPPTYPE_STRING) << field.full_name();
      return get(&Reflection::GetString, &Reflection::GetRepeatedString);
  }
}

nlohmann::ordered_json JobToJson(const proto::Job& job) {
  nlohmann::ordered_json json = SectionToJson(job, true);
  if (job.train().has_steps()) json["train"].erase("epochs");
  return json;
}

std::string DescribeOptimizer(const proto::OptimizerSettings& optimizer) {
  const nlohmann::ordered_json all = SectionToJson(optimizer, true);
  const auto shown = [&](const char* key) {
    return all[key].is_string() ? all[key].get<std::string>() : all[key].dump();
  };
  std::string text = "optimizer: " + shown("kind");
  if (!optimizer.has_kind()) text += " (the default; set optimizer.kind in the job for another)";
  for (const char* key : {"lr", "schedule", "weight_decay"}) {
    text += fmt::format(", {} {}", key, shown(key));
  }
  if (optimizer.has_momentum()) text += ", momentum " + shown("momentum");
  if (const int groups = optimizer.group_size(); groups > 0) {
    text += fmt::format(", and {} group{}", groups, groups == 1 ? "" : "s");
  }
  return text;
}

std::string ChoiceName(const google::protobuf::EnumValueDescriptor& value) {
  // A value may start with its enum's name: TRANSPORT_TCP is spelled "tcp".
  std::string prefix;
  for (const unsigned char c : value.type()->name()) {
    if (std::isupper(c) != 0 && !prefix.empty()) prefix += '_';
    prefix += static_cast<char>(std::toupper(c));
  }
  prefix += '_';
  return LowerCase(value.name().substr(value.name().starts_with(prefix) ? prefix.size() : 0));
}

}  // namespace pawl
