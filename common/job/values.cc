#include "common/job/values.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <cmath>
#include <limits>

#include "common/base/strings.h"
#include "common/job/duration.h"
#include "common/job/format.h"
#include "common/job/ranges.h"
#include "common/job/size.h"
#include "common/os/url.h"

namespace pawl {
namespace {

std::string DescribeNode(const toml::node& node) {
  if (const auto* text = node.as_string()) return fmt::format("\"{}\"", Excerpt(text->get()));
  if (const auto* whole = node.as_integer()) return fmt::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
  if (const auto* flag = node.as_boolean()) return fmt::to_string(flag->get());
  if (node.is_array()) return "a list";
  return node.is_table() ? "a section" : "a date or time";
}

Status CheckRange(double value, const proto::Setting& setting, const toml::node& node) {
  if (const auto bound = BrokenBound(value, setting)) return WrongValue(*bound, node);
  return {};
}

std::optional<double> NumberIn(const toml::node& node) {
  if (const auto* whole = node.as_integer()) return static_cast<double>(whole->get());
  if (const auto* real = node.as_floating_point()) return real->get();
  return std::nullopt;
}

Result<double> ReadReal(const toml::node& node, const proto::Setting& setting) {
  if (setting.may_be_false() && node.value_exact<bool>() == false) return kTurnedOff;
  std::optional<double> value = NumberIn(node);
  if (setting.type() == proto::Setting::DURATION) {
    if (const auto* text = node.as_string()) value = ParseSeconds(text->get());
    if (!value) {
      return WrongValue(R"(a number of seconds or a duration such as "500ms", "2m" or "1h")", node);
    }
  }
  if (!value) return WrongValue(setting.may_be_false() ? "a number, or false" : "a number", node);
  PAWL_RETURN_IF_ERROR(CheckRange(*value, setting, node));
  return *value;
}

Result<uint64_t> ReadWhole(const toml::node& node, const proto::Setting& setting, uint64_t limit) {
  std::optional<double> value = NumberIn(node);
  if (setting.type() == proto::Setting::SIZE) {
    if (const auto* text = node.as_string()) value = ParseBytes(text->get());
    if (!value) return WrongValue(R"(a number of bytes or a size such as "512M" or "4G")", node);
  }
  if (!value || std::trunc(*value) != *value) return WrongValue("a whole number", node);
  PAWL_RETURN_IF_ERROR(CheckRange(*value, setting, node));
  if (*value < 0) return WrongValue("at least 0", node);
  // 1e6 is a fine number of steps, but a float from 2^53 on may already have been rounded.
  if (!node.is_integer() && *value >= 0x1p53) {
    return WrongValue(fmt::format("written in digits, and at most {}", limit), node);
  }
  const uint64_t whole = node.is_integer() ? static_cast<uint64_t>(node.as_integer()->get())
                                           : static_cast<uint64_t>(*value);
  if (whole > limit) return WrongValue(fmt::format("at most {}", limit), node);
  return whole;
}

Result<int> ReadChoice(const toml::node& node, const google::protobuf::EnumDescriptor& type) {
  const std::string given = node.is_string() ? node.as_string()->get() : DescribeNode(node);
  std::vector<std::string> choices;
  for (int i = 0; i < type.value_count(); ++i) {
    const std::string name = ChoiceName(*type.value(i));
    if (name == given) return type.value(i)->number();
    choices.push_back(name == "true" || name == "false" ? name : '"' + name + '"');
  }
  return WrongValue(
      fmt::format("{}{}", choices.size() > 1 ? "one of " : "", fmt::join(choices, ", ")), node);
}

Result<std::string> ReadText(const toml::node& node, const JobField& field,
                             const PathRules& paths) {
  if (!node.is_string()) return WrongValue("a string in quotes", node);
  const std::string& text = node.as_string()->get();
  const proto::Setting::Type type = SettingOf(field).type();
  // Only a command's argument can mean something when it is empty.
  if (text.empty() && (type != proto::Setting::PLAIN || !field.is_repeated())) {
    return Status::BadInput("must not be empty");
  }
  if (text.find('\0') != text.npos) return Status::BadInput("must not hold a NUL character");
  if (type != proto::Setting::PATH) return text;
  if (!IsUrl(text)) return paths.Resolve(text);
  if (!SettingOf(field).may_be_url()) {
    return Status::BadInput(
        "must be on a disk, and no URL; checkpoints can go to checkpoint.store");
  }
  PAWL_RETURN_IF_ERROR(CheckUrl(text));
  return text.substr(0, text.size() - (text.ends_with('/') ? 1 : 0));
}

// Sets a single field, or appends to a list.
Status StoreElement(const toml::node& node, const JobField& field, const PathRules& paths,
                    google::protobuf::Message& section) {
  using Reflection = google::protobuf::Reflection;
  using Message = google::protobuf::Message;
  const auto store = [&]<typename T, typename Value>(
                         const Result<Value>& value,
                         void (Reflection::*set)(Message*, const JobField*, T) const,
                         void (Reflection::*add)(Message*, const JobField*, T) const) {
    if (value.ok()) {
      (section.GetReflection()->*(field.is_repeated() ? add : set))(&section, &field,
                                                                    static_cast<T>(*value));
    }
    return value.status();
  };
  const proto::Setting& setting = SettingOf(field);
  switch (field.cpp_type()) {
    case JobField::CPPTYPE_BOOL:
      if (!node.is_boolean()) return WrongValue("true or false", node);
      return store(Result<bool>(node.as_boolean()->get()), &Reflection::SetBool,
                   &Reflection::AddBool);
    case JobField::CPPTYPE_UINT32:
      return store(ReadWhole(node, setting, std::numeric_limits<uint32_t>::max()),
                   &Reflection::SetUInt32, &Reflection::AddUInt32);
    case JobField::CPPTYPE_UINT64:
      return store(ReadWhole(node, setting, std::numeric_limits<int64_t>::max()),
                   &Reflection::SetUInt64, &Reflection::AddUInt64);
    case JobField::CPPTYPE_DOUBLE:
      return store(ReadReal(node, setting), &Reflection::SetDouble, &Reflection::AddDouble);
    case JobField::CPPTYPE_ENUM:
      return store(ReadChoice(node, *field.enum_type()), &Reflection::SetEnumValue,
                   &Reflection::AddEnumValue);
    default:
      CHECK_EQ(field.cpp_type(), JobField::CPPTYPE_STRING) << field.full_name();
      return store(ReadText(node, field, paths), &Reflection::SetString, &Reflection::AddString);
  }
}

Status StorePairs(const toml::node& node, const JobField& field,
                  google::protobuf::Message& section) {
  constexpr std::string_view kExpected = R"(a table of strings, as in {"a.b/c" = "d"})";
  if (!node.is_table()) return WrongValue(kExpected, node);
  for (const auto& [key, value] : *node.as_table()) {
    if (!value.is_string()) return WrongValue(kExpected, value);
    section.GetReflection()->AddString(&section, &field,
                                       fmt::format("{}={}", key.str(), value.as_string()->get()));
  }
  return {};
}

}  // namespace

Status StoreValue(const toml::node& node, const JobField& field, const PathRules& paths,
                  google::protobuf::Message& section) {
  section.GetReflection()->ClearField(&section, &field);
  if (!field.is_repeated()) return StoreElement(node, field, paths, section);
  if (const toml::array* list = node.as_array()) {
    for (size_t i = 0; i < list->size(); ++i) {
      PAWL_RETURN_IF_ERROR(
          StoreElement((*list)[i], field, paths, section).Within(fmt::format("item {}", i + 1)));
    }
    return {};
  }
  const proto::Setting::Type type = SettingOf(field).type();
  if (type == proto::Setting::MAP) return StorePairs(node, field, section);
  if (type == proto::Setting::PATH || type == proto::Setting::PATTERN) {
    return StoreElement(node, field, paths, section);
  }
  return WrongValue(field.cpp_type() == JobField::CPPTYPE_STRING
                        ? R"(a list of strings, as in ["a", "b"])"
                        : "a list of numbers, as in [1, 2]",
                    node);
}

Status WrongValue(std::string_view expected, const toml::node& node) {
  return Status::BadInput(fmt::format("must be {}, not {}", expected, DescribeNode(node)));
}

}  // namespace pawl
