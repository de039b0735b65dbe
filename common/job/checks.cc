#include "common/job/checks.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>
#include <span>
#include <tuple>

#include "common/base/strings.h"
#include "common/job/changes.h"

namespace pawl {
namespace {

bool IsHostAndPort(std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon == address.npos) return false;
  const std::string_view host = address.substr(0, colon);
  const std::string_view digits = address.substr(colon + 1);
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (error != std::errc() || end != digits.data() + digits.size() || port == 0) return false;
  if (host.starts_with('[') && host.ends_with(']')) {
    const std::string_view inside = host.substr(1, host.size() - 2);
    const std::string without_zone(inside.substr(0, inside.find('%')));
    in6_addr parsed;
    return inet_pton(AF_INET6, without_zone.c_str(), &parsed) == 1;
  }
  return !host.empty() && std::ranges::all_of(host, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  });
}

struct JobRule {
  bool broken;
  std::string_view key;    // Is set whenever the rule is broken.
  std::string_view other;  // The other key involved, if any.
  std::string complaint;
};

Status FirstBrokenRule(const LoadedJob& job, std::span<const JobRule> rules) {
  for (const JobRule& rule : rules) {
    if (!rule.broken) continue;
    const std::string see =
        job.origins.contains(rule.other) ? fmt::format(" (see {})", job.Where(rule.other)) : "";
    return Status::BadInput(rule.complaint + see).Within(job.Where(rule.key));
  }
  return {};
}

bool IsDelimiter(std::string_view text) {
  if (text == "\t" || text == "\\t") return true;
  if (text.size() > 1) {
    return std::ranges::all_of(
        text, [](unsigned char c) { return std::ispunct(c) != 0 && c != '"' && c != '\\'; });
  }
  return text.size() == 1 && text[0] != '"' && text[0] > 0 && text[0] != '\n' && text[0] != '\r';
}

Status CheckColumnNames(const LoadedJob& job) {
  const proto::DataSettings& data = job.settings.data();
  std::set<std::string> columns;
  for (const std::string& name : data.columns()) columns.insert(LowerCase(TrimBlanks(name)));
  const auto unknown = [&](std::string_view key, const std::string& name) {
    return JobRule{!columns.empty() && !columns.contains(LowerCase(TrimBlanks(name))), key,
                   "data.columns", fmt::format("'{}' is not in data.columns", Excerpt(name))};
  };
  const auto same = [](const std::string& a, const std::string& b) {
    return SameIgnoringCase(TrimBlanks(a), TrimBlanks(b));
  };
  const std::set<std::string_view> categorical(data.categorical().begin(),
                                               data.categorical().end());
  for (const auto& [key, names] : {std::pair("data.numeric", &data.numeric()),
                                   std::pair("data.categorical", &data.categorical()),
                                   std::pair("data.lists", &data.lists())}) {
    std::set<std::string_view> seen;
    for (const std::string& name : *names) {
      const JobRule rules[] = {
          {TrimBlanks(name).empty(), key, "", "a column's name cannot be empty"},
          {!seen.insert(name).second, key, "", fmt::format("has '{}' twice", Excerpt(name))},
          {same(name, data.label()), key, "data.label",
           fmt::format("'{}' is the label, and cannot be a feature too", Excerpt(name))},
          {names == &data.lists() && categorical.contains(name), key, "data.categorical",
           fmt::format("'{}' cannot be in data.categorical too", Excerpt(name))},
          MayBePattern(name) ? JobRule{} : unknown(key, name),
      };
      PAWL_RETURN_IF_ERROR(FirstBrokenRule(job, rules));
    }
  }
  for (const auto& [key, set, name] : {std::tuple("data.label", data.has_label(), &data.label()),
                                       std::tuple("data.weight", data.has_weight(), &data.weight()),
                                       std::tuple("data.group", data.has_group(), &data.group())}) {
    if (!set) continue;
    const JobRule rules[] = {
        {TrimBlanks(*name).empty(), key, "", "a column's name cannot be empty"},
        {name != &data.label() && same(*name, data.label()), key, "data.label",
         fmt::format("'{}' is the label", Excerpt(*name))},
        unknown(key, *name),
    };
    PAWL_RETURN_IF_ERROR(FirstBrokenRule(job, rules));
  }
  return {};
}

// That the keys of [data] suit its format, and the format suits the model.
Status CheckDataFormat(const LoadedJob& job) {
  const proto::DataSettings& data = job.settings.data();
  const proto::ModelSettings& model = job.settings.model();
  const bool idx = data.format() == proto::DataSettings::IDX;
  const bool csv = data.format() == proto::DataSettings::CSV;
  const bool mlp = model.has_kind() && model.kind() == proto::ModelSettings::MLP;
  const bool deepfm = model.kind() == proto::ModelSettings::DEEPFM;
  const bool parquet = data.format() == proto::DataSettings::PARQUET;
  const bool table = csv || parquet;
  const bool has_ids = table ? !data.categorical().empty() || !data.lists().empty() : !idx;
  const bool mse = model.loss() == proto::ModelSettings::MSE;
  const std::string_view format = parquet ? R"("parquet")" : R"("csv")";
  const auto table_only = [&](bool set, std::string_view key) {
    return JobRule{set && !table, key, "data.format",
                   R"(is only for data.format = "csv" or "parquet")"};
  };
  const auto csv_only = [&](bool set, std::string_view key) {
    return JobRule{set && !csv, key, "data.format", R"(is only for data.format = "csv")"};
  };
  const auto idx_only = [&](bool set, std::string_view key) {
    return JobRule{set && !idx, key, "data.format", R"(is only for data.format = "idx")"};
  };
  const JobRule rules[] = {
      table_only(data.has_label(), "data.label"),
      csv_only(!data.columns().empty(), "data.columns"),
      csv_only(data.has_delimiter(), "data.delimiter"),
      table_only(!data.numeric().empty(), "data.numeric"),
      table_only(data.numeric_transform() == proto::DataSettings::LOG1P, "data.numeric_transform"),
      table_only(!data.categorical().empty(), "data.categorical"),
      table_only(!data.lists().empty(), "data.lists"),
      table_only(data.has_weight(), "data.weight"),
      table_only(data.has_group(), "data.group"),
      idx_only(data.has_train_labels(), "data.train_labels"),
      idx_only(data.has_eval_labels(), "data.eval_labels"),
      {idx && !data.positive().empty(), "data.positive", "data.format",
       R"(is only for data.format = "csv", "parquet", "libsvm" or "libffm")"},
      {data.has_delimiter() && !IsDelimiter(data.delimiter()), "data.delimiter", "",
       fmt::format(R"(must be one ASCII character such as "," or "\t", or several marks such as )"
                   R"("::", and no quote, not "{}")",
                   Excerpt(data.delimiter()))},
      {data.list_separator().empty(), "data.list_separator", "", "cannot be empty"},
      {table && model.has_kind() && !data.has_label(), "data.format", "",
       fmt::format("{} needs data.label, the name of the column with the labels", format)},
      {table && model.has_kind() && data.numeric().empty() && !has_ids, "data.format", "",
       fmt::format("{} needs columns in data.numeric or data.categorical, or in data.lists",
                   format)},
      {mlp && has_ids, "model.kind",
       !table                       ? "data.format"
       : data.categorical().empty() ? "data.lists"
                                    : "data.categorical",
       R"("mlp" takes only numbers; for ids, use "deepfm" or "linear")"},
      {deepfm && !has_ids, "model.kind", "data.format",
       R"("deepfm" needs ids: the libsvm or libffm format, data.categorical or data.lists)"},
      {mse && !model.has_kind(), "model.loss", "", "is for a built-in model, and needs model.kind"},
      {mse && idx, "model.loss", "data.format",
       R"("mse" is not for idx, whose labels are classes)"},
      {mse && !data.positive().empty(), "data.positive", "model.loss",
       R"(makes two classes, and model.loss = "mse" predicts a number; remove one of them)"},
      {mse && data.has_group(), "data.group", "model.loss",
       R"(is for gauc, which ranks two classes, and model.loss = "mse" has none)"},
  };
  PAWL_RETURN_IF_ERROR(FirstBrokenRule(job, rules));
  return CheckColumnNames(job);
}

bool InStore(const std::string& path, const LoadedJob& job) {
  const proto::CheckpointSettings& checkpoint = job.settings.checkpoint();
  return checkpoint.has_store() && (path + '/').starts_with(checkpoint.store() + '/');
}

}  // namespace

bool MayBePattern(std::string_view column) { return column.find_first_of("*?[") != column.npos; }

Status CheckJob(const LoadedJob& job) {
  const proto::ClusterSettings& cluster = job.settings.cluster();
  const proto::DataSettings& data = job.settings.data();
  const proto::ModelSettings& model = job.settings.model();
  const proto::OptimizerSettings& optimizer = job.settings.optimizer();
  const bool idx = data.format() == proto::DataSettings::IDX;
  const bool mlp = model.has_kind() && model.kind() == proto::ModelSettings::MLP;
  const bool deepfm = model.kind() == proto::ModelSettings::DEEPFM;
  const proto::TrainSettings& train = job.settings.train();

  PAWL_RETURN_IF_ERROR(CheckDataFormat(job));
  const JobRule rules[] = {
      {cluster.has_coordinator() && !IsHostAndPort(cluster.coordinator()), "cluster.coordinator",
       "",
       fmt::format(R"(must be HOST:PORT or [IPV6]:PORT with a port from 1 to 65535, not "{}")",
                   Excerpt(cluster.coordinator()))},
      {!cluster.worker_command().empty() && cluster.worker_command(0).empty(),
       "cluster.worker_command", "", "must start with a program's name"},
      {model.has_kind() && data.train().empty(), "model.kind", "data.train",
       "a built-in model needs data.train"},
      {idx && data.train_size() > 1, "data.train", "", "the idx format takes exactly one file"},
      {idx && data.eval_size() > 1, "data.eval", "", "the idx format takes exactly one file"},
      {idx && model.has_kind() && !data.has_train_labels(), "data.train", "",
       R"(the idx format needs data.train_labels; for a table, set data.format = "csv" or "parquet")"},
      {idx && !data.eval().empty() && !data.has_eval_labels(), "data.eval", "",
       "the idx format needs data.eval_labels"},
      {data.has_eval_labels() && data.eval().empty(), "data.eval_labels", "data.eval",
       "needs data.eval"},
      {mlp && model.hidden().empty(), "model.kind", "model.hidden",
       R"("mlp" needs model.hidden, such as [256, 128])"},
      {!mlp && !deepfm && !model.hidden().empty(), "model.hidden", "model.kind",
       R"(is only for model.kind = "mlp" or "deepfm"; remove it, or set it to [])"},
      {!model.init_exclude().empty() && !model.has_init_from(), "model.init_exclude", "",
       "needs model.init_from"},
      {model.has_continue_from() && model.has_init_from(), "model.continue_from", "model.init_from",
       "cannot be used with model.init_from"},
      {model.has_continue_from() && model.continue_from() == job.settings.run().dir(),
       "model.continue_from", "run.dir", "names this run's own folder; a run resumes without it"},
      {InStore(model.continue_from(), job), "model.continue_from", "checkpoint.store",
       "is in this run's own store; a run resumes without it, and each run needs a store of its "
       "own"},
      {InStore(model.init_from(), job), "model.init_from", "checkpoint.store",
       "is in this run's own store, which must hold nothing else"},
      {InStore(job.settings.run().dir(), job), "checkpoint.store", "run.dir",
       "must not be run.dir, or hold it"},
      {data.follow() && (idx || !model.has_kind()), "data.follow", "data.format",
       "is for a built-in model, and any format but idx; a script has run.stream"},
      {data.follow() && train.mode() == proto::TrainSettings::ASYNC, "data.follow", "train.mode",
       "needs sync mode"},
      {data.follow() && train.has_monitor() && train.eval_every_steps() == 0, "train.monitor",
       "data.follow", "needs train.eval_every_steps, since a run that follows files has no end"},
      {data.follow() && ScheduleFollowsLength(optimizer) && !train.has_steps(),
       "optimizer.schedule", "data.follow",
       "needs optimizer.schedule_steps, since a run that follows files has no length"},
      {optimizer.nesterov() && optimizer.momentum() == 0, "optimizer.nesterov",
       "optimizer.momentum", "needs optimizer.momentum above 0"},
      {optimizer.betas_size() != 2, "optimizer.betas", "",
       fmt::format("must have two values, not {}", optimizer.betas_size())},
      {optimizer.schedule() == proto::OptimizerSettings::STEP && optimizer.decay_every_steps() == 0,
       "optimizer.schedule", "optimizer.decay_every_steps",
       R"("step" needs optimizer.decay_every_steps above 0)"},
      {train.has_monitor() && train.monitor().empty(), "train.monitor", "",
       R"(must name a metric of the evaluation, such as "loss")"},
      {job.settings.faults().audit() > 0 && train.mode() == proto::TrainSettings::ASYNC,
       "faults.audit", "train.mode", "needs sync mode, since an async task does not repeat"},
      {optimizer.min_lr() > optimizer.lr(), "optimizer.min_lr", "optimizer.lr",
       fmt::format("must be at most optimizer.lr, which is {}, not {}", optimizer.lr(),
                   optimizer.min_lr())},
  };
  return FirstBrokenRule(job, rules);
}

Status CheckHasShard(const LoadedJob& job, uint32_t shard, uint32_t replica) {
  const proto::ClusterSettings& cluster = job.settings.cluster();
  if (shard >= cluster.shards()) {
    return Status::BadInput(fmt::format("{} is {}, so there is no shard {}",
                                        job.Where("cluster.shards"), cluster.shards(), shard));
  }
  if (replica < cluster.replicas()) return {};
  return Status::BadInput(fmt::format("{} is {}, so there is no replica {}",
                                      job.Where("cluster.replicas"), cluster.replicas(), replica));
}

Status CheckWorkersHaveAProgram(const LoadedJob& job) {
  if (!job.settings.cluster().worker_command().empty() || job.settings.model().has_kind())
    return {};
  return Status::BadInput(fmt::format(
      "{}: the workers have nothing to run; set model.kind for a built-in model, "
      "cluster.worker_command for your own, or cluster.workers = 0 to start them by hand",
      job.file.string()));
}

}  // namespace pawl
