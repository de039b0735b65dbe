// What `pawl launch` refuses, and how it spells. tests/cluster runs what it prints.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tools/pawl/launch/kubernetes.h"
#include "tools/pawl/launch/quoting.h"
#include "tools/pawl/launch/slurm.h"

namespace pawl::launch {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::MatchesRegex;
using testing::Not;

Result<Request> RequestWith(std::vector<std::string> overrides) {
  return ReadRequest("cluster.worker_command = ['train']", {"/jobs/a.toml", std::move(overrides)});
}

Result<std::string> ScriptWith(std::vector<std::string> overrides) {
  return SlurmScript(*RequestWith(std::move(overrides)), "/bin/pawl", "/home");
}

Manifests ManifestsWith(std::vector<std::string> overrides) {
  return *KubernetesManifests(*RequestWith(std::move(overrides)), "secret");
}

TEST(LaunchKubernetesTest, EachWorkerGetsAShardBesideItUnlessTheJobSaysOtherwise) {
  const auto yaml = [](const std::string& more) {
    return ManifestsWith({"cluster.workers=5", "launch.worker.tolerations=['gpu']", more}).yaml;
  };
  const auto has_shards = [](int count) {
    return testing::ContainsRegex(
        fmt::format("-shard\n[^-]*(-[a-z0-9][^-]*)*completions: {}\n", count));
  };
  EXPECT_THAT(yaml("run.seed=1"),
              AllOf(has_shards(5), HasSubstr("cluster.shards=5"), HasSubstr("podAffinity:"),
                    testing::ContainsRegex("key: \"gpu\".*key: \"gpu\"")));
  for (const char* sized :
       {"cluster.shards=1", "launch.shard.memory=32G", "cluster.table_memory=1G"})
    EXPECT_THAT(yaml(sized), AllOf(has_shards(1), HasSubstr("podAffinity:")));
  for (const char* placed : {"cluster.replicas=2", "launch.shard.node_selector={pool='stable'}"})
    EXPECT_THAT(yaml(placed), AllOf(has_shards(1), Not(HasSubstr("podAffinity:"))));
}

TEST(LaunchRequestTest, SizesArePowersOf1024) {
  EXPECT_EQ(RequestWith({"launch.shard.memory=512M"})->shard.memory_mib, 512);
  EXPECT_EQ(RequestWith({"launch.worker.memory=32Gi"})->worker.memory_mib, 32 << 10);
  EXPECT_EQ(RequestWith({"launch.volume_size=2T"})->volume_mib, 2 << 20);
  EXPECT_EQ(RequestWith({})->worker.memory_mib, std::nullopt);
}

TEST(LaunchRequestTest, ABadSizeIsRefusedByItsOrigin) {
  for (const std::string size :
       {"32", "G", "0G", "-1G", "1.5G", "1g", "1GB", "1i", "9999999999G"}) {
    const Status status = RequestWith({"launch.worker.memory=" + size}).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << size;
    EXPECT_THAT(status.message(), HasSubstr("override 'launch.worker.memory=" + size));
  }
}

TEST(LaunchKubernetesTest, WithAStoreNothingMayBeLookedForOnAVolume) {
  const auto refusal = [](std::vector<std::string> overrides) {
    return KubernetesManifests(*RequestWith(std::move(overrides)), "secret").status().message();
  };
  const std::string store = "checkpoint.store=s3://b/a";
  const std::string beside = "model.init_from=/jobs/w.safetensors";
  EXPECT_THAT(refusal({store, beside}), HasSubstr("no volume for this"));
  EXPECT_THAT(refusal({store, beside, "launch.volume_claim=mine"}), IsEmpty());
  EXPECT_THAT(refusal({store, "model.init_from=s3://b/w.safetensors"}), IsEmpty());
  EXPECT_THAT(refusal({"checkpoint.store=/elsewhere"}), HasSubstr("share only the volume"));
}

TEST(LaunchRequestTest, WorkersNeedSomethingToRun) {
  EXPECT_THAT(RequestWith({"cluster.worker_command=[]"}).status().message(),
              HasSubstr("nothing to run"));
  EXPECT_TRUE(RequestWith({"cluster.worker_command=[]", "cluster.workers=0"}).ok());
}

TEST(LaunchRequestTest, TheNameIsAShortLabelThatTellsRunFoldersApart) {
  EXPECT_THAT(RequestWith({"run.dir=/My <run>_2"})->name,
              MatchesRegex("pawl-my-run-2-[0-9a-f]{8}"));
  EXPECT_THAT(RequestWith({"run.dir=/日本"})->name, MatchesRegex("pawl-[0-9a-f]{8}"));
  const std::string longest = RequestWith({"run.dir=/" + std::string(200, 'x')})->name;
  EXPECT_LE((longest + "-worker-16383-abcde").size(), 63);
  EXPECT_NE(RequestWith({"run.dir=/a/run"})->name, RequestWith({"run.dir=/b/run"})->name);
  EXPECT_EQ(RequestWith({"cluster.workers=9"})->name, RequestWith({})->name);
}

TEST(LaunchQuotingTest, ABashWordIsOnOneLine) {
  EXPECT_EQ(BashWord("/a/b.toml"), "/a/b.toml");
  EXPECT_EQ(BashWord(""), "''");
  EXPECT_EQ(BashWord("$a <b>"), "'$a <b>'");
  EXPECT_EQ(BashWord("'\n1\\"), R"($'\047\0121\134')");
}

TEST(LaunchQuotingTest, YamlIsAsciiAndRefusesWhatIsNotUtf8) {
  EXPECT_EQ(*YamlString("é😀\t\"", 0), R"("\u00e9\U0001f600\u0009\"")");
  for (const char* text :
       {"\x80", "\xc3", "\xc3(", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_EQ(YamlString(text, 0).status().code(), Status::Code::kBadInput);
  }
}

TEST(LaunchSlurmTest, EachRoleAsksForItsOwnResources) {
  EXPECT_THAT(*ScriptWith({"launch.shard.cpus=3", "launch.shard.memory=1G", "launch.worker.gpus=4",
                           "launch.worker.memory=2G", "cluster.min_workers=5"}),
              AllOf(HasSubstr("#SBATCH --cpus-per-task=3\n#SBATCH --mem-per-cpu=342M\n"),
                    HasSubstr(" --gpus-per-task=4 --mem=2048M)"),
                    HasSubstr("min_workers=2\nworkers_in_a_task=4\n")));
}

TEST(LaunchSlurmTest, RefusesWhatSbatchWouldMisread) {
  for (const char* bad : {R"(launch.shard.slurm_args=["--comment=a\nb"])",
                          R"(launch.worker.slurm_args=["-p", "gpu"])", "cluster.coordinator=a:1"}) {
    const Status status = ScriptWith({bad}).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << bad;
    EXPECT_THAT(status.message(), HasSubstr("override '"));
  }
}

TEST(LaunchKubernetesTest, TheRunFolderIsAlwaysOnTheVolume) {
  const Manifests inside = ManifestsWith({"launch.shard.image=i", "run.dir=/jobs/b/c"});
  EXPECT_THAT(inside.yaml, HasSubstr(R"(run.dir=\"/job/b/c\")"));
  EXPECT_THAT(inside.warnings, IsEmpty());
  const Manifests outside = ManifestsWith({"run.dir=/scratch/c"});
  EXPECT_THAT(outside.yaml, HasSubstr(R"(run.dir=\"/job/runs/c\")"));
  EXPECT_THAT(outside.warnings, ElementsAre(HasSubstr("/job/runs/c"), HasSubstr("pawl:local")));
}

TEST(LaunchKubernetesTest, ColdRowsGoToTheNodesDiskOrItWarns) {
  const Manifests local = ManifestsWith(
      {"launch.shard.image=i", "cluster.table_memory=1G", "cluster.scratch_dir=/cold"});
  EXPECT_THAT(local.yaml, HasSubstr(R"({name: scratch, mountPath: "/cold"})"));
  EXPECT_THAT(local.yaml, HasSubstr("{name: scratch, emptyDir: {}}"));
  EXPECT_THAT(local.warnings, IsEmpty());
  EXPECT_THAT(ManifestsWith({"launch.shard.image=i", "cluster.table_memory=1G"}).warnings,
              ElementsAre(HasSubstr("cluster.scratch_dir")));
}

TEST(LaunchKubernetesTest, LeavesOutWhatTheUserBrings) {
  EXPECT_THAT(ManifestsWith({"launch.volume_claim=mine", "cluster.workers=0"}).yaml,
              AllOf(HasSubstr(R"(claimName: "mine")"), Not(HasSubstr("kind: PersistentVolume")),
                    Not(HasSubstr("fsGroup")), Not(HasSubstr("--role=worker"))));
}

}  // namespace
}  // namespace pawl::launch
