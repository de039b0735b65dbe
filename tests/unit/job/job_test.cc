#include "common/job/job.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "common/job/duration.h"
#include "tests/support/temp_folder.h"

namespace pawl {
namespace {

namespace fs = std::filesystem;

LoadedJob MustParse(std::string_view text, std::vector<std::string> overrides = {}) {
  Result<LoadedJob> job = ParseJob(text, {"/jobs/a/mnist.toml", std::move(overrides), "/here"});
  EXPECT_TRUE(job.ok()) << job.status().message();
  return *std::move(job);
}

TEST(JobTest, AnEmptyJobHasTheDefaults) {
  const proto::Job job = MustParse("").settings;
  EXPECT_EQ(job.run().dir(), "/jobs/a/runs/mnist");
  ASSERT_EQ(job.optimizer().betas_size(), 2);
  EXPECT_EQ(job.optimizer().betas(1), 0.999);
  EXPECT_FALSE(job.model().has_kind());
  EXPECT_FALSE(job.train().has_slices());
}

struct AcceptedJob {
  std::string text;
  std::vector<std::string> overrides;
  std::string expected;  // Part of the settings in Protobuf's text format.
};

TEST(JobTest, ReadsEveryKindOfValue) {
  const std::string home = std::getenv("HOME") != nullptr ? std::getenv("HOME") : "";
  std::vector<AcceptedJob> cases = {
      {"[run]\nseed = 9223372036854775807", {}, "seed: 9223372036854775807"},
      {"train.steps = 1e6", {}, "steps: 1000000"},
      {"optimizer.lr = 1", {}, "lr: 1 "},
      {"optimizer.betas = [0, 0.5]", {}, "{ betas: 0 betas: 0.5 }"},
      {"optimizer.kind = 'adamw'", {}, "kind: ADAMW"},
      {"cluster.transport = 'tcp'", {}, "transport: TRANSPORT_TCP"},
      {"cluster.encrypt = true", {}, "encrypt: TRUE"},
      {"cluster.encrypt = false", {}, "encrypt: FALSE"},
      {"cluster.encrypt = 'auto'", {}, "encrypt: AUTO"},
      {"cluster = {workers = 0, min_workers = 4}", {}, "workers: 0 min_workers: 4"},
      {"cluster.worker_command = ['sh', '']", {}, R"(worker_command: "sh" worker_command: "")"},
      {"cluster.coordinator = 'node-1.lan:65535'", {}, "node-1.lan:65535"},
      {"cluster.coordinator = '[::1]:1'", {}, "[::1]:1"},
      {"checkpoint.interval = '500ms'", {}, "interval: 0.5"},
      {"checkpoint.interval = 90", {}, "interval: 90"},
      {"data.train = '../x/./i.gz'", {}, R"(train: "/jobs/x/i.gz")"},
      {"data.train = ['/abs/i.gz']", {}, R"(train: "/abs/i.gz")"},
      {R"(data.train = 'data\train.gz')", {}, R"(train: "/jobs/a/data/train.gz")"},
      {"run.dir = 'out/'", {}, R"(dir: "/jobs/a/out")"},
      {"[[optimizer.group]]\nmatch = 'a'\n[[optimizer.group]]\nmatch = ['b', 'c']\nfrozen = true",
       {},
       R"(group { match: "a" } group { match: "b" match: "c" frozen: true })"},

      {"optimizer.lr = 1", {"optimizer.lr=2", "optimizer.lr = .5"}, "lr: 0.5"},
      {"", {"run.dir=007"}, R"(dir: "/here/007")"},
      {"", {"run.dir=true"}, R"(dir: "/here/true")"},
      {"", {"run.dir=lr=0.1 #2"}, R"(dir: "/here/lr=0.1 #2")"},
      {"", {R"(run.dir="a b")"}, R"(dir: "/here/a b")"},
      {"", {"data.train=1e3"}, R"(train: "/here/1e3")"},
      {"", {"cluster.coordinator=[::1]:80"}, "[::1]:80"},
      {"", {"cluster.encrypt=false"}, "encrypt: FALSE"},
      {"", {"optimizer.schedule=cosine"}, "schedule: COSINE"},
      {"", {"faults.stall_timeout=2m"}, "stall_timeout: 120"},
      {"", {"data.shuffle=false"}, "shuffle: false"},
      {"optimizer.betas = [0.1, 0.2]", {"optimizer.betas=[0.3,0.4]"}, "{ betas: 0.3 betas: 0.4 }"},
      {"[[optimizer.group]]\nmatch = 'a'",
       {"optimizer.group=[{match='b'}]"},
       R"(0.999 group { match: "b" } })"},
      {"train.epochs = 3", {"train.steps=5"}, "train { steps: 5 }"},
      {"train.steps = 3", {"train.epochs=5"}, "train { epochs: 5 }"},
      {"optimizer.nesterov = true", {"optimizer.momentum=0.9"}, "momentum: 0.9 nesterov: true"},
  };
  if (home.size() > 1) cases.push_back({"run.dir = '~/r'", {}, (fs::path(home) / "r").string()});
  for (const AcceptedJob& test : cases) {
    const std::string settings = MustParse(test.text, test.overrides).settings.ShortDebugString();
    EXPECT_NE(settings.find(test.expected), std::string::npos) << test.expected << "\n" << settings;
  }
}

TEST(JobTest, PinpointsALaterMessageThatStartsWithAKey) {
  const LoadedJob job = MustParse("[[optimizer.group]]\nmatch = 'x'", {"run.seed=3"});
  const auto pinpoint = [&](const char* text) {
    return job.Pinpoint(Status::BadInput(text)).message();
  };
  EXPECT_EQ(pinpoint("optimizer.group.match: no"),
            "/jobs/a/mnist.toml:1: optimizer.group.match: no");
  EXPECT_EQ(pinpoint("run.seed is 0"), "override 'run.seed=3': run.seed is 0");
  EXPECT_EQ(pinpoint("run.dir: not set"), "run.dir: not set");
  EXPECT_EQ(pinpoint("no key"), "no key");
  EXPECT_EQ(job.Pinpoint(Status::Failed("run.seed")).message(), "run.seed");
}

TEST(JobTest, KnowsWhereEachKeyWasSet) {
  const LoadedJob job = MustParse("\n[data]\ntrain = 'x'\n[train]\nepochs = 2", {"train.steps=4"});
  EXPECT_EQ(job.Where("data.train"), "/jobs/a/mnist.toml:3: data.train");
  EXPECT_EQ(job.Where("train.steps"), "override 'train.steps=4'");
  EXPECT_EQ(job.Where("train.epochs"), "/jobs/a/mnist.toml: train.epochs");
}

TEST(JobTest, RelativeNamesStartAtTheCurrentFolder) {
  const Result<LoadedJob> job = ParseJob("", {"sub/j.toml", {"data.train=x"}});
  ASSERT_TRUE(job.ok());
  EXPECT_EQ(job->file, fs::current_path() / "sub/j.toml");
  EXPECT_EQ(job->settings.run().dir(), fs::current_path() / "sub/runs/j");
  EXPECT_EQ(job->settings.data().train(0), fs::current_path() / "x");
}

TEST(JobTest, ReadsWhatWindowsSaves) {
  const std::u16string wide = u"\ufeff# caf\u00e9\r\n[run]\r\ndir = \"\U0001F600\"\r\n";
  std::string little;
  std::string big;
  for (const char16_t unit : wide) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  const std::string utf8 = "\ufeff# caf\u00e9\r\n[run]\r\ndir = \"\U0001F600\"\r\n";
  for (const std::string& bytes : {little, big, utf8}) {
    const LoadedJob job = MustParse(bytes);
    EXPECT_EQ(job.settings.run().dir(), "/jobs/a/\U0001F600");
    EXPECT_EQ(job.Where("run.dir"), "/jobs/a/mnist.toml:3: run.dir");
  }
}

TEST(JobTest, ParsesDurations) {
  const std::pair<const char*, double> good[] = {
      {"100ms", 0.1}, {"1.5s", 1.5}, {"2m", 120},      {"1h", 3600},   {"1d", 86400},
      {"30", 30},     {" 5 s ", 5},  {"1h 30m", 5400}, {"3m05s", 185},
  };
  for (const auto& [text, seconds] : good) EXPECT_EQ(ParseSeconds(text), seconds) << text;
  for (const char* text : {"", "s", "-1s", "1m30", "5min", "2M", "1,5s", "nan", "infs", "1e999s"}) {
    EXPECT_EQ(ParseSeconds(text), std::nullopt) << text;
  }
}

class JobFileTest : public testing::Test {
 protected:
  const TempFolder temp_{"pawl-job"};
  const fs::path folder_ = fs::canonical(temp_.path());
};

TEST_F(JobFileTest, DotDotLeavesALinkedFolderAsTheSystemWould) {
  fs::create_directories(folder_ / "real/jobs");
  fs::create_directory_symlink("real/jobs", folder_ / "link");
  std::ofstream(folder_ / "link/j.toml") << "data.train = '../x'";
  const Result<LoadedJob> job = LoadJob({folder_ / "link/j.toml"});
  ASSERT_TRUE(job.ok()) << job.status().message();
  EXPECT_EQ(job->settings.data().train(0), folder_ / "real/x");
}

TEST_F(JobFileTest, AFileThatCannotBeAJobIsBadInput) {
  std::ofstream(folder_ / "huge.toml") << std::string(2 << 20, '\n');
  const std::pair<fs::path, const char*> cases[] = {
      {folder_ / "absent.toml", "No such file"},
      {folder_, "directory"},
      {folder_ / "huge.toml", "at most 1048576 bytes"},
  };
  for (const auto& [file, cause] : cases) {
    const Status status = LoadJob({file}).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput);
    EXPECT_NE(status.message().find(file.string()), std::string::npos) << status.message();
    EXPECT_NE(status.message().find(cause), std::string::npos) << status.message();
  }
}

}  // namespace
}  // namespace pawl
