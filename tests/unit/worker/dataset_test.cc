#include "worker/data/dataset.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "common/base/clock.h"
#include "tests/support/temp_folder.h"
#include "tests/unit/worker/idx_bytes.h"

namespace pawl {
namespace {

using testing::IsSubstring;

class DatasetTest : public testing::Test {
 protected:
  void SetUp() override { WriteGoodFiles(); }

  // Each file is named after its key.
  std::string PathOf(const std::string& key) const { return folder_ / (key + ".idx"); }

  void Write(const std::string& key, const Bytes& bytes) const {
    std::ofstream(PathOf(key), std::ios::binary) << std::string(bytes.begin(), bytes.end());
  }

  void WriteGoodFiles() const {
    Write("train", Gzip(IdxBytes(8, {3, 1, 2}, {0, 51, 102, 153, 204, 255})));
    Write("train_labels", IdxBytes(8, {3}, {2, 0, 1}));
    Write("eval", IdxBytes(9, {1, 2}, {3, 4}));
    Write("eval_labels", Gzip(IdxBytes(0x0b, {1, 1}, {0, 2})));
  }

  LoadedJob Job() const {
    auto job = ParseJob(
        "[data]\ntrain = 'train.idx'\ntrain_labels = 'train_labels.idx'\n"
        "eval = 'eval.idx'\neval_labels = 'eval_labels.idx'\n[model]\nkind = 'linear'\n",
        {.file = folder_ / "job.toml"});
    EXPECT_TRUE(job.ok()) << job.status().message();
    return *std::move(job);
  }

  Result<Dataset> Load() { return LoadDataset(Job(), options_); }

  void ExpectBlames(const std::string& key, const char* message) {
    const Status status = Load().status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << message;
    EXPECT_TRUE(status.message().starts_with(Job().Where("data." + key) + ": " + PathOf(key)))
        << status.message();
    EXPECT_PRED_FORMAT2(IsSubstring, message, status.message());
  }

  const TempFolder temp_{"pawl-dataset"};
  const std::filesystem::path folder_ = temp_.path();
  std::vector<std::string> log_;
  LoadOptions options_ = {.log = [this](std::string_view line) { log_.emplace_back(line); }};
};

TEST_F(DatasetTest, TheVersionFollowsTheTrainingSamplesAlone) {
  const std::string version = Load()->version;
  Write("train", IdxBytes(8, {3, 2}, {0, 51, 102, 153, 204, 255}));
  Write("train_labels", IdxBytes(0x0b, {3}, {0, 2, 0, 0, 0, 1}));
  Write("eval", IdxBytes(9, {1, 2}, {5, 6}));
  EXPECT_EQ(Load()->version, version);
  Write("train_labels", IdxBytes(8, {3}, {2, 1, 0}));
  EXPECT_NE(Load()->version, version);
  WriteGoodFiles();
  Write("train", IdxBytes(8, {3, 2}, {0, 51, 102, 153, 204, 254}));
  EXPECT_NE(Load()->version, version);
}

TEST_F(DatasetTest, GathersSamplesInTheOrderAsked) {
  const auto data = Load();
  ASSERT_TRUE(data.ok()) << data.status().message();
  EXPECT_EQ(data->classes, 3);
  Batch batch;
  ASSERT_TRUE(data->train->Gather(std::vector<int64_t>{2, 0, 2}, batch).ok());
  EXPECT_EQ(batch.features, (std::vector<float>{0.8f, 1, 0, 0.2f, 0.8f, 1}));
  EXPECT_EQ(batch.labels, (std::vector<int32_t>{1, 2, 1}));
  ASSERT_TRUE(data->eval->Gather(std::vector<int64_t>{0}, batch).ok());
  EXPECT_EQ(batch.features, (std::vector<float>{3, 4}));
  EXPECT_EQ(batch.labels, std::vector<int32_t>{2});
  EXPECT_FALSE(data->train->Gather(std::vector<int64_t>{3}, batch).ok());
  EXPECT_FALSE(data->train->Gather(std::vector<int64_t>{-1}, batch).ok());
}

TEST_F(DatasetTest, NeedsNoEvaluationAndHasAtLeastTwoClasses) {
  Write("train_labels", IdxBytes(8, {3}, {0, 0, 0}));
  LoadedJob job = Job();
  job.settings.mutable_data()->clear_eval();
  job.settings.mutable_data()->clear_eval_labels();
  const auto data = LoadDataset(job, options_);
  ASSERT_TRUE(data.ok()) << data.status().message();
  EXPECT_EQ(data->eval, nullptr);
  EXPECT_EQ(data->classes, 2);
}

TEST_F(DatasetTest, BlamesTheKeyAndTheFile) {
  const struct {
    const char* key;
    Bytes file;
    const char* message;
  } cases[] = {
      {"train", IdxBytes(8, {3, 2}, {1}), "truncated"},
      {"eval_labels", IdxBytes(8, {1}, {1, 1}), "extra bytes"},
      {"train", IdxBytes(8, {3}, {2, 0, 1}), "are data.train and data.train_labels swapped?"},
      {"eval_labels", IdxBytes(8, {1, 2}, {1, 1}), "are data.eval and data.eval_labels swapped?"},
      {"train_labels", IdxBytes(8, {2}, {1, 2}), "it has 2 labels"},
      {"eval_labels", IdxBytes(8, {2}, {1, 2}), "eval.idx has 1 samples"},
      {"eval", IdxBytes(8, {1, 3}, {1, 2, 3}), "shape (3), and those of"},
      {"eval_labels", IdxBytes(8, {1}, {3}), "sample 0 has label 3"},
      {"train_labels", IdxBytes(9, {3}, {0, 0xff, 1}), "sample 1 has label -1"},
      {"eval_labels", IdxBytes(0x0d, {1}, {0x3f, 0xc0, 0, 0}), "label 1.5"},
      {"eval_labels", IdxBytes(0x0d, {1}, {0x7f, 0xc0, 0, 0}), "label nan"},
      {"eval_labels", IdxBytes(0x0c, {1}, {0x7f, 0, 0, 0}), "not a whole number from 0 to"},
      {"eval", IdxBytes(0x0d, {1, 2}, {0, 0, 0, 0, 0x7f, 0x80, 0, 0}), "sample 0 holds inf"},
  };
  for (const auto& test : cases) {
    WriteGoodFiles();
    Write(test.key, test.file);
    ExpectBlames(test.key, test.message);
  }
}

TEST_F(DatasetTest, RefusesAPipeWithoutWaitingForIt) {
  std::filesystem::remove(PathOf("train"));
  ASSERT_EQ(mkfifo(PathOf("train").c_str(), 0600), 0);
  ExpectBlames("train", "not a regular file");
}

TEST_F(DatasetTest, AMissingFileIsTheRootCauseAndCancellationsAreConsequences) {
  std::filesystem::remove(PathOf("eval"));
  std::filesystem::remove(PathOf("eval_labels"));
  ExpectBlames("eval", "No such file");
  ASSERT_EQ(log_.size(), 3u);
  EXPECT_EQ(log_[0], "consequence: cancelled the load of " + PathOf("train"));
  EXPECT_EQ(log_[1], "consequence: cancelled the load of " + PathOf("train_labels"));
  EXPECT_PRED_FORMAT2(IsSubstring, "also failed: " + Job().Where("data.eval_labels"), log_[2]);
}

TEST_F(DatasetTest, AFailedThreadCancelsARunningOne) {
  const auto endless = [](ByteStream&, const std::function<bool()>& cancelled) {
    const Time deadline = Now() + std::chrono::minutes(1);
    while (!cancelled() && Now() < deadline) std::this_thread::yield();
    return cancelled() ? Status::Cancelled("cancelled") : Status::Failed("never cancelled");
  };
  const auto broken = [](ByteStream&, const std::function<bool()>&) {
    return Status::BadInput("broken");
  };
  const FileLoad files[] = {{"a", PathOf("train"), endless}, {"b", PathOf("eval"), broken}};
  EXPECT_EQ(LoadInParallel(files, options_).message(), "b: broken");
  EXPECT_EQ(log_.size(), 1u);
}

TEST_F(DatasetTest, AnInterruptionBlamesNoFile) {
  options_.interrupted = [] { return true; };
  EXPECT_EQ(Load().status().code(), Status::Code::kCancelled);
  EXPECT_TRUE(log_.empty());
}

}  // namespace
}  // namespace pawl
