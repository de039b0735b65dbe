#include <gtest/gtest.h>
#include <zstd.h>

#include <fstream>
#include <string>
#include <vector>

#include "tests/support/memory_stream.h"
#include "tests/support/temp_folder.h"
#include "worker/data/source/glob.h"
#include "worker/data/source/partitions.h"

namespace pawl {
namespace {

std::string ZstdFrame(const std::string& text) {
  std::string frame(ZSTD_compressBound(text.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), text.data(), text.size(), 1));
  return frame;
}

Result<std::string> Unpacked(const std::string& file, size_t block_bytes) {
  const auto stream = OpenMemory({reinterpret_cast<const uint8_t*>(file.data()), file.size()});
  std::string text;
  for (std::vector<uint8_t> block(block_bytes); block.size() == block_bytes;) {
    PAWL_ASSIGN_OR_RETURN(const size_t count, stream->Read(block));
    block.resize(count);
    text.append(block.begin(), block.end());
  }
  return text;
}

TEST(Zstd, FramesAreJoinedAndSkippableOnesSkipped) {
  const std::string skippable("\x5e\x2a\x4d\x18\x02\0\0\0hi", 10);
  const std::string many(300'000, 'a');
  const std::string file = skippable + ZstdFrame(many) + ZstdFrame("") + ZstdFrame("b") + skippable;
  for (const size_t block_bytes : {7, 100'000, 300'001, 1 << 20}) {
    EXPECT_TRUE(*Unpacked(file, block_bytes) == many + "b") << block_bytes;
  }
}

TEST(Zstd, ACutOffFileAndExtraBytesAreErrors) {
  const std::string frame = ZstdFrame("some,cells\nsome,more,cells\n");
  for (size_t size = 1; size < frame.size(); ++size) {
    EXPECT_EQ(Unpacked(frame + frame.substr(0, size), 16).status().message(),
              "it is truncated inside its zstd data");
  }
  EXPECT_TRUE(Unpacked(frame + "more text", 16).status().message().starts_with("its zstd data is"));
}

class GlobTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"beside.csv", "d/a.csv", "d/_b.csv", "d/.c.csv", "d/_tmp/e.csv",
                             "d/dt=1/f.csv", "d/dt=2/hr=0/g.csv", "d/dt=2/h.txt"}) {
      Write(name, "text");
    }
    Write("d/dt=1/empty.csv", "");
    Write("d/dt=1/packed.csv", ZstdFrame(""));
  }

  void Write(const Path& name, const std::string& text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name, std::ios::binary) << text;
  }

  std::string Names(const Result<std::vector<Path>>& paths) const {
    if (!paths.ok()) return "refused";
    std::string names;
    for (const Path& path : *paths) names += path.lexically_relative(folder_ / "d").string() + " ";
    return names;
  }
  std::string Expand(const std::string& pattern) const {
    return Names(ExpandGlob(folder_ / pattern));
  }

  const TempFolder temp_{"pawl [glob]"};
  const Path folder_ = temp_.path();
};

TEST_F(GlobTest, FoldersAndDoubleStarsReachEveryDepth) {
  for (const char* pattern : {"d", "d/", "d/**", "d/**/*", "d/**/**/*"}) {
    EXPECT_EQ(Expand(pattern), "a.csv dt=1/f.csv dt=2/h.txt dt=2/hr=0/g.csv ") << pattern;
  }
  for (const char* pattern : {"d/**/*.csv", "d/**.csv"}) {
    EXPECT_EQ(Expand(pattern), "a.csv dt=1/f.csv dt=2/hr=0/g.csv ") << pattern;
  }
  EXPECT_EQ(Expand("d/**/g.csv"), "dt=2/hr=0/g.csv ");
  EXPECT_EQ(Expand("d/dt=*"), "dt=1/f.csv dt=2/h.txt dt=2/hr=0/g.csv ");
  EXPECT_EQ(Expand("d/*"), "a.csv ");
}

TEST_F(GlobTest, HiddenAndEmptyFilesCountOnlyIfTheyAreAskedFor) {
  EXPECT_EQ(Expand("d/_*.csv"), "_b.csv ");
  EXPECT_EQ(Expand("d/_tmp"), "_tmp/e.csv ");
  EXPECT_EQ(Expand("d/.c.csv"), ".c.csv ");
  EXPECT_EQ(Expand("d/dt=1/empty.csv"), "dt=1/empty.csv ");
  EXPECT_EQ(Expand("d/dt=1/e*"), "refused");
}

TEST_F(GlobTest, LinksNeitherLoopNorRepeatAFolder) {
  const std::string plain = Expand("d");
  std::filesystem::create_directory_symlink("..", folder_ / "d/dt=1/loop");
  std::filesystem::create_directory_symlink("..", folder_ / "d/up");
  std::filesystem::create_directory_symlink("dt=2/hr=0", folder_ / "d/current");
  EXPECT_EQ(Expand("d"), plain);
  EXPECT_EQ(Expand("d/**/*"), plain);
  Write("elsewhere/i.csv", "text");
  std::filesystem::create_directory_symlink("../elsewhere", folder_ / "d/more");
  EXPECT_EQ(Expand("d"), plain + "more/i.csv ");
}

TEST_F(GlobTest, AListTakesFoldersBesideFilesAndSaysWhatItSkipped) {
  Write("d/_SUCCESS", "");
  std::filesystem::create_directory_symlink("..", folder_ / "d/up");
  std::vector<std::string> notes;
  EXPECT_EQ(Names(ListFiles(std::vector<std::string>{folder_ / "d/*"}, &notes)), Expand("d"));
  ASSERT_EQ(notes.size(), 2);
  EXPECT_TRUE(notes[0].starts_with("skipped 3 files: ")) << notes[0];
  EXPECT_TRUE(notes[1].starts_with("skipped 1 folder: ")) << notes[1];
}

TEST_F(GlobTest, ASearchRefusesTheFilesOfALakeTable) {
  for (const Path log : {"a/_delta_log/0.json", "b/.hoodie/x", "c/metadata/v1.metadata.json"}) {
    const std::string table = *log.begin();
    Write(table + "/data/dt=1/0.parquet", "text");
    Write(table + "/notes.csv", "text");
    EXPECT_NE(Expand(table), "refused");
    Write(log, "text");
    for (const char* rest : {"", "/data/dt=1", "/**/*.parquet"}) {
      EXPECT_EQ(Expand(table + rest), "refused") << table << rest;
    }
    EXPECT_NE(Expand(table + "/data/dt=1/0.parquet"), "refused");
    EXPECT_NE(Expand(table + "/*.csv"), "refused");
  }
}

TEST(Partitions, ATimeIsSpelledAsInParquet) {
  const auto value = [](const std::string& text) {
    return PartitionsOf("/t=" + text + "/file").at(0).value;
  };
  EXPECT_EQ(value("2024-06-01 00%3A00%3A00.000000"), "2024-06-01 00:00:00");
  EXPECT_EQ(value("2024-06-01 10:00:00.250Z"), "2024-06-01 10:00:00.25");
  EXPECT_EQ(value("10:00:10.0"), "10:00:10");
  for (const char* same : {"1.50", "2024-06-10", "10:00:00", "10:00:00.50+02"}) {
    EXPECT_EQ(value(same), same);
  }
}

TEST_F(GlobTest, AListLeavesOutWhatIsNotThereYet) {
  std::vector<std::string> patterns;
  for (const char* pattern : {"d/dt=2", "none", "none/*", "d/dt=1/empty.csv", "d/**/*.csv"}) {
    patterns.push_back(folder_ / pattern);
  }
  EXPECT_EQ(Names(ListFiles(patterns)), "dt=2/h.txt dt=2/hr=0/g.csv a.csv dt=1/f.csv ");
}

}  // namespace
}  // namespace pawl
