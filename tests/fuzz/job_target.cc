#include <glog/logging.h>

#include <sstream>

#include "common/job/changes.h"
#include "common/job/format.h"
#include "common/job/job.h"
#include "common/job/schema.h"
#include "common/model/plan.h"
#include "common/protocol/timing.h"
#include "tests/fuzz/target.h"

namespace pawl::fuzz {
namespace {

// A comment to TOML. The rest of its line is an override.
constexpr std::string_view kOverrideMark = "#set ";

constexpr std::string_view kFullJob = R"([run]
dir = "~/runs/../a"
seed = 1_000
[cluster]
shards = 2
worker_command = ["python", "train.py"]
coordinator = "[::1]:7000"
encrypt = true
[data]
train = 'data\train.gz'
train_labels = "labels"
[model]
kind = "mlp"
hidden = [4, 2]
[train]
steps = 1e3
clip_norm = 0.5
[optimizer]
kind = "adamw"
betas = [0.9, 0.99]
schedule = "cosine"
[[optimizer.group]]
match = "w*"
frozen = true
[faults]
heartbeat_timeout = "1m30s"
)";

// What a run derives from a job that was accepted.
void UseJob(const proto::Job& job) {
  const Result<std::vector<JobChange>> changes = CompareJobs(job, job);
  CHECK(changes.ok() && changes->empty());
  std::ignore = CompareJobs(proto::Job(), job);
  CHECK(Timing(job.faults()).beat > Duration());
  proto::ModelSpec model;
  model.set_samples(10);
  model.add_tensors()->set_name("weight");
  if (const auto plan = Plan::Make(job, model); plan.ok()) {
    CHECK_GT((*plan)->batching.total_steps(), 0U);
    CHECK_GT((*plan)->batching.Slices((*plan)->batching.total_steps() - 1), 0U);
  }
}

bool RunJob(std::string_view text) {
  JobSource source = {.file = "/job/job.toml", .overrides_dir = "/job"};
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(kOverrideMark)) continue;
    source.overrides.push_back(line.substr(kOverrideMark.size()));
  }
  const Result<LoadedJob> job = ParseJob(text, source);
  if (job.ok()) UseJob(job->settings);
  CHECK(job.ok() || job.status().code() == Status::Code::kBadInput) << job.status().message();
  return job.ok();
}

std::vector<Seed> JobSeeds() {
  std::string wide = "\xff\xfe";
  for (const char c : std::string_view("[run]\r\nseed = 1\r\n")) wide += {c, '\0'};
  return {{"full", std::string(kFullJob)},
          {"utf16", wide},
          {"overrides",
           "train.steps = 5\n#set train.epochs=2\n#set run.dir=a/b\n#set checkpoint.interval=2s\n"
           "#set optimizer.group=[{match = [\"*\"], kind = \"sgd\"}]\n"},
          {"misspelt", "[trian]\nepoch = 1\n", false}};
}

void AddJobWords(const google::protobuf::Descriptor& section, const std::string& section_key,
                 std::vector<std::string>& words) {
  for (const JobField* field : FieldsOf(section)) {
    const std::string key = JoinKey(section_key, field->name());
    if (field->message_type() != nullptr) {
      words.push_back(fmt::format(fmt::runtime(field->is_repeated() ? "[[{}]]\n" : "[{}]\n"), key));
      AddJobWords(*field->message_type(), key, words);
      continue;
    }
    words.push_back(field->name() + " = ");
    words.push_back(fmt::format("\n{}{}=", kOverrideMark, key));
    const google::protobuf::EnumDescriptor* choices = field->enum_type();
    for (int i = 0; choices != nullptr && i < choices->value_count(); ++i) {
      words.push_back(ChoiceName(*choices->value(i)));
    }
  }
}

std::vector<std::string> JobDictionary() {
  std::vector<std::string> words = {
      "true",    "false", "nan", "-inf",       "1e308",   "9223372036854775807", "0x", "ms",
      "\\u00e9", "'''",   "{}",  "1979-05-27", "07:32:00"};
  AddJobWords(*proto::Job::descriptor(), "", words);
  return words;
}

}  // namespace

const Target kJobTarget = {"job", RunJob, JobSeeds, JobDictionary};

}  // namespace pawl::fuzz
