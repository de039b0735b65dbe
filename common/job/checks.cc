#include "common/job/checks.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "common/job/text.h"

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

}  // namespace

Status CheckJob(const LoadedJob& job) {
  const proto::ClusterSettings& cluster = job.settings.cluster();
  const proto::DataSettings& data = job.settings.data();
  const proto::ModelSettings& model = job.settings.model();
  const proto::OptimizerSettings& optimizer = job.settings.optimizer();
  const bool idx = data.format() == proto::DataSettings::IDX;
  const bool mlp = model.has_kind() && model.kind() == proto::ModelSettings::MLP;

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
       "the idx format needs data.train_labels"},
      {idx && !data.eval().empty() && !data.has_eval_labels(), "data.eval", "",
       "the idx format needs data.eval_labels"},
      {data.has_eval_labels() && data.eval().empty(), "data.eval_labels", "data.eval",
       "needs data.eval"},
      {mlp && model.hidden().empty(), "model.kind", "model.hidden",
       R"("mlp" needs model.hidden, such as [256, 128])"},
      {!mlp && !model.hidden().empty(), "model.hidden", "model.kind",
       R"(is only for model.kind = "mlp"; remove it, or set it to [])"},
      {!model.init_exclude().empty() && !model.has_init_from(), "model.init_exclude", "",
       "needs model.init_from"},
      {optimizer.nesterov() && optimizer.momentum() == 0, "optimizer.nesterov",
       "optimizer.momentum", "needs optimizer.momentum above 0"},
      {optimizer.betas_size() != 2, "optimizer.betas", "",
       fmt::format("must have two values, not {}", optimizer.betas_size())},
      {optimizer.schedule() == proto::OptimizerSettings::STEP && optimizer.decay_every_steps() == 0,
       "optimizer.schedule", "optimizer.decay_every_steps",
       R"("step" needs optimizer.decay_every_steps above 0)"},
      {optimizer.min_lr() > optimizer.lr(), "optimizer.min_lr", "optimizer.lr",
       fmt::format("must be at most optimizer.lr, which is {}, not {}", optimizer.lr(),
                   optimizer.min_lr())},
  };
  for (const JobRule& rule : rules) {
    if (!rule.broken) continue;
    const std::string see =
        job.origins.contains(rule.other) ? fmt::format(" (see {})", job.Where(rule.other)) : "";
    return Status::BadInput(rule.complaint + see).Within(job.Where(rule.key));
  }
  return {};
}

}  // namespace pawl
