// Keeps docs/job.md, the fixtures, JobToJson and the loader in step with proto/job.proto.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "common/base/strings.h"
#include "common/job/format.h"
#include "common/job/job.h"
#include "common/job/schema.h"
#include "common/os/file_system.h"

namespace pawl {
namespace {

using PageRow = std::vector<std::string>;  // Key, default, resume, meaning.

std::string ReadJobPage() { return *RealFileSystem().ReadFile(PAWL_SOURCE_DIR "/docs/job.md"); }

class JobReferenceTest : public testing::Test {
  void SetUp() override {
    if (!std::filesystem::exists(PAWL_SOURCE_DIR "/docs")) {
      GTEST_SKIP() << "the source tree is not on this host";
    }
  }
};

std::vector<std::string> SplitAt(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);)
    parts.emplace_back(TrimBlanks(part));
  return parts;
}

std::string Between(const std::string& text, std::string_view marks) {
  const size_t start = text.find_first_not_of(marks);
  return text.substr(start, text.find_last_not_of(marks) + 1 - start);
}

// The rows of the tables under headings such as "### `[run]`", by full key. Sections with the same
// keys share a table, under "### `[a]`, `[b]`".
std::map<std::string, PageRow> DocumentedKeys() {
  std::map<std::string, PageRow> rows;
  std::vector<std::string> sections;
  for (const std::string& line : SplitAt(ReadJobPage(), '\n')) {
    if (line.starts_with('#')) sections.clear();
    if (line.starts_with("### `[")) sections = SplitAt(line, ',');
    if (!line.starts_with("| `")) continue;
    const PageRow row = SplitAt(line.substr(1), '|');
    for (const std::string& section : sections) {
      const std::string key = JoinKey(Between(section, "# `[]"), Between(row[0], "`"));
      EXPECT_TRUE(rows.emplace(key, row).second) << line;
    }
  }
  return rows;
}

void ExpectDefault(const std::string& key, const JobField& field, const std::string& cell) {
  if (field.containing_type() == proto::OptimizerSettings::Group::descriptor() ||
      field.containing_type() == proto::TableSettings::descriptor()) {
    if (field.has_default_value()) {
      EXPECT_EQ(cell, fmt::format("`{}`", field.default_value_double()));
    }
    return;
  }
  const nlohmann::ordered_json defaults = JobToJson(ParseJob("", {"/NAME.toml"})->settings);
  if (cell == "-") {
    std::string pointer = "/" + key;
    std::ranges::replace(pointer, '.', '/');
    EXPECT_FALSE(defaults.contains(nlohmann::ordered_json::json_pointer(pointer)));
    return;
  }
  const Result<LoadedJob> job = ParseJob(key + " = " + Between(cell, "`"), {"/NAME.toml"});
  ASSERT_TRUE(job.ok()) << job.status().message();
  EXPECT_EQ(JobToJson(job->settings).dump(), defaults.dump());
}

// Removes the rows that it checked.
void ExpectDocumented(const JobField& section, const std::string& section_key,
                      std::map<std::string, PageRow>& rows) {
  for (const JobField* field : FieldsOf(*section.message_type())) {
    const std::string key = JoinKey(section_key, field->name());
    SCOPED_TRACE(key);
    if (field->message_type() != nullptr) ExpectDocumented(*field, key, rows);
    // A section inside a section has a table, and no row.
    if (field->message_type() != nullptr && !field->is_repeated()) continue;
    const auto found = rows.extract(key);
    if (found.empty() || found.mapped().size() != 4) {
      ADD_FAILURE() << "docs/job.md needs a row of four cells for it";
      continue;
    }
    const PageRow& row = found.mapped();
    ExpectDefault(key, *field, row[1]);
    constexpr const char* kResume[] = {"", "alters", "refused"};
    EXPECT_EQ(row[2], kResume[SettingOf(section.is_repeated() ? section : *field).on_change()]);
    const auto* choices = field->enum_type();
    for (int i = 0; choices != nullptr && i < choices->value_count(); ++i) {
      const std::string name = ChoiceName(*choices->value(i));
      EXPECT_TRUE(row[3].find('"' + name + '"') != std::string::npos ||
                  row[3].find('`' + name + '`') != std::string::npos)
          << name;
    }
  }
}

TEST_F(JobReferenceTest, ThePageHasEveryKeyDefaultChoiceAndResumeRule) {
  std::map<std::string, PageRow> rows = DocumentedKeys();
  for (const JobField* section : FieldsOf(*proto::Job::descriptor())) {
    ExpectDocumented(*section, section->name(), rows);
  }
  for (const auto& [key, row] : rows) ADD_FAILURE() << key << " is documented but does not exist";
}

void CollectKeys(const google::protobuf::Message& section, const std::string& section_key,
                 std::set<std::string>& keys) {
  const google::protobuf::Reflection& values = *section.GetReflection();
  std::vector<const JobField*> present;
  values.ListFields(section, &present);
  for (const JobField* field : present) {
    const std::string key = JoinKey(section_key, field->name());
    keys.insert(key);
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) CollectKeys(values.GetMessage(section, field), key, keys);
    for (int i = 0; field->is_repeated() && i < values.FieldSize(section, field); ++i) {
      CollectKeys(values.GetRepeatedMessage(section, field, i), key, keys);
    }
  }
}

// A new key needs a new job file, since those of a release never change.
TEST_F(JobReferenceTest, TheFixturesLoadAndUseEveryKey) {
  std::set<std::string> used;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(PAWL_SOURCE_DIR "/tests/fixtures")) {
    if (entry.path().extension() != ".toml") continue;
    const Result<LoadedJob> job = LoadJob({entry.path()});
    ASSERT_TRUE(job.ok()) << job.status().message();
    CollectKeys(job->settings, "", used);
  }
  for (const auto& [key, row] : DocumentedKeys()) EXPECT_TRUE(used.contains(key)) << key;
}

TEST_F(JobReferenceTest, ThePagesExampleLoadsAndIsSpelledBackAsWritten) {
  const std::string page = ReadJobPage();
  const size_t start = page.find('\n', page.find("```toml"));
  const Result<LoadedJob> job = ParseJob(page.substr(start, page.find("```", start) - start),
                                         {"/j.toml", {"cluster.encrypt=false", "train.steps=5"}});
  ASSERT_TRUE(job.ok()) << job.status().message();
  const nlohmann::ordered_json json = JobToJson(job->settings);
  EXPECT_EQ(json["model"].dump(),
            R"({"kind":"mlp","hidden":[256,128],"embedding_dim":8,"min_count":1,)"
            R"("expire_after_steps":0,"loss":"log"})");
  EXPECT_EQ(json["optimizer"]["group"].dump(), R"([{"match":["*.bias"],"lr_multiplier":2.0}])");
  EXPECT_EQ(json["cluster"]["encrypt"].dump(), "false");
  EXPECT_EQ(json["cluster"]["transport"].dump(), R"("auto")");
  EXPECT_EQ(json["train"]["steps"].dump(), "5");
  EXPECT_FALSE(json["train"].contains("epochs"));
}

}  // namespace
}  // namespace pawl
