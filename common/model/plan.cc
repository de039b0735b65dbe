#include "common/model/plan.h"

#include <fnmatch.h>

#include <algorithm>

#include "common/base/strings.h"
#include "common/model/job_fit.h"
#include "common/model/model_spec.h"
#include "common/model/rows.h"

namespace pawl {
namespace {

using Optimizer = proto::OptimizerSettings;

constexpr uint64_t kSumsForCatchingUp = 6;

std::vector<std::string> SlotNames(Optimizer::Kind kind, bool momentum) {
  std::vector<std::string> slots;
  switch (kind) {
    case Optimizer::ADAM:
    case Optimizer::ADAMW:
      return {"exp_avg", "exp_avg_sq"};
    case Optimizer::ADAGRAD:
      return {"sum"};
    case Optimizer::ROWWISE_ADAGRAD:
      return {std::string(kRowSumSlot)};
    case Optimizer::FTRL:
      return {"accumulator", "linear"};
    case Optimizer::RMSPROP:
      slots.emplace_back("square_avg");
      break;
    case Optimizer::SGD:
      break;
  }
  if (momentum) slots.emplace_back("momentum_buffer");
  return slots;
}

void ApplyGroup(const Optimizer::Group& group, TensorRule& rule) {
  if (group.has_kind()) rule.kind = group.kind();
  if (group.has_lr_multiplier()) rule.lr_multiplier = group.lr_multiplier();
  if (group.has_gradient_multiplier()) rule.gradient_multiplier = group.gradient_multiplier();
  if (group.has_weight_decay()) rule.weight_decay = group.weight_decay();
  if (group.has_frozen()) rule.frozen = group.frozen();
}

// For the tensors, and then the tables.
Result<std::vector<TensorRule>> ResolveRules(const Optimizer& optimizer,
                                             const proto::ModelSpec& model) {
  std::vector<TensorRule> rules(
      model.tensors_size() + model.tables_size(),
      {.kind = optimizer.kind(), .weight_decay = optimizer.weight_decay()});
  for (const Optimizer::Group& group : optimizer.group()) {
    for (const std::string& pattern : group.match()) {
      bool matched = false;
      for (int i = 0; i < model.tensors_size(); ++i) {
        if (model.tensors(i).buffer() || !MatchesAnyName(pattern, model.tensors(i))) continue;
        if (model.replicated()) {
          return Status::BadInput(fmt::format(
              "optimizer.group.match: '{}' matches '{}', which the workers' own update trains; "
              "give their optimizer the group",
              pattern, model.tensors(i).name()));
        }
        matched = true;
        ApplyGroup(group, rules[i]);
      }
      for (int i = 0; i < model.tables_size(); ++i) {
        if (!MatchesTable(pattern, model.tables(i))) continue;
        matched = true;
        ApplyGroup(group, rules[model.tensors_size() + i]);
      }
      if (!matched) {
        return Status::BadInput(fmt::format(
            "optimizer.group.match: '{}' matches no tensor that can be trained; "
            "the model's first is '{}'",
            pattern, model.tensors().empty() ? model.tables(0).name() : model.tensors(0).name()));
      }
    }
  }
  for (int i = 0; i < model.tensors_size(); ++i) {
    TensorRule& rule = rules[i];
    const proto::TensorSpec& tensor = model.tensors(i);
    rule.frozen = rule.frozen || tensor.frozen();
    if (rule.kind == Optimizer::ROWWISE_ADAGRAD) rule.kind = Optimizer::ADAGRAD;
    if (tensor.buffer()) {
      rule.update =
          tensor.has_dtype() ? TensorRule::Update::kReplace : TensorRule::Update::kSubtract;
    }
  }
  for (int i = 0; i < model.tables_size(); ++i) {
    if (model.tables(i).frozen()) rules[model.tensors_size() + i].frozen = true;
  }
  for (TensorRule& rule : std::span(rules).subspan(model.replicated() ? model.tensors_size() : 0)) {
    if (rule.trained()) rule.slots = SlotNames(rule.kind, optimizer.momentum() > 0);
  }
  return rules;
}

Result<std::vector<TableLimits>> ResolveLimits(const proto::Job& job, const proto::ModelSpec& model,
                                               std::span<const TensorRule> rules) {
  std::vector<TableLimits> limits(model.tables_size(),
                                  {job.model().min_count(), job.model().expire_after_steps()});
  for (const proto::TableSettings& entry : job.table()) {
    for (const std::string& pattern : entry.match()) {
      std::vector<std::string> others;
      for (int i = 0; i < model.tables_size(); ++i) {
        if (!MatchesTable(pattern, model.tables(i))) {
          others.push_back(fmt::format("'{}'", model.tables(i).name()));
          continue;
        }
        if (entry.has_min_count()) limits[i].min_count = entry.min_count();
        if (entry.has_expire_after_steps()) limits[i].expire_after = entry.expire_after_steps();
        if (entry.has_max_rows()) limits[i].max_rows = entry.max_rows();
      }
      if (others.size() < limits.size()) continue;
      return Status::BadInput(fmt::format("table.match: '{}' matches no table; the model has {}",
                                          pattern, others.empty() ? "none" : ListFew(others)));
    }
  }
  for (size_t i = 0; i < limits.size(); ++i) {
    if (rules[i].frozen) limits[i] = {};
  }
  return limits;
}

// As many as fit in the room of 64 parcels, within bounds.
uint64_t KeptSums(const Layout& layout, uint64_t parcel_elements) {
  return std::clamp<uint64_t>(64 * parcel_elements / std::max<uint64_t>(layout.elements(), 1), 2,
                              32);
}

}  // namespace

Result<std::shared_ptr<const Plan>> Plan::Make(const proto::Job& job, const proto::ModelSpec& model,
                                               uint64_t parcel_elements) {
  PAWL_RETURN_IF_ERROR(CheckModel(model));
  PAWL_RETURN_IF_ERROR(CheckJobFits(job, model));
  PAWL_ASSIGN_OR_RETURN(std::vector<TensorRule> rules, ResolveRules(job.optimizer(), model));
  // Changes from a stale start would add up past their target, and make a variance negative.
  for (TensorRule& rule : rules) {
    if (rule.buffer() && job.train().mode() == proto::TrainSettings::ASYNC) {
      rule.update = TensorRule::Update::kReplace;
    }
  }
  std::vector<TensorRule> table_rules(rules.begin() + model.tensors_size(), rules.end());
  rules.resize(model.tensors_size());
  PAWL_ASSIGN_OR_RETURN(std::vector<TableLimits> limits, ResolveLimits(job, model, table_rules));
  Layout layout(model, job.cluster().shards(), parcel_elements);
  const uint64_t kept_sums = model.replicated() ? KeptSums(layout, parcel_elements) : 0;
  return std::make_shared<const Plan>(Plan{
      job, model, std::move(layout),
      Layout(model, job.cluster().shards(), parcel_elements, proto::TensorSpec::BYTES),
      Batching(job, model.samples()), std::move(rules), std::move(table_rules), std::move(limits),
      kept_sums, model.replicated() ? kept_sums + kSumsForCatchingUp : 0, parcel_elements});
}

size_t Plan::SlotsOf(const Layout& its_layout, const Parcel& parcel) const {
  size_t slots = 0;
  for (const Chunk& chunk : its_layout.ChunksOf(parcel)) {
    slots = std::max(slots, rules[chunk.tensor].slots.size());
  }
  return slots;
}

bool Plan::IsConstant(const Parcel& parcel) const {
  return std::ranges::all_of(layout.ChunksOf(parcel),
                             [&](const Chunk& chunk) { return rules[chunk.tensor].frozen; });
}

std::pair<uint32_t, uint32_t> Plan::SlicesOf(const proto::Task& task) const {
  const bool evaluation = task.kind() == proto::Task::EVALUATE;
  if (task.level() > (evaluation || !MayPresum() ? 0 : 31)) return {};
  const uint64_t slices =
      evaluation ? batching.EvalSlices(model.eval_samples()) : batching.Slices(BatchOf(task));
  return {std::min(slices, uint64_t{task.slice()} << task.level()),
          std::min(slices, (uint64_t{task.slice()} + 1) << task.level())};
}

size_t Plan::PushedWidth(size_t table) const {
  return kPushedRowHeader + model.tables(static_cast<int>(table)).dim();
}

size_t Plan::PushedWidthOnTheWay(size_t table) const {
  return kPushedRowHeader + RowFloats(model.tables(static_cast<int>(table)).dim());
}

std::optional<size_t> Plan::ValuesWanted(const proto::Lookup& lookup, size_t ids) const {
  size_t values = 0;
  for (const proto::Lookup::Part& part : lookup.parts()) {
    if (part.ids() > ids) return std::nullopt;
    ids -= part.ids();
    for (const uint32_t table : part.tables()) {
      if (table >= table_rules.size()) return std::nullopt;
      values += size_t{part.ids()} * model.tables(static_cast<int>(table)).dim();
      if (values > kMostFloatsInLookup) return std::nullopt;
    }
  }
  return ids == 0 ? std::optional(values) : std::nullopt;
}

float Plan::Share(uint64_t batch, double weight) const {
  return static_cast<float>(weight / static_cast<double>(batching.BatchSize(batch)));
}

const std::string& Plan::OutputName(size_t output) const {
  const auto index = static_cast<int>(output);
  return output < rules.size() ? model.tensors(index).name()
                               : model.tables(index - model.tensors_size()).name();
}

std::string Plan::DescribeOutput(size_t output) const {
  const bool buffer = output < rules.size() && rules[output].buffer();
  return fmt::format("the {} '{}'", buffer ? "buffer" : "gradient of", OutputName(output));
}

bool MatchesPattern(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool MatchesAnyName(const std::string& pattern, const proto::TensorSpec& tensor) {
  const auto matches = [&](const std::string& name) { return MatchesPattern(pattern, name); };
  return matches(tensor.name()) || std::ranges::any_of(tensor.aliases(), matches);
}

bool MatchesTable(const std::string& pattern, const proto::TableSpec& table) {
  return MatchesPattern(pattern, table.name()) || MatchesPattern(pattern, KeysName(table)) ||
         MatchesPattern(pattern, ValuesName(table));
}

}  // namespace pawl
