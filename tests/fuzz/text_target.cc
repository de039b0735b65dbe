// The text readers.

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "tests/fuzz/target.h"
#include "tests/fuzz/text_input.h"

namespace pawl::fuzz {
namespace {

bool RunText(proto::DataSettings::Format kind, std::string_view bytes) {
  if (bytes.empty()) return false;
  const SampleFormat format = FormatOf(kind, bytes[0]);
  Batch batch;
  if (const Status status = ReadAllSamples(bytes.substr(1), format, batch); !status.ok()) {
    CHECK(status.code() == Status::Code::kBadInput && status.message().starts_with("f:"))
        << status.message();
    return false;
  }
  const size_t samples = batch.labels.size();
  CHECK_EQ(batch.features.size(), samples * format.data.numeric_size());
  CHECK(batch.starts.size() == samples + 1 && std::ranges::is_sorted(batch.starts));
  CHECK(batch.starts.back() == std::ssize(batch.ids) && batch.ids.size() == batch.values.size());
  if (!format.data.categorical().empty()) CHECK_EQ(batch.ids.size(), samples);
  CHECK_EQ(batch.fields.size(), format.data.lists().empty() ? 0 : batch.ids.size());
  CHECK_EQ(batch.targets.size(), format.labelled && format.regression ? samples : 0);
  CHECK_EQ(batch.weights.size(), format.labelled && format.data.has_weight() ? samples : 0);
  for (const float target : batch.targets) CHECK(std::isfinite(target));
  for (const float weight : batch.weights) CHECK(std::isfinite(weight) && weight >= 0);
  for (const int32_t label : batch.labels) CHECK(label >= 0 && label < format.classes);
  for (const float feature : batch.features) CHECK(!std::isinf(feature));
  for (const float value : batch.values) CHECK(std::isfinite(value) && value != 0);
  return true;
}

bool RunCsv(std::string_view bytes) { return RunText(proto::DataSettings::CSV, bytes); }
bool RunLibsvm(std::string_view bytes) { return RunText(proto::DataSettings::LIBSVM, bytes); }

Seed TextSeed(std::string name, int options, const std::string& file, bool accepted = true) {
  return {std::move(name), static_cast<char>(options) + file, accepted};
}

std::vector<Seed> CsvSeeds() {
  std::string wide = "\xff\xfe";
  for (const char c : std::string_view("x\ty\tc\r\n1\t0\t\xe9\r\n")) (wide += c) += '\0';
  return {
      TextSeed("plain", 0, "x,y,c\n1.5,0,a\n,1,7.0\n"),
      TextSeed("saved", kPositive,
               "\xef\xbb\xbfTitle;;\r\n\r\nC; \"Y\" ;X;\r\n\"a\"\"\r\nb\";yes;?;\r\n"),
      TextSeed("utf16", 0, wide),
      TextSeed("no_header", kColumns | kManyClasses, "sep=|\n1e3|5|\xe9\n2|0|b\n"),
      TextSeed("no_label", kColumns | kUnlabelled, "1,a\n2,b\n"),
      TextSeed("spaces", kDelimiter | kOneFeature, "y  c\n-1 \"a b\"\ntrue\tc \n"),
      TextSeed("lists", kFields | kDelimiter | kRegression, "x::y::c\n2::-3.5::a|b\n0::1::\n"),
      TextSeed("zstd", kOneFeature, std::string("\x28\xb5\x2f\xfd\x20\x08\x41\0\0y,c\n1,a\n", 17)),
      TextSeed("open_quote", 0, "x,y,c\n1,0,\"a\n", false)};
}

std::vector<Seed> LibsvmSeeds() {
  return {TextSeed("plain", 0, "1 3:1 10:0.5\n0\n"),
          TextSeed("ranked", kPositive, "# a\r\n2 qid:1 18446744073709551615:-1e3\t0:0 # b\r\n"),
          TextSeed("no_label", kUnlabelled, "3:1 1:2\n"),
          TextSeed("libffm", kFields | kRegression, "2.5 0:7:1 1:7:0.5\n"),
          TextSeed("twice", 0, "-1 3:1 3:2\n", false)};
}

std::vector<std::string> TextWords() {
  return {"x,y,c\n", "\"\"", "\r\n", "\xef\xbb\xbf", "\xfe\xff", "\x1f\x8b\x08", "sep=",
          "qid:",    "NaN",  "1e38", ".0",           "yes.",     "false",        "16777215"};
}

}  // namespace

const Target kCsvTarget = {"csv", RunCsv, CsvSeeds, TextWords};
const Target kLibsvmTarget = {"libsvm", RunLibsvm, LibsvmSeeds, TextWords};

}  // namespace pawl::fuzz
