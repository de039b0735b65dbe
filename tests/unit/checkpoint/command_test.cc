#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/base/bytes.h"
#include "common/model/model_spec.h"
#include "ps/checkpoint/tensors/safetensors.h"
#include "tests/support/memory_file.h"
#include "tests/unit/checkpoint/fixture.h"
#include "tools/pawl/command/commands.h"

namespace pawl {
namespace {

using nlohmann::json;

class CkptCommand : public OnRealDisk {
 protected:
  // Whether it exits with `exit_status` and prints each of `parts`.
  testing::AssertionResult Exits(int exit_status, const std::vector<std::string>& arguments,
                                 std::initializer_list<std::string_view> parts = {}) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const int actual = RunCkptCommand(arguments);
    stdout_ = testing::internal::GetCapturedStdout();
    const std::string printed = stdout_ + testing::internal::GetCapturedStderr();
    bool expected = actual == exit_status;
    for (const std::string_view part : parts) expected &= printed.find(part) != std::string::npos;
    return testing::AssertionResult(expected) << "exit " << actual << ": " << printed;
  }

  Checkpoint Save(const Plan& plan, uint64_t step, const Path& run = "") {
    return *SaveStep(storage_, dir_ / run, plan, step);
  }

  std::string stdout_;
};

TEST_F(CkptCommand, BadArgumentsExitTwo) {
  EXPECT_TRUE(Exits(2, {}, {"Usage"}));
  EXPECT_TRUE(Exits(2, {"lsit", dir_}, {"'lsit'"}));
  EXPECT_TRUE(Exits(2, {"diff", dir_}, {"two folders"}));
  EXPECT_TRUE(Exits(2, {"verify", dir_, "--json"}, {"--json"}));
  EXPECT_TRUE(Exits(2, {"export", dir_}, {"--out"}));
  EXPECT_TRUE(Exits(2, {"list", dir_ / "absent"}, {"absent"}));
  EXPECT_TRUE(Exits(2, {"show", dir_}, {"not a checkpoint"}));
}

TEST_F(CkptCommand, ListIsOldestFirstAndGoesPastDamage) {
  ASSERT_TRUE(Exits(0, {"list", dir_, "--json"}));
  EXPECT_EQ(json::parse(stdout_), json::array());
  json expected = json::array();
  for (const uint64_t step : {uint64_t{9}, uint64_t{10}, (uint64_t{1} << 53) + 1}) {
    const Checkpoint saved = Save(TinyPlan(1), step);
    expected.push_back({{"step", step},
                        {"path", saved.path.string()},
                        {"digest", saved.manifest.digest()},
                        {"bytes", StoredBytes(saved.manifest)}});
  }
  ASSERT_TRUE(Exits(0, {"list", dir_, "--json"}));
  EXPECT_EQ(json::parse(stdout_), expected);
  EXPECT_TRUE(Exits(0, {"list", dir_}, {"KiB", expected[1]["digest"].get<std::string>()}));
  Flip(dir_ / "checkpoints/step-10/manifest", 8);
  ASSERT_TRUE(Exits(1, {"list", dir_, "--json"}, {"step-10/manifest is damaged"}));
  expected.erase(1);
  EXPECT_EQ(json::parse(stdout_), expected);
}

TEST_F(CkptCommand, ShowGivesNormsAndKeepsOddNamesAsText) {
  Save(PlanOf({{"12", {70000}}, {"true", {}}, {"a\"\n\\é", {0}}, {"\xff", {1}}}, 2), 4);
  ASSERT_TRUE(Exits(0, {"show", dir_, "--json"}));
  const json shown = json::parse(stdout_);
  json names;
  for (const json& tensor : shown["tensors"]) names.push_back(tensor["name"]);
  EXPECT_EQ(names, (json{"12", "true", "a\"\n\\é", "\uFFFD"}));
  double squared = 0;
  for (int i = 0; i < 70000; ++i) squared += std::pow(ValueAt(4, "12", "weights", i), 2.0);
  EXPECT_NEAR(shown["tensors"][0]["norm"].get<double>(), std::sqrt(squared), 1e-9);
  EXPECT_EQ(shown["tensors"][0]["shape"], json::array({70000}));
  EXPECT_EQ(shown["step"], 4);
  EXPECT_EQ(shown["job"]["optimizer"]["kind"], "adam");
  EXPECT_TRUE(
      Exits(0, {"show", dir_}, {"(70000)", "a\"\\x0a", "exp_avg_sq", "cluster.shards = 2"}));
}

TEST_F(CkptCommand, VerifyNamesAllThatIsDamagedInTheNewest) {
  const Path older = Save(TinyPlan(2), 1).path;
  const Checkpoint newest = Save(TinyPlan(2), 2);
  EXPECT_TRUE(Exits(0, {"verify", dir_}, {newest.manifest.digest()}));
  Flip(newest.path / "shard-0/CURRENT", 0);
  std::filesystem::remove_all(newest.path / "shard-1");
  EXPECT_TRUE(Exits(1, {"verify", dir_},
                    {"step-2/shard-0/CURRENT is damaged", "step-2/shard-1 is missing"}));
  std::filesystem::remove(newest.path / "manifest");
  EXPECT_TRUE(Exits(1, {"verify", dir_}, {"step-2/manifest is missing"}));
  EXPECT_TRUE(Exits(1, {"verify", newest.path}, {"step-2/manifest is missing"}));
  std::filesystem::rename(older, dir_ / "copy");
  EXPECT_TRUE(Exits(0, {"verify", dir_ / "copy"}));
}

TEST_F(CkptCommand, DiffIgnoresShardingAndNamesEachDifference) {
  const Path base = Save(TinyPlan(1), 1, "a").path;
  EXPECT_TRUE(Exits(0, {"diff", base, Save(TinyPlan(3), 1, "b").path}, {"equal"}));
  EXPECT_TRUE(Exits(1, {"diff", base, Save(TinyPlan(1), 2, "b").path},
                    {"step: 1 and 2", "w: weights: 6 of 6", "b: exp_avg: 5 of 5", "b: updates"}));
  EXPECT_TRUE(
      Exits(1, {"diff", base, Save(PlanOf({{"w", {3, 2}}, {"c", {1}}}, 1), 1, "c").path},
            {"w: shape: (2, 3) and (3, 2)", "b: only in the first", "c: only in the second"}));
  EXPECT_TRUE(Exits(1, {"diff", base, Save(PlanOf({{"b", {5}}, {"w", {2, 3}}}, 1), 1, "d").path},
                    {"another order"}));
  proto::Job job;
  job.mutable_optimizer()->set_kind(proto::OptimizerSettings::ADAGRAD);
  EXPECT_TRUE(Exits(1, {"diff", base, Save(TinyPlan(1, job), 1, "e").path},
                    {"w: exp_avg: only in the first", "w: sum: only in the second"}));
  EXPECT_EQ(stdout_.find("weights"), std::string::npos);
}

TEST_F(CkptCommand, DiffNamesAnotherDtypeAndShowNamesWhatIsFrozen) {
  const Plan floats = PlanOf({{"w", {2}}, {"frozen", {1}}}, 1);
  proto::ModelSpec model = floats.model;
  model.mutable_tensors(0)->set_buffer(true);
  model.mutable_tensors(0)->set_dtype("I64");
  const Path base = Save(floats, 1, "a").path;
  EXPECT_TRUE(Exits(1, {"diff", base, Save(**Plan::Make(floats.job, model), 1, "b").path},
                    {"w: dtype: F32 and I64"}));
  ASSERT_TRUE(Exits(0, {"show", base, "--json"}));
  EXPECT_EQ(json::parse(stdout_)["tensors"][1]["optimizer"], "frozen");
}

TEST_F(CkptCommand, ExportWritesEveryWeightOrNothing) {
  const Path checkpoint = Save(MixedPlan(1), 5, "run").path;
  const Path file = dir_ / "model.safetensors";
  ASSERT_TRUE(Exits(0, {"export", dir_ / "run", "--out", file}));
  const std::string exported = Read(file);
  const std::vector<SafeTensor> tensors = *ParseSafetensors(exported);
  ASSERT_EQ(tensors.size(), 5U);
  for (const SafeTensor& tensor : tensors) {
    std::vector<float> values(ElementCount(tensor.spec));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = ValueAt(5, tensor.spec.name(), "weights", i);
    }
    EXPECT_TRUE(exported.substr(tensor.offset).starts_with(BytesOf(values))) << tensor.spec.name();
  }

  // The weights of "wide" come last in the table, and its final 64 KiB are checked on opening.
  const Path table = FilesUnder(checkpoint / "shard-0")[0];
  Flip(table, std::filesystem::file_size(table) - 200000);
  EXPECT_TRUE(Exits(1, {"export", checkpoint, "--out", file}, {"'wide', weights"}));
  for (const char* name : {"__metadata__", "\xff"}) {
    EXPECT_TRUE(Exits(2, {"export", Save(PlanOf({{name, {1}}}, 1), 6, "run").path, "--out", file},
                      {"cannot hold"}));
  }
  EXPECT_TRUE(Exits(2, {"export", checkpoint, "--out", dir_ / "run"}, {"not a regular file"}));
  EXPECT_TRUE(Exits(2, {"export", checkpoint, "--out", dir_ / "absent/file"}, {"absent/file"}));
  EXPECT_TRUE(Read(file) == exported);
  EXPECT_EQ(*storage_.files.List(dir_), (std::vector<std::string>{"model.safetensors", "run"}));
}

TEST_F(CkptCommand, WorksBesideARunThatPrunes) {
  const Plan plan = TinyPlan(2);
  Save(plan, 0);
  std::atomic<bool> finished = false;
  const std::jthread run([&] {
    for (uint64_t step = 1; step <= 40; ++step) {
      Save(plan, step);
      EXPECT_TRUE(IsOk(Catalog(storage_.files, dir_).Prune(1)));
    }
    finished = true;
  });
  do {
    for (const char* command : {"list", "show", "verify"}) ASSERT_TRUE(Exits(0, {command, dir_}));
    ASSERT_TRUE(Exits(0, {"export", dir_, "--out", dir_ / "live.safetensors"}));
  } while (!finished);
}

}  // namespace
}  // namespace pawl
