#include "common/job/reader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/strings.h"
#include "common/job/schema.h"
#include "common/job/text.h"
#include "common/job/values.h"
#include "common/os/url.h"

namespace pawl {
namespace {

// toml++ recurses once for each part of a dotted key, with no limit of its own.
Status CheckKeyDepth(std::string_view text) {
  constexpr std::ptrdiff_t kMaxDots = 10000;
  if (std::ranges::count(text, '.') <= kMaxDots) return {};
  return Status::BadInput(fmt::format("has more than {} dots, which is the limit", kMaxDots));
}

// Walks the TOML of one file or one override alongside the schema.
class SettingsReader {
 public:
  // `source` is the file's name, or names the override.
  SettingsReader(std::string source, PathRules paths, LoadedJob& job)
      : source_(std::move(source)), paths_(std::move(paths)), job_(job) {}

  Status ReadSection(const toml::table& table, const std::string& key,
                     google::protobuf::Message& section) {
    // toml++ sorts by name, and the mistake to report is the first in the file.
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [name, node] : table) entries.emplace_back(&name, &node);
    std::ranges::sort(entries, [](const auto& a, const auto& b) {
      return a.first->source().begin < b.first->source().begin;
    });
    const google::protobuf::Descriptor& schema = *section.GetDescriptor();
    for (const auto& [name, node] : entries) {
      const std::string inner = JoinKey(key, name->str());
      const JobField* field = schema.FindFieldByName(std::string(name->str()));
      if (field == nullptr) {
        const bool is_section = node->is_table() || node->is_array_of_tables();
        return Status::BadInput(ExplainUnknownKey(schema, key, name->str(), is_section))
            .Within(Origin(*node, inner));
      }
      PAWL_RETURN_IF_ERROR(ReadField(*node, inner, *field, section));
    }
    for (const JobField* field : FieldsOf(schema)) {
      if (SettingOf(*field).required() && !IsPresent(section, *field)) {
        return Status::BadInput("needs " + JoinKey(key, field->name())).Within(Origin(table, key));
      }
    }
    return {};
  }

  Status ReadField(const toml::node& node, const std::string& key, const JobField& field,
                   google::protobuf::Message& section) {
    const std::string origin = Origin(node, key);
    if (field.message_type() != nullptr && !field.is_repeated()) {
      if (!node.is_table())
        return WrongValue("a section, as in [" + key + "]", node).Within(origin);
      return ReadSection(*node.as_table(), key,
                         *section.GetReflection()->MutableMessage(&section, &field));
    }
    // A key inside a list of sections has no single origin.
    if (!in_list_) job_.origins[key] = origin;
    if (field.message_type() == nullptr) {
      return StoreValue(node, field, paths_, section).Within(origin);
    }
    const toml::array* list = node.as_array();
    if (list == nullptr || !(list->empty() || list->is_array_of_tables())) {
      return WrongValue("a list of sections, as in [[" + key + "]]", node).Within(origin);
    }
    section.GetReflection()->ClearField(&section, &field);
    SettingsReader entry_reader = *this;
    entry_reader.in_list_ = true;
    for (const toml::node& entry : *list) {
      PAWL_RETURN_IF_ERROR(entry_reader.ReadSection(
          *entry.as_table(), key, *section.GetReflection()->AddMessage(&section, &field)));
    }
    return {};
  }

 private:
  std::string Origin(const toml::node& node, const std::string& key) const {
    if (paths_.from_file) {
      return fmt::format("{}:{}: {}", source_, node.source().begin.line, Excerpt(key));
    }
    return in_list_ ? fmt::format("{}: {}", source_, Excerpt(key)) : source_;
  }

  std::string source_;
  PathRules paths_;
  LoadedJob& job_;
  bool in_list_ = false;
};

// A table whose only entry is an override's value. The field decides how the text is read, so that
// a folder may be called 2024 or true. Whatever fits nothing is a string, for StoreValue to judge.
Result<toml::table> ParseOverrideValue(std::string_view text, const JobField& field) {
  if (text.empty()) return Status::BadInput("there is no value after =");
  PAWL_RETURN_IF_ERROR(CheckKeyDepth(text));
  const bool is_list = field.is_repeated() &&
                       (text.starts_with('[') ||
                        (text.starts_with('{') && SettingOf(field).type() == proto::Setting::MAP));
  const bool is_quoted = text.starts_with('"') || text.starts_with('\'');
  if (is_list || is_quoted || field.cpp_type() != JobField::CPPTYPE_STRING) {
    try {
      toml::table table = toml::parse(fmt::format("value = {}", text));
      if (table.size() == 1) return table;
    } catch (const toml::parse_error& error) {
      if (is_list) {
        return Status::BadInput(fmt::format(
            R"({}; a list is TOML, with quotes that the shell must not remove: 'key=["a", "b"]')",
            error.description()));
      }
      if (is_quoted) return Status::BadInput(std::string(error.description()));
    }
    // TOML has no ".5" or "007", which are common on a command line.
    if (const auto number = ParseNumber<double>(text)) return toml::table{{"value", *number}};
  }
  return toml::table{{"value", std::string(text)}};
}

}  // namespace

Status ReadJobText(std::string_view text, const std::string& file_name, LoadedJob& job) {
  PAWL_RETURN_IF_ERROR(CheckKeyDepth(text).Within(file_name));
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return Status::BadInput(
        ExplainSyntaxError(text, file_name, error.source().begin.line, error.description()));
  }
  return SettingsReader(file_name, {.folder = job.file.parent_path(), .from_file = true}, job)
      .ReadSection(table, "", job.settings);
}

Result<std::string> ReadOverride(std::string_view argument, const std::filesystem::path& folder,
                                 LoadedJob& job) {
  const std::string source = fmt::format("override '{}'", Excerpt(WithoutRefusedUrl(argument)));
  const auto refuse = [&](std::string why) {
    return Status::BadInput(std::move(why)).Within(source);
  };
  const size_t equals = argument.find('=');
  if (equals == argument.npos) return refuse("an override has the form section.key=value");

  google::protobuf::Message* section = &job.settings;
  const JobField* field = nullptr;
  std::string key;
  for (std::string_view rest = TrimBlanks(argument.substr(0, equals));;) {
    const size_t dot = rest.find('.');
    const std::string name(rest.substr(0, dot));
    field = section->GetDescriptor()->FindFieldByName(name);
    if (field == nullptr) {
      return refuse(ExplainUnknownKey(*section->GetDescriptor(), key, name, dot != rest.npos));
    }
    key = JoinKey(key, name);
    const bool is_section = field->message_type() != nullptr && !field->is_repeated();
    if (dot == rest.npos) {
      if (is_section)
        return refuse(key + " is a section; an override has the form section.key=value");
      break;
    }
    if (!is_section) {
      return refuse(
          fmt::format("{0} can only be set as a whole, as in {0}={1}", key,
                      field->message_type() != nullptr ? "[{key = value, ...}]" : "value"));
    }
    section = section->GetReflection()->MutableMessage(section, field);
    rest.remove_prefix(dot + 1);
  }

  const Result<toml::table> value =
      ParseOverrideValue(TrimBlanks(argument.substr(equals + 1)), *field);
  PAWL_RETURN_IF_ERROR(value.status().Within(source));
  PAWL_RETURN_IF_ERROR(SettingsReader(source, {.folder = folder}, job)
                           .ReadField(value->cbegin()->second, key, *field, *section));
  return key;
}

}  // namespace pawl
