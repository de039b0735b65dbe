#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <string>

#include "common/job/job.h"
#include "tests/support/memory_stream.h"
#include "tests/unit/worker/idx_bytes.h"
#include "worker/data/rows/cells.h"
#include "worker/data/text/text_readers.h"

namespace pawl {
namespace {

using namespace std::string_literals;
using testing::IsSubstring;

constexpr char kCsvKeys[] =
    "format = 'csv'\nlabel = 'y'\nnumeric = ['age']\ncategorical = ['city']\n";
constexpr char kLibsvmKeys[] = "format = 'libsvm'\n";
const std::string kColumnKeys = kCsvKeys + "columns = ['age', 'city', 'y']\n"s;
// With no numeric column, nearly any text passes for a sample.
const std::string kWordKeys =
    "format = 'csv'\nlabel = 'y'\npositive = ['yes']\ncategorical = ['a', 'b']\n";
const std::string kWordColumnKeys = kWordKeys + "columns = ['y', 'a', 'b']\n";

Result<Batch> ReadText(const std::string& text, const std::string& keys, bool labelled = true) {
  PAWL_ASSIGN_OR_RETURN(const LoadedJob job, ParseJob("[data]\n" + keys, {"job"}));
  const SampleFormat format = {.data = job.settings.data(), .labelled = labelled};
  const Bytes bytes(text.begin(), text.end());
  const auto stream = OpenMemory(bytes);
  LineReader lines(*stream, "f");
  PAWL_ASSIGN_OR_RETURN(const auto reader, OpenText(lines, format));
  Batch batch;
  while (true) {
    PAWL_ASSIGN_OR_RETURN(const bool found, reader->Append(batch));
    if (!found) return batch;
  }
}

// The two samples that most files here hold.
void ExpectTheTwo(const std::string& text, const std::string& keys, bool labelled = true) {
  SCOPED_TRACE(testing::PrintToString(text.substr(0, 200)));
  const Result<Batch> batch = ReadText(text, keys, labelled);
  ASSERT_TRUE(batch.ok()) << batch.status().message();
  const CellIds city("city");
  EXPECT_EQ(batch->features, (std::vector<float>{39, -0.5}));
  EXPECT_EQ(batch->ids, (std::vector{city.Of("São Paulo"), city.Of("7")}));
  EXPECT_EQ(batch->values, (std::vector<float>{1, 1}));
  EXPECT_EQ(batch->starts, (std::vector<int64_t>{0, 1, 2}));
  EXPECT_EQ(batch->labels, (std::vector<int32_t>{labelled ? 1 : 0, 0}));
}

struct RefusedText {
  std::string text;
  const char* start;
  const char* cause;
};

void ExpectTextsRefused(const std::string& keys, std::initializer_list<RefusedText> cases) {
  for (const RefusedText& test : cases) {
    const Status status = ReadText(test.text, keys).status();
    SCOPED_TRACE(testing::PrintToString(test.text) + " => " + status.message());
    EXPECT_EQ(status.code(), Status::Code::kBadInput);
    EXPECT_TRUE(status.message().starts_with(test.start));
    EXPECT_PRED_FORMAT2(IsSubstring, test.cause, status.message());
  }
}

std::string Utf16Of(std::u16string_view text) {
  return "\xff\xfe" + std::string(reinterpret_cast<const char*>(text.data()), 2 * text.size());
}

TEST(Csv, FilesAsPeopleSaveThemGiveTheSameSamples) {
  const std::string clean = "age,city,y\n39,São Paulo,1\n-0.5,7,0\n";
  const Bytes packed = Gzip({clean.begin(), clean.end()});
  for (const std::string& text : {
           clean,
           std::string(packed.begin(), packed.end()),
           "\xef\xbb\xbf" + clean,
           Utf16Of(u"age\tcity\ty\r\n39\tSão Paulo\t1\r\n-0.5\t7\t0\r\n"),
           "age,city,y\n39,S\xe3o Paulo,1\n-0.5,7,0\n"s,
           "age,city,y\r\n39,São Paulo,1\r-0.5,7,0"s,
           "age;city;y\n39;São Paulo;1\n-0.5;7;0\n"s,
           "age|city|y\n39|São Paulo|1\n-0.5|7|0\n"s,
           "age  city y\n 39 \"São Paulo\" 1 \n-0.5\t7 0\n"s,
           "\"age\",\"city\",\"y\"\n\"39\", \" São Paulo\" ,\"1\"\n\"-0.5\",\"7\",\"0\"\n"s,
           " AGE , City ,Y\n 39 , São Paulo , 1\n-0.5,\t7,0\n"s,
           "y by age city\nA \"report, of 2\",,\n,,\n\n" + clean,
           "sep=,\n" + clean,
           "age,city,y\n\n39,São Paulo,1\n  \n,,\n-0.5,7,0\n,,\n\n"s,
           "age,city,y,\n39,São Paulo,1,\n-0.5,7,0,\n"s,
           "age,city,y\n39,São Paulo,1,\n-0.5,7,0,\n"s,
           "age,city,y,\n39,São Paulo,1\n-0.5,7,0\n"s,
           "y,\"a\nb\",city,age\n1,\"x,\"\"\r\n\ny\",São Paulo,39\n0,5\" disk,7,-0.5\n"s,
           "age,city,y\n+3.9e1,São Paulo,1.0\n-.5,7.0,0.0\n"s,
           "age,city,y\n39,São Paulo,TRUE\n-0.5,7,false\n"s,
           "age,city,y\n39,São Paulo,+1\n-0.5,7,-1\n"s,
           "age,city,y\n39,São Paulo,1\n\xef\xbb\xbf"
           "age,city,y\n-0.5,7,0\n"s,
           "age,Age,city,y\n39,1,São Paulo,1\n-0.5,2,7,0\n"s,
       }) {
    ExpectTheTwo(text, kCsvKeys);
  }
}

TEST(Csv, ADelimiterMayHaveSeveralCharacters) {
  const std::string keys = kColumnKeys + "delimiter = '::'\n";
  ExpectTheTwo("39::São Paulo::1\n-0.5:: \"7\" ::0\n", keys);
  EXPECT_EQ(ReadText("1::a:b::0\n", keys)->ids, std::vector{CellIds("city").Of("a:b")});
  ExpectTextsRefused(keys, {{"1::a::0\n1::\"a\":0\n", "f:2: ", "follows the closing quote"}});
}

TEST(Csv, ListsShareAValueOfOne) {
  const Result<Batch> batch = ReadText("age,city,y,tags,more\n1,a,0,p | q||p|7.0,\n2,b,1,,p\n",
                                       kCsvKeys + "lists = ['tags', 'more']\n"s);
  ASSERT_TRUE(batch.ok()) << batch.status().message();
  const CellIds city("city");
  const CellIds tags("tags");
  EXPECT_EQ(batch->ids, (std::vector{city.Of("a"), tags.Of("p"), tags.Of("q"), tags.Of("p"),
                                     tags.Of("7"), city.Of("b"), CellIds("more").Of("p")}));
  EXPECT_EQ(batch->values, (std::vector<float>{1, 0.25, 0.25, 0.25, 0.25, 1, 1}));
  EXPECT_EQ(batch->fields, (std::vector{0, 1, 1, 1, 1, 0, 2}));
  EXPECT_EQ(batch->starts, (std::vector<int64_t>{0, 5, 7}));
}

TEST(Csv, WeightsAreNumbersThatAreNotNegative) {
  const std::string keys = kCsvKeys + "weight = 'w'\n"s;
  EXPECT_EQ(ReadText("age,city,y,w\n1,a,0,0\n1,a,0,2.5\n", keys)->weights,
            (std::vector<float>{0, 2.5}));
  ExpectTextsRefused(keys, {{"age,city,y,w\n1,a,0,-1\n", "f:2: column 4 (w): ", "negative"},
                            {"age,city,y,w\n1,a,0,\n", "f:2: column 4 (w): ", "missing"},
                            {"age,city,y,w\n1,a,0,inf\n", "f:2: column 4 (w): ", "finite"}});
}

TEST(Csv, APredictionNeedsNoWeightOrGroup) {
  const std::string keys = kCsvKeys + "weight = 'w'\ngroup = 'g'\n"s;
  ExpectTheTwo("age,city\n39,São Paulo\n-0.5,7\n", keys, false);
  const std::string column_keys = keys + "columns = ['y', 'w', 'g', 'age', 'city']\n";
  ExpectTheTwo("39,São Paulo\n-0.5,7\n", column_keys, false);
  ExpectTheTwo("1,1,g,39,São Paulo\n0,1,g,-0.5,7\n", column_keys, false);
  EXPECT_PRED_FORMAT2(IsSubstring, "either a group and an empty last cell",
                      ReadText("39,a,\n40,b,\n", column_keys, false).status().message());
}

TEST(Libffm, AnIdFollowsFromFieldAndIndex) {
  const std::string keys = "format = 'libffm'\n";
  const Result<Batch> batch = ReadText("1 1:7:0.5 0:7:1 2:2:0\n0 0:7:2 7:0:1\n", keys);
  ASSERT_TRUE(batch.ok()) << batch.status().message();
  EXPECT_EQ(batch->values, (std::vector<float>{1, 0.5, 2, 1}));
  EXPECT_EQ(batch->ids[0], batch->ids[2]);
  EXPECT_EQ(std::set(batch->ids.begin(), batch->ids.end()).size(), 3);
  ExpectTextsRefused(keys, {{"1 0:7:1 0:7:2\n", "f:1: column 9: ", "twice"},
                            {"1 7:1\n", "f:1: column 3: ", "\"libsvm\""},
                            {"1 a:7:1\n", "f:1: column 3: ", "whole field"}});
  ExpectTextsRefused(kLibsvmKeys, {{"1 0:7:1\n", "f:1: column 3: ", "\"libffm\""}});
}

TEST(Csv, NoSampleIsTakenForAHeaderOfNumbers) {
  const std::string keys = "format = 'csv'\nlabel = '0'\nnumeric = ['1', '2']\n";
  const std::string column_keys = keys + "columns = ['0', '1', '2']\n";
  for (const auto& batch :
       {ReadText("0,1,2\n1,0,2\n0,5,6\n", keys), ReadText("1,0,2\n0,5,6\n", column_keys)}) {
    ASSERT_TRUE(batch.ok()) << batch.status().message();
    EXPECT_EQ(batch->features, (std::vector<float>{0, 2, 5, 6}));
    EXPECT_EQ(batch->labels, (std::vector<int32_t>{1, 0}));
  }
  ExpectTextsRefused(keys, {{"0,1,2\n1,5,6\n0,1,2\n", "f:3: ", "a header or a sample"}});
  ExpectTextsRefused(column_keys, {{"0,1,2\n1,5,6\n", "f:1: ", "remove data.columns"}});
}

TEST(Csv, LineEndsAndCharactersMayStraddleBlocks) {
  for (size_t padding = (64 << 10) - 32; padding < (64 << 10) - 8; ++padding) {
    const std::string text = "age,city,y\r\n39," + std::string(padding, ' ') + "São Paulo,1\r\n";
    EXPECT_PRED_FORMAT2(IsSubstring,
                        "f:3: ", ReadText(text + "x,7,0", kCsvKeys).status().message());
  }
  for (size_t padding = (32 << 10) - 19; padding < (32 << 10) - 13; ++padding) {
    const auto batch =
        ReadText(Utf16Of(u"age,city,y\n39," + std::u16string(padding, ' ') + u"😀,1\n"), kCsvKeys);
    ASSERT_TRUE(batch.ok()) << batch.status().message();
    EXPECT_EQ(batch->ids, std::vector{CellIds("city").Of("😀")});
  }
}

TEST(Csv, DataColumnsNameThoseOfAFileWithNoHeader) {
  for (const char* text :
       {"39,São Paulo,1\n-0.5,7,0\n", "39, São Paulo, 1\n-0.5, 7, 0\n\n",
        "39\tSão Paulo\t1\n-0.5\t7\t0", "39 \"São Paulo\" 1\n-0.5 7 0",
        "|1x3 Cross validator\n\n39,São Paulo,1\n-0.5,7,0\n", "sep=;\n39;São Paulo;1;\n-0.5;7;0;\n",
        "y,city,age\n1,São Paulo,39\n0,7,-0.5\n"}) {
    ExpectTheTwo(text, kColumnKeys);
  }
  ExpectTheTwo("39:São Paulo:1\n-0.5:7:0\n", kColumnKeys + "delimiter = ':'");
  ExpectTheTwo("39\tSão Paulo\t1\n-0.5\t7\t0", kColumnKeys + "delimiter = '\\t'");
  ExpectTextsRefused(kColumnKeys, {{"1,a\n2,b\n", "f:1: column 3 (y): ", "data.columns has 3"},
                                   {"39\n1,a,0\n", "f:1: column 2 (city): ", "1 cell,"},
                                   {"1,2;3,4;5\n", "f:1: column 1: ", "set data.delimiter"},
                                   {"1:a:0\n", "f:1: column 1: ", "data.delimiter"}});
}

TEST(Csv, APredictionNeedsNoLabels) {
  ExpectTheTwo("city,age\nSão Paulo,39\n7,-0.5\n", kCsvKeys, false);
  ExpectTheTwo("age,city,y\n39,São Paulo,\n-0.5,7,maybe\n", kCsvKeys, false);
  ExpectTheTwo("39,São Paulo\n-0.5,7\n", kColumnKeys, false);
  ExpectTheTwo("39,São Paulo,1\n-0.5,7,?\n", kColumnKeys, false);
  ExpectTheTwo("age,city\n39,São Paulo\n-0.5,7\n", kCsvKeys + "delimiter = ';'"s, false);
}

TEST(Csv, AMissingNumberIsNanAndAnEmptyCategoryIsAnId) {
  const auto batch = ReadText("age,city,y\n,,1\n?,\"\",0\nN/A,?,0\nnan,a,0\n", kCsvKeys);
  ASSERT_TRUE(batch.ok()) << batch.status().message();
  EXPECT_EQ(std::ranges::count_if(batch->features, [](float x) { return std::isnan(x); }), 4);
  EXPECT_EQ(batch->ids[0], batch->ids[1]);
  EXPECT_NE(batch->ids[1], batch->ids[2]);
}

TEST(Csv, IdsDependOnTheColumnAndTheExactValue) {
  const CellIds ids("c");
  EXPECT_NE(ids.Of("a"), CellIds("d").Of("a"));
  for (const char* other : {"07", "7.", "7.00", "-7", "7e0", "a7.0"}) {
    EXPECT_NE(ids.Of("7"), ids.Of(other)) << other;
  }
  EXPECT_NE(ids.Of("a"), ids.Of("A"));
  EXPECT_NE(ids.Of("v1"), ids.Of("v1.0"));
  // Checkpoints hold these. It is XXH3-64 of "a", seeded with that of "c".
  EXPECT_EQ(ids.Of("a"), -1736958420597000862);
}

TEST(Csv, WhichCellsCountAsLatin1NeverChanges) {
  std::string storage;
  EXPECT_EQ(AsUtf8("\xed\xa0\x80", storage), "\xed\xa0\x80");  // Half of an emoji, from Java.
  EXPECT_EQ(AsUtf8("\xf6\xb0\xb0\xb0", storage), "ö°°°");
}

TEST(Csv, DataPositiveNamesTheLabelsThatMeanOne) {
  const std::string keys = kCsvKeys + "positive = ['>50K', 'yes', '2']"s;
  const auto batch = ReadText("age,city,y\n1,a,>50K\n1,a,<=50K.\n1,a,2.0\n1,a,1\n", keys);
  ASSERT_TRUE(batch.ok()) << batch.status().message();
  EXPECT_EQ(batch->labels, (std::vector<int32_t>{1, 0, 1, 0}));
  ExpectTextsRefused(keys, {{"age,city,y\n1,a,>50K.\n", "f:2: column 3 (y): ", "almost '>50K'"},
                            {"age,city,y\n1,a,YES\n", "f:2: column 3 (y): ", "almost 'yes'"},
                            {"age,city,y\n1,a,?\n", "f:2: column 3 (y): ", "missing"}});
}

TEST(Csv, WhatIsMalformedOrAmbiguousIsRefusedWithItsPlace) {
  const std::string head = "title\nage,city,y\n1,a,0\n";
  ExpectTextsRefused(
      kCsvKeys, {{"", "f: ", "empty"},
                 {head + "12 kg,a,0", "f:4: column 1 (age): ", "'12 kg' is not a finite number"},
                 {head + "\"1,234\",a,0", "f:4: column 1 (age): ", "decimals or thousands"},
                 {head + "inf,a,0", "f:4: column 1 (age): ", "finite"},
                 {head + "+-1,a,0", "f:4: column 1 (age): ", "finite"},
                 {head + "0x10,a,0", "f:4: column 1 (age): ", "finite"},
                 {head + "1e39,a,0", "f:4: column 1 (age): ", "too large"},
                 {head + "1,a,", "f:4: column 3 (y): ", "missing"},
                 {head + "1,a,2", "f:4: column 3 (y): ", "data.positive"},
                 {head + "1,a,0.5", "f:4: column 3 (y): ", "not 0 or 1"},
                 {head + "1,a,-1", "f:4: column 3 (y): ", "-1 and 0"},
                 {head + "1,a", "f:4: column 3 (y): ", "2 cells"},
                 {head + "1,a,b,0", "f:4: column 4: ", "needs quotes"},
                 {head + "1,1,1,", "f:4: column 4: ", "4 cells"},
                 {head + "1,\"a,0\n2,b,1\n", "f:4: column 2 (city): ", "never closed"},
                 {head + "1,\"a\"b,0", "f:4: column 2 (city): ", "closing quote"},
                 {head + "1,\"a\nb\",0\nx,a,0", "f:6: column 1 (age): ", "'x'"},
                 {head + "1,a\0,0"s, "f:4: column 4: ", "NUL"},
                 {Utf16Of(u"age,city,y\n1,a") + "\x00\xdc"s, "f:2: column 4: ", "encoding"},
                 {"x\nage;town;y\n1;a;0\n", "f:2: ", "no column 'city'"},
                 {"age,city,y,city\n1,a,0,b\n", "f:1: column 4: ", "column 2 is named 'city'"},
                 {"1,a,0\n", "f:1: column 1: ", "data.columns"},
                 {"1,a,0\nage,city,y\n2,b,1\n", "f:1: column 1: ", "above the header on line 2"}});
}

TEST(Csv, ASpareDelimiterDoesNotHideAnUnquotedOne) {
  ExpectTextsRefused(
      kWordKeys, {{"y,a,b,note\nyes,Paris, TX,bx,\nno,ay,by,\n", "f:3: column 5: ", "line 2 has 5"},
                  {"y,a,b,\nno,ay,by\nyes,Paris, TX,bx\n", "f:3: column 4: ", "line 2 has 3"},
                  {"y,a,b,\nyes,Paris, TX,bx\nno,ay,by\n", "f:3: column 4: ", "line 2 has 4"}});
  ExpectTheTwo("age,city,y,\n39,São Paulo,1,\nage,city,y\n-0.5,7,0\n", kCsvKeys);
}

TEST(Csv, AnInexactHeaderIsNoSample) {
  ExpectTextsRefused(
      kWordKeys, {{"y,a,b\nyes,ax,bx\nY,b,a\nno,by,ay\n", "f:3: column 2 (a): ", "another order"}});
  ExpectTextsRefused(kWordColumnKeys, {{"y,A1,b\nyes,ax,bx\n", "f:1: column 2 (a): ", "'A1'"}});
  EXPECT_TRUE(ReadText("no,a,bx\nyes,a,b\n", kWordColumnKeys).ok());
  EXPECT_TRUE(ReadText("0,1,2\n1,2,0\n", "format = 'csv'\nlabel = '0'\nnumeric = ['1', '2']").ok());
}

TEST(Csv, StrayQuotesSwallowNoRows) {
  ExpectTextsRefused(
      kWordKeys,
      {{"y\ta\tb\nyes\tax\t\"big\nno\tay\tby\n\nno\taz\t5\"\n", "f:2: column 3 (b): ", "to line 5"},
       {"y,a,b\nno,ay,by\nyes,\"big,bx\nno,5\",by\n", "f:3: column 2 (a): ", "to line 4"}});
  for (const char* note : {"one\ntwo", "one\n", "one\nred, green, blue, grey"}) {
    ExpectTheTwo(fmt::format("age,city,y,note\n39,São Paulo,1,\"{}\"\n-0.5,7,0,\n", note),
                 kCsvKeys);
  }
}

TEST(Csv, APredictionDoesNotGuessWhetherRowsHaveALabel) {
  EXPECT_PRED_FORMAT2(IsSubstring, "f:1: column 3: the rows have either",
                      ReadText("ax,bx,\nay,by,\n", kWordColumnKeys, false).status().message());
  for (const char* text :
       {"yes,ax,\nno,ay,by\n", "ax,\nay,by\n", "yes,ax,,\nno,ay,by,\n", "a,b,\nax,,\nay,by,\n"}) {
    const auto batch = ReadText(text, kWordColumnKeys, false);
    ASSERT_TRUE(batch.ok()) << batch.status().message();
    EXPECT_EQ(batch->ids.at(0), CellIds("a").Of("ax")) << text;
  }
  ExpectTheTwo("39,São Paulo,\n-0.5,7,\n", kColumnKeys, false);
}

TEST(Csv, APredictionKeepsRowsOfEmptyCells) {
  const CellIds city("city");
  const int64_t none = city.Of("");
  for (const char* text : {"age,city\n,\n1,p\n\n,\n,\n2,q\n,\n", ",\n1,p\n,\n\n,\n2,q\n"}) {
    const auto batch = ReadText(text, kColumnKeys, false);
    ASSERT_TRUE(batch.ok()) << batch.status().message();
    EXPECT_EQ(batch->ids, (std::vector{none, city.Of("p"), none, none, city.Of("q")})) << text;
    EXPECT_TRUE(std::isnan(batch->features.at(0)));
  }
}

TEST(Libsvm, FilesAsPeopleSaveThemGiveTheSameSamples) {
  for (const char* text :
       {"1 0:2 18446744073709551615:-0.5\n0\n1 3:1\n",
        "\xef\xbb\xbf# made by hand\r\n+1\t18446744073709551615:-5e-1  0:2 \r\n\r\n-1 7:0\r\n1 3:1",
        "1.0 qid:4 0:2.0 18446744073709551615:-.5 # a:b\n0.0 qid:4\n 1 3:+1#\n"}) {
    const Result<Batch> batch = ReadText(text, kLibsvmKeys);
    ASSERT_TRUE(batch.ok()) << batch.status().message();
    EXPECT_EQ(batch->labels, (std::vector<int32_t>{1, 0, 1}));
    EXPECT_EQ(batch->starts, (std::vector<int64_t>{0, 2, 2, 3}));
    EXPECT_EQ(batch->ids, (std::vector<int64_t>{0, -1, 3}));
    EXPECT_EQ(batch->values, (std::vector<float>{2, -0.5, 1}));
  }
  EXPECT_EQ(ReadText("2 1:1\n1 1:1", kLibsvmKeys + "positive = ['2']"s)->labels,
            (std::vector<int32_t>{1, 0}));
  EXPECT_EQ(ReadText("4:1 5:1\n? 6:1\n", kLibsvmKeys, false)->ids, (std::vector<int64_t>{4, 5, 6}));
  EXPECT_FALSE(ReadText("1,2,3\n", kLibsvmKeys, false).ok());
}

TEST(Libsvm, WhatIsMalformedOrAmbiguousIsRefusedWithItsPlace) {
  ExpectTextsRefused(kLibsvmKeys, {{"1 1:1\n\n1:1 2:1", "f:3: column 1: ", "not a label"},
                                   {"1 1:1\n 2 1:1", "f:2: column 2: ", "data.positive"},
                                   {"1 1:1 2", "f:1: column 7: ", "INDEX:VALUE"},
                                   {"1 -1:1", "f:1: column 3: ", "INDEX:VALUE"},
                                   {"1 18446744073709551616:1", "f:1: column 3: ", "INDEX:VALUE"},
                                   {"1 1:", "f:1: column 5: ", "finite"},
                                   {"1 1:nan", "f:1: column 5: ", "finite"},
                                   {"1 1:2:x", "f:1: column 5: ", "'2:x'"},
                                   {"1 5:1 2:1 5:0", "f:1: column 11: ", "index 5 twice"}});
}

}  // namespace
}  // namespace pawl
