#include "common/job/schema.h"

#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace pawl {
namespace {

// A name that is more unlike a key than this is no mistake for it.
constexpr double kMostUnlikeness = 0.3;

struct KnownKey {
  std::string section;
  const JobField* field;
};

void CollectKeys(const google::protobuf::Descriptor& section, const std::string& key,
                 std::vector<KnownKey>& keys) {
  for (const JobField* field : FieldsOf(section)) {
    keys.push_back({key, field});
    if (field->message_type() != nullptr) {
      CollectKeys(*field->message_type(), JoinKey(key, field->name()), keys);
    }
  }
}

// Insertions, deletions, replacements and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

// Whether `whole` is `part` with words added before or after it, and at most as many as it has.
bool AddsFewWords(std::string_view whole, std::string_view part) {
  const std::vector<std::string> all = absl::StrSplit(std::string(whole), '_');
  const std::vector<std::string> some = absl::StrSplit(std::string(part), '_');
  return all.size() <= 2 * some.size() &&
         std::search(all.begin(), all.end(), some.begin(), some.end()) != all.end();
}

// From 0 for the same name to 1 for nothing in common. Besides typing errors it sees through
// "num_workers" for "workers" and "learning_rate" for "lr".
double Unlikeness(std::string_view typed, std::string_view known) {
  std::string name;
  std::string initials;
  for (const unsigned char c : typed.substr(0, 64)) {
    const char folded = c == '-' || c == ' ' ? '_' : static_cast<char>(std::tolower(c));
    if (name.empty() || name.back() == '_') initials += folded;
    name += folded;
  }
  const double edits = static_cast<double>(EditDistance(name, known)) /
                       static_cast<double>(std::max(name.size(), known.size()));
  const bool related = initials == known || AddsFewWords(name, known) || AddsFewWords(known, name);
  return related ? edits * kMostUnlikeness : edits;
}

std::string SpellKey(const KnownKey& known) {
  std::string key = JoinKey(known.section, known.field->name());
  if (known.field->message_type() == nullptr) return key;
  return known.field->is_repeated() ? "[[" + key + "]]" : "[" + key + "]";
}

}  // namespace

const proto::Setting& SettingOf(const JobField& field) {
  return field.options().GetExtension(proto::setting);
}

std::vector<const JobField*> FieldsOf(const google::protobuf::Descriptor& section) {
  std::vector<const JobField*> fields(section.field_count());
  for (int i = 0; i < section.field_count(); ++i) fields[i] = section.field(i);
  return fields;
}

std::string JoinKey(std::string_view section, std::string_view name) {
  return fmt::format("{}{}{}", section, section.empty() ? "" : ".", name);
}

bool IsPresent(const google::protobuf::Message& section, const JobField& field) {
  return field.is_repeated() ? section.GetReflection()->FieldSize(section, &field) > 0
                             : section.GetReflection()->HasField(section, &field);
}

std::string ExplainUnknownKey(const google::protobuf::Descriptor& section,
                              std::string_view section_key, std::string_view name,
                              bool is_section) {
  // A key of another section must be clearly nearer than one of this section.
  constexpr double kElsewhere = 0.15;
  std::vector<KnownKey> keys;
  CollectKeys(*proto::Job::descriptor(), "", keys);

  double least = 2;
  std::vector<std::string> nearest;
  for (const KnownKey& known : keys) {
    if (is_section && section_key.empty() && known.field->message_type() == nullptr) continue;
    const double unlikeness = Unlikeness(name, known.field->name());
    if (unlikeness > kMostUnlikeness) continue;
    const double distance = unlikeness + (known.section == section_key ? 0 : kElsewhere);
    if (distance < least) nearest.clear();
    if (distance < least || (distance == least && known.field->name() == name)) {
      nearest.push_back(SpellKey(known));
      least = distance;
    }
  }
  const std::string_view what = is_section ? "section" : "key";
  if (!nearest.empty())
    return fmt::format("unknown {}; did you mean {}?", what, fmt::join(nearest, " or "));
  std::vector<std::string_view> names;
  for (const JobField* field : FieldsOf(section)) names.emplace_back(field->name());
  return fmt::format("unknown {}; the {} are {}", what,
                     section_key.empty() ? "sections" : "keys here", fmt::join(names, ", "));
}

}  // namespace pawl
