#include "tools/pawl/run/local_role/commands.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace pawl::run {
namespace {

class CommandsTest : public testing::Test {
 protected:
  CommandsTest() {
    std::filesystem::create_directories(folder_);
    for (const char* name : {"ps_server", "train.sh", "notes.txt"}) {
      std::ofstream(folder_ / name) << "#!/bin/sh\n";
    }
    for (const char* name : {"ps_server", "train.sh"}) {
      std::filesystem::permissions(folder_ / name, std::filesystem::perms::owner_all);
    }
  }
  ~CommandsTest() override { std::filesystem::remove_all(folder_); }

  Result<std::vector<Command>> Make(const std::string& cluster) {
    const JobSource source = {folder_ / "job.toml", {"run.seed=3"}};
    PAWL_ASSIGN_OR_RETURN(const LoadedJob job, ParseJob("[cluster]\n" + cluster, source));
    return MakeCommands(job, source, {ChildList::WholeRun(job.settings.cluster()), gpus_}, folder_);
  }

  std::vector<std::string> gpus_;
  const Path folder_ = Path(testing::TempDir()) / fmt::format("pawl-commands-{}", getpid());
};

TEST_F(CommandsTest, ShardsGetFlagsAndAWorkerCommandGetsTheEnvironment) {
  const auto commands = Make(R"(worker_command = ["./train.sh", "fast"])");
  ASSERT_TRUE(commands.ok()) << commands.status().message();
  ASSERT_EQ(commands->size(), 3);
  EXPECT_EQ(commands->front().arguments,
            (std::vector<std::string>{folder_ / "ps_server", "--job", folder_ / "job.toml",
                                      "--shard", "0", "run.seed=3"}));
  const Command& worker = commands->back();
  EXPECT_EQ(worker.arguments, (std::vector<std::string>{"./train.sh", "fast"}));
  EXPECT_EQ(worker.folder, folder_);
  EXPECT_TRUE(worker.environment.back().starts_with(R"(PAWL_WORKER="worker-1" )"));
  EXPECT_TRUE(worker.environment.back().ends_with(R"("run.seed=3")"));
}

TEST_F(CommandsTest, WorkersTakeTheGpusInTurn) {
  gpus_ = {"4", "6"};
  const auto commands = Make("workers = 3\nworker_command = ['sh']");
  ASSERT_TRUE(commands.ok()) << commands.status().message();
  EXPECT_EQ((*commands)[1].environment.back(), "CUDA_VISIBLE_DEVICES=4");
  EXPECT_EQ((*commands)[2].environment.back(), "CUDA_VISIBLE_DEVICES=6");
  EXPECT_EQ((*commands)[3].environment.back(), "CUDA_VISIBLE_DEVICES=4");
}

TEST_F(CommandsTest, WorkersNeedSomethingThatTheyCanRun) {
  EXPECT_TRUE(Make("workers = 0").ok());
  EXPECT_TRUE(Make(R"(worker_command = ["sh"])").ok());
  const std::pair<const char*, const char*> cases[] = {
      {"", "model.kind"},
      {R"(worker_command = ["train.sh"])", "write ./train.sh"},
      {R"(worker_command = ["./notes.txt"])", "Permission denied"},
      {R"(worker_command = ["./"])", "Is a directory"},
      {R"(worker_command = ["./missing"])", "job.toml:2: cluster.worker_command"},
  };
  for (const auto& [cluster, complaint] : cases) {
    const Status status = Make(cluster).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << cluster;
    EXPECT_NE(status.message().find(complaint), std::string::npos) << status.message();
  }
}

}  // namespace
}  // namespace pawl::run
