#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/job/job.h"

namespace pawl {
namespace {

struct RefusedJob {
  std::string input;
  const char* start;  // Of the message.
  const char* cause;  // Anywhere in it.
};

void ExpectRefusal(const Status& status, const RefusedJob& test) {
  SCOPED_TRACE(test.input.substr(0, 200) + "\n=> " + status.message());
  EXPECT_EQ(status.code(), Status::Code::kBadInput);
  EXPECT_TRUE(status.message().starts_with(test.start)) << test.start;
  EXPECT_NE(status.message().find(test.cause), std::string::npos) << test.cause;
}

void ExpectFilesRefused(std::initializer_list<RefusedJob> cases) {
  for (const RefusedJob& test : cases) ExpectRefusal(ParseJob(test.input, {"j"}).status(), test);
}

TEST(JobErrorTest, UnknownNamesGetTheNearestKnownOne) {
  ExpectFilesRefused({
      {"\n[trian]\nepochs = 1", "j:2: trian: unknown section", "[train]?"},
      {"[Checkpoints]", "j:1: Checkpoints: unknown section", "[checkpoint]?"},
      {"[[group]]\nmatch = 'a'", "j:1: group: unknown section", "[[optimizer.group]]?"},
      {"[train]\nepoch = 1", "j:2: train.epoch: unknown key", "train.epochs?"},
      {"[train]\nbatch-size = 1", "j:2: train.batch-size: ", "train.batch_size?"},
      {"[train]\nlr = 1", "j:2: train.lr: ", "optimizer.lr?"},
      {"[train]\nkind = 1", "j:2: train.kind: ", "model.kind or optimizer.kind"},
      {"seed = 1", "j:1: seed: ", "run.seed?"},
      {"[optimizer]\nlearning_rate = 1", "j:2: optimizer.learning_rate: ", "optimizer.lr?"},
      {"[cluster]\nnum_workers = 1", "j:2: cluster.num_workers: ", "cluster.workers?"},
      {"[checkpoint]\nzzz = 1", "j:2: checkpoint.zzz: ", "interval, every_steps, keep"},
      {"[[optimizer.group]]\nfrozn = true", "j:2: optimizer.group.frozn: ", "group.frozen?"},
      {"[run]\nzz = 1\naa = 1", "j:2: run.zz: ", "unknown key"},
  });
}

TEST(JobErrorTest, ANameThatIsNearNoKeyGetsItsSectionsKeysAndNoGuess) {
  for (const std::string key :
       {"train.moderator", "train.dropout", "train.gradient_accumulation_steps", "data.direction",
        "model.pretrained", "optimizer.amsgrad", "cluster.gpu_type", "run.name"}) {
    const std::string message = ParseJob(key + " = 1", {"j"}).status().message();
    EXPECT_THAT(message, testing::HasSubstr(key + ": unknown key; the keys here are "));
  }
  ExpectFilesRefused({{"[logging]", "j:1: logging: unknown section", "the sections are run, "}});
}

TEST(JobErrorTest, WrongValuesSayWhatIsExpected) {
  ExpectFilesRefused({
      {"train = 1", "j:1: train: ", "a section"},
      {"[[train]]", "j:1: train: ", "a section"},
      {"[optimizer.group]\nmatch = 'a'", "j:1: optimizer.group: ", "[[optimizer.group]]"},
      {"optimizer.group = [1]", "j:1: optimizer.group: ", "[[optimizer.group]]"},
      {"[train]\nepochs = '3'", "j:2: train.epochs: ", R"(a whole number, not "3")"},
      {"train.epochs = 2.5", "j:1: train.epochs: ", "a whole number, not 2.5"},
      {"train.epochs = true", "j:1: train.epochs: ", "a whole number, not true"},
      {"train.epochs = 0", "j:1: train.epochs: ", "at least 1, not 0"},
      {"train.epochs = inf", "j:1: train.epochs: ", "finite"},
      {"run.seed = -1", "j:1: run.seed: ", "at least 0"},
      {"run.seed = 1e30", "j:1: run.seed: ", "written in digits"},
      {"run.seed = 2024-01-01", "j:1: run.seed: ", "not a date"},
      {"checkpoint.keep = 4294967296", "j:1: checkpoint.keep: ", "at most 4294967295"},
      {"cluster.shards = 1025", "j:1: cluster.shards: ", "at most 1024"},
      {"optimizer.lr = nan", "j:1: optimizer.lr: ", "finite"},
      {"optimizer.lr = inf", "j:1: optimizer.lr: ", "finite"},
      {"optimizer.lr = [1]", "j:1: optimizer.lr: ", "a number, not a list"},
      {"optimizer.eps = 0", "j:1: optimizer.eps: ", "above 0"},
      {"optimizer.betas = [0.9, 1]", "j:1: optimizer.betas: item 2: ", "below 1"},
      {"optimizer.kind = 'lion'", "j:1: optimizer.kind: ", R"("sgd", "adam", "adamw")"},
      {"cluster.transport = 'transport_tcp'", "j:1: cluster.transport: ", R"("auto", "tcp")"},
      {"cluster.encrypt = 1", "j:1: cluster.encrypt: ", R"("auto", true, false)"},
      {"data.shuffle = 'yes'", "j:1: data.shuffle: ", "true or false"},
      {"model.hidden = 128", "j:1: model.hidden: ", "a list of numbers"},
      {"cluster.worker_command = 'python a.py'", "j:1: cluster.worker_command: ", "a list"},
      {R"(cluster.worker_command = ["a\u0000"])", "j:1: cluster.worker_command: ", "NUL"},
      {"run.dir = 3", "j:1: run.dir: ", "a string"},
      {"run.dir = ''", "j:1: run.dir: ", "empty"},
      {"checkpoint.interval = 'soon'", "j:1: checkpoint.interval: ", "a duration"},
      {"faults.heartbeat_timeout = '50ms'", "j:1: faults.heartbeat_timeout: ", "at least 0.1s"},
  });
}

TEST(JobErrorTest, SettingsMustAgree) {
  const std::string csv = "data.format = 'csv'\ndata.train = 'a'\ndata.label = 'y'\n";
  const std::string data = "data = {train = 'a', train_labels = 'b'}\n";
  ExpectFilesRefused({
      {"[train]\nepochs = 1\nsteps = 2", "j:3: train.steps: ", "j:2: train.epochs"},
      {"optimizer.nesterov = true", "j:1: optimizer.nesterov: ", "momentum"},
      {"optimizer.betas = [0.9]", "j:1: optimizer.betas: ", "two values"},
      {"optimizer.betas = []", "j:1: optimizer.betas: ", "two values"},
      {"optimizer.schedule = 'step'", "j:1: optimizer.schedule: ", "decay_every_steps"},
      {"optimizer.min_lr = 0.1", "j:1: optimizer.min_lr: ", "at most optimizer.lr"},
      {"[[optimizer.group]]\nmatch = 'a'\n[[optimizer.group]]", "j:3: optimizer.group: ", "match"},
      {"[[optimizer.group]]\nmatch = []", "j:1: optimizer.group: ", "match"},
      {"model.kind = 'linear'", "j:1: model.kind: ", "data.train"},
      {"model.kind = 'linear'\ndata.train = 'a'", "j:2: data.train: ", "train_labels"},
      {"data.train = ['a', 'b']", "j:1: data.train: ", "exactly one"},
      {"data.eval = ['a', 'b']", "j:1: data.eval: ", "exactly one"},
      {"data.eval = 'a'", "j:1: data.eval: ", "eval_labels"},
      {"data.eval_labels = 'a'", "j:1: data.eval_labels: ", "needs data.eval"},
      {data + "model.kind = 'mlp'", "j:2: model.kind: ", "model.hidden"},
      {data + "model = {kind = 'linear', hidden = [1]}", "j:2: model.hidden: ", "only for"},
      {"model.hidden = [1]", "j:1: model.hidden: ", "only for"},
      {"data.label = 'y'", "j:1: data.label: ", "only for data.format = \"csv\""},
      {"data.positive = ['y']", "j:1: data.positive: ", "only for"},
      {"data = {format = 'libsvm', numeric = ['x']}", "j:1: data.numeric: ", "only for"},
      {csv + "data.train_labels = 'a'", "j:4: data.train_labels: ", "only for"},
      {csv + "data.delimiter = ', '", "j:4: data.delimiter: ", "one ASCII character"},
      {csv + "data.delimiter = '\"'", "j:4: data.delimiter: ", "no quote"},
      {csv + "data.delimiter = 'tab'", "j:4: data.delimiter: ", "several marks"},
      {"data = {format = 'parquet', delimiter = ','}", "j:1: data.delimiter: ", "only for"},
      {"data = {format = 'libffm', weight = 'w'}", "j:1: data.weight: ", "only for"},
      {csv + "data.list_separator = ''", "j:4: data.list_separator: ", "empty"},
      {csv + "data.weight = 'Y'", "j:4: data.weight: ", "is the label"},
      {csv + "data.columns = ['y']\ndata.group = 'g'", "j:5: data.group: ", "not in data.columns"},
      {csv + "data.categorical = ['c']\ndata.lists = ['c']", "j:5: data.lists: ", "too"},
      {csv + "data.lists = ['c']\nmodel.kind = 'mlp'", "j:5: model.kind: ", "only numbers"},
      {data + "model = {kind = 'linear', loss = 'mse'}", "j:2: model.loss: ", "not for idx"},
      {csv + "data.group = 'g'\ndata.numeric = ['x']\nmodel = {kind = 'linear', loss = 'mse'}",
       "j:4: data.group: ", "gauc"},
      {csv + "data.positive = ['1']\ndata.numeric = ['x']\nmodel = {kind = 'linear', loss = 'mse'}",
       "j:4: data.positive: ", "two classes"},
      {csv + "data.numeric = ['x', 'x']", "j:4: data.numeric: ", "'x' twice"},
      {csv + "data.numeric = ['']", "j:4: data.numeric: ", "empty"},
      {csv + "data.categorical = ['Y']", "j:4: data.categorical: ", "is the label"},
      {csv + "data.columns = ['x']", "j:3: data.label: ", "'y' is not in data.columns"},
      {csv + "model.kind = 'linear'", "j:1: data.format: ", "data.numeric or data.categorical"},
      {"data = {format = 'csv', train = 'a'}\nmodel.kind = 'linear'",
       "j:1: data.format: ", "data.label"},
      {csv + "data.categorical = ['c']\nmodel.kind = 'mlp'", "j:5: model.kind: ", "only numbers"},
      {csv + "data.numeric = ['x']\nmodel.kind = 'deepfm'", "j:5: model.kind: ", "needs ids"},
      {data + "model.kind = 'deepfm'", "j:2: model.kind: ", "needs ids"},
      {"model.init_exclude = 'a'", "j:1: model.init_exclude: ", "init_from"},
      {"cluster.worker_command = ['']", "j:1: cluster.worker_command: ", "program"},
  });
  for (const std::string address : {"h", "h:", ":1", "h:0", "h:65536", "h:-1", "h:1x", "a b:1",
                                    "::1:80", "[::1]", "[h]:1", "tcp://h:1"}) {
    ExpectFilesRefused(
        {{"cluster.coordinator = '" + address + "'", "j:1: cluster.coordinator: ", "HOST:PORT"}});
  }
}

TEST(JobErrorTest, TextThatIsNotTomlGetsAdvice) {
  std::string deep_key;
  for (int i = 0; i < 100000; ++i) deep_key += "a.";
  ExpectFilesRefused({
      {"[optimizer]\r\nkind = adam\r\n", "j:2: optimizer.kind: ", "need quotes"},
      {"[faults]\nstall_timeout = 10s", "j:2: faults.stall_timeout: ", "need quotes"},
      {"[optimizer]\nlr = 0,01", "j:2: optimizer.lr: ", "numbers look like"},
      {"[data]\nshuffle = True", "j:2: data.shuffle: ", "lower case"},
      {"[run]\ndir = \u201cx\u201d", "j:2: run.dir: ", "straight quotes"},
      {"[run]\nseed = 1\nseed = 2", "j:3: run.seed: ", "redefine"},
      {"[model]\nhidden = [\n1,\n2 3]", "j:4: model.hidden: ", ""},
      {R"(data.train = "C:\Users\me\x.gz")", "j:1: data.train: ", "a backslash starts an escape"},
      {R"(data.train = "data\images.gz")", "j:1: data.train: ", "a backslash starts an escape"},
      // Valid TOML, in which \t is a tab.
      {R"(data.train = "data\train.gz")", "j:1: data.train: ", "a backslash starts an escape"},
      {R"(data.train = 'C:\data\x.gz')", "j:1: data.train: ", "Windows drive"},
      {"[run]\n# caf\xe9\n", "j:2: ", "save the file as UTF-8"},
      {std::string("[\0r\0u\0n\0]\0", 10), "j:1: ", "save the file as UTF-8"},
      {"\xff\xfe[", "j:1: ", "not UTF-16LE"},
      {deep_key + "a = 1", "j: ", "dots"},
  });
}

TEST(JobErrorTest, ABadOverrideIsNamed) {
  const std::pair<std::string, const char*> cases[] = {
      {"train.epochs", "section.key=value"},
      {"train=1", "section.key=value"},
      {"=1", "unknown key"},
      {"lr=1", "optimizer.lr?"},
      {"trian.epochs=1", "[train]?"},
      {"train.epoch=1", "train.epochs?"},
      {"train.epochs=", "no value"},
      {"train.epochs=0", "at least 1"},
      {"train.epochs=ten", "a whole number"},
      {"train.epochs.x=1", "as a whole"},
      {"run.seed=99999999999999999999", "at most 9223372036854775807"},
      {"optimizer.lr=nan", "finite"},
      {"optimizer.kind=1", "one of"},
      {"optimizer.min_lr=5", "at most optimizer.lr"},
      {"optimizer.group.frozen=true", "as a whole"},
      {"optimizer.group=[{mach='a'}]", "optimizer.group.match?"},
      {"model.hidden=256,128", "a list"},
      {"model.init_exclude=[a,b]", "quotes"},
      {"run.dir=\"open", "string"},
  };
  for (const auto& [argument, cause] : cases) {
    const std::string start = "override '" + argument + "': ";
    ExpectRefusal(ParseJob("", {"j", {argument}}).status(), {argument, start.c_str(), cause});
  }
  ExpectRefusal(ParseJob("optimizer.min_lr = 0.005", {"j", {"optimizer.lr=0.001"}}).status(),
                {"", "j:1: optimizer.min_lr: ", "override 'optimizer.lr=0.001'"});
}

}  // namespace
}  // namespace pawl
