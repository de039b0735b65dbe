#include "tools/pawl/run/local_role/local_role.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <map>

namespace pawl::run {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Variables = std::map<std::string, std::string>;

Environment EnvironmentOf(Variables variables) {
  return [variables = std::move(variables)](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  };
}

LoadedJob JobOfThreeShards(const std::string& more = "") {
  return *ParseJob("[cluster]\nshards = 3\n" + more, {"job.toml"});
}

Result<LocalRole> ChooseRole(const RoleFlags& flags, Variables variables = {}) {
  return LocalRole::Choose(flags, JobOfThreeShards(), EnvironmentOf(std::move(variables)));
}

TEST(Placement, AShardsIndexComesFromTheFlagOrTheScheduler) {
  const Variables cases[] = {
      {{"SLURM_PROCID", "2"}},
      {{"OMPI_COMM_WORLD_RANK", "2"}, {"SLURM_PROCID", ""}},
      {{"OMPI_COMM_WORLD_RANK", "2"}, {"SLURM_PROCID", "0"}},
      {{"OMPI_COMM_WORLD_RANK", ""}, {"SLURM_PROCID", "2"}},
      {{"JOB_COMPLETION_INDEX", "2"}, {"SLURM_PROCID", "2"}, {"TF_CONFIG", "{}"}},
      {{"TF_CONFIG", R"({"task": {"type": "ps", "index": 2}})"}},
      {{"TF_CONFIG", R"({"task": {"index": "2"}})"}},
  };
  for (const Variables& variables : cases) {
    EXPECT_EQ(ChooseRole({"shard"}, variables)->child_list.Name(0), "shard 2");
    EXPECT_EQ(ChooseRole({"shard", 1}, variables)->child_list.Name(0), "shard 1");
  }
}

TEST(Placement, MistakesAreNamed) {
  const struct {
    RoleFlags flags;
    Variables variables;
    const char* complaint;
  } cases[] = {
      {{"chief"}, {}, "not 'chief'"},
      {{.index = 0}, {}, "--index needs --role"},
      {{.workers = 2}, {}, "cluster.workers"},
      {{.role = "worker", .workers = 0}, {}, "--workers must be"},
      {{.role = "worker", .listen = "a:1"}, {}, "--listen needs --role shard"},
      {{.role = "shard", .index = 0, .advertise = "a"}, {}, "--advertise: 'a'"},
      {{.role = "shard", .index = 0, .listen = "a:1", .listen_fd = 9}, {}, "either"},
      {{.role = "shard", .index = 0, .listen_fd = 999}, {}, "descriptor 999"},
      {{"shard"}, {{"TF_CONFIG", R"({"task": 3})"}}, "needs an index"},
      {{"shard"}, {{"SLURM_PROCID", "3"}}, "no shard 3"},
      {{"shard"}, {{"SLURM_PROCID", "1x"}}, "SLURM_PROCID is '1x'"},
      {{"shard"}, {{"TF_CONFIG", "{"}}, "not a JSON object"},
      {{"shard"}, {{"TF_CONFIG", R"({"task": {"index": -1}})"}}, "task.index is '-1'"},
      {{"worker"},
       {{"JOB_COMPLETION_INDEX", "0"}, {"OMPI_COMM_WORLD_RANK", "1"}},
       "OMPI_COMM_WORLD_RANK is 1, but JOB_COMPLETION_INDEX is 0"},
  };
  for (const auto& [flags, variables, complaint] : cases) {
    const Status status = ChooseRole(flags, variables).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << complaint;
    EXPECT_THAT(status.message(), HasSubstr(complaint));
  }
}

TEST(Placement, WorkersFollowTheGpusAndHaveNamesOfTheirOwn) {
  const ChildList first = ChooseRole({"worker", 5}, {{"CUDA_VISIBLE_DEVICES", "4,6"}})->child_list;
  const ChildList second = ChooseRole({"worker", 5}, {{"CUDA_VISIBLE_DEVICES", ""}})->child_list;
  EXPECT_EQ(first.size(), 2);
  EXPECT_EQ(second.size(), 1);
  EXPECT_TRUE(first.Name(1).starts_with("worker-5.1-"));
  EXPECT_NE(first.Name(0), second.Name(0));
}

TEST(Placement, GpusAreTheInheritedOnesOrElseTheDeviceFiles) {
  const Path devices = Path(testing::TempDir()) / fmt::format("pawl-devices-{}", getpid());
  std::filesystem::create_directories(devices);
  for (const char* name : {"nvidia2", "nvidia7", "nvidiactl", "nvidia-uvm", "null"}) {
    std::ofstream(devices / name) << "";
  }
  const auto given = [&](const char* value) {
    return VisibleGpus(EnvironmentOf({{"CUDA_VISIBLE_DEVICES", value}}), devices);
  };
  EXPECT_THAT(VisibleGpus(EnvironmentOf({}), devices), ElementsAre("0", "1"));
  EXPECT_THAT(given("3, GPU-ab,MIG-cd,-1,4"), ElementsAre("3", "GPU-ab", "MIG-cd"));
  EXPECT_THAT(given(""), ElementsAre());
  EXPECT_THAT(given("NoDevFiles"), ElementsAre());
  std::filesystem::remove_all(devices);
  EXPECT_THAT(VisibleGpus(EnvironmentOf({}), devices), ElementsAre());
}

TEST(Placement, OnlyShardZerosHostDialsTheCoordinatorFromWithin) {
  const proto::Job job = JobOfThreeShards("coordinator = 'service:7000'").settings;
  const auto seen = [&](const RoleFlags& flags) {
    return ChooseRole(flags)->AsSeenFromHere(job).cluster();
  };
  EXPECT_EQ(seen({"shard", 1}).coordinator(), "service:7000");
  EXPECT_EQ(seen({"shard", 0}).coordinator(), "tcp://127.0.0.1:7000");
  EXPECT_EQ(seen({"shard", 0}).encrypt(), proto::ClusterSettings::TRUE);
  EXPECT_EQ(seen({.role = "shard", .index = 0, .listen = "192.0.2.1:0"}).coordinator(),
            "tcp://192.0.2.1:7000");
}

}  // namespace
}  // namespace pawl::run
