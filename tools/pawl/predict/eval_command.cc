#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "common/base/json.h"
#include "common/math/evaluation.h"
#include "common/os/open_files.h"
#include "common/program/program.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/output_file.h"
#include "tools/pawl/predict/portions.h"

namespace pawl {
namespace {

constexpr std::string_view kEvalUsage =
    R"(Usage: pawl eval CKPT --data FILE|- [--json] [section.key=value ...]

Prints the metrics of a built-in model on labelled samples, as a run's evaluation would.
Overrides such as data.format=csv or data.group=user say how to read them.
CKPT is a checkpoint's folder, or a run folder for its newest.)";

// They take 4 GB. Unlike a coordinator, this command keeps nobody waiting while it sorts them.
constexpr uint64_t kMaxGroupedSamples = 250'000'000;

// Adds one portion after another to an evaluation. Each batch is a slice.
class Evaluator {
 public:
  explicit Evaluator(Predictor& predictor) : predictor_(predictor) {}

  Status Add(Portion& portion) {
    std::vector<SliceReport> reports(portion.batches.size());
    PAWL_RETURN_IF_ERROR(predictor_.Evaluate(
        portion.batches,
        [&](size_t batch, SliceReport report) { reports[batch] = std::move(report); }));
    for (size_t batch = 0; batch < reports.size(); ++batch) {
      const auto samples = static_cast<double>(portion.batches[batch].labels.size());
      PAWL_RETURN_IF_ERROR(evaluation_.Add(slices_++, samples, reports[batch]));
    }
    return {};
  }

  MetricList Finish() { return evaluation_.Finish(); }

 private:
  Predictor& predictor_;
  Evaluation evaluation_{kMaxGroupedSamples};
  uint64_t slices_ = 0;
};

Status CheckHasLoss(const MetricList& metrics, const std::string& data) {
  const auto loss = std::ranges::find(metrics, "loss", &proto::Metric::name);
  if (loss == metrics.end()) return Status::BadInput(data + ": every sample has a weight of 0");
  if (std::isfinite(loss->value())) return {};
  return Status::BadInput(
      data + ": the loss is not finite, since a sample's values are too large for the model");
}

std::string AsLines(const nlohmann::ordered_json& figures) {
  std::string text;
  for (const auto& [name, value] : figures.items()) {
    text += fmt::format(
        "{:<21}{}\n", name,
        value.is_number_float() ? fmt::format("{:.6g}", value.get<double>()) : value.dump());
  }
  return text;
}

Status Evaluate(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto operands, ParseFlags(arguments, {"data", "json"}, kEvalUsage));
  const std::optional<ServingRequest> request = ServingRequest::From(operands, /*labelled=*/true);
  if (!request) {
    return Status::BadInput(fmt::format("pawl eval takes one checkpoint and --data{}\n{}",
                                        operands.size() > 1 ? "; a glob needs quotes" : "",
                                        kEvalUsage));
  }
  CatchStopSignals();
  PAWL_ASSIGN_OR_RETURN(const auto predictor, Predictor::Open(*request));
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> files,
                        request->Files(predictor->job().settings.data()));
  Evaluator evaluator(*predictor);
  PAWL_ASSIGN_OR_RETURN(const uint64_t samples,
                        ReadPortions(*request, files, *predictor, {},
                                     [&](Portion& portion) { return evaluator.Add(portion); }));
  const MetricList metrics = evaluator.Finish();
  PAWL_RETURN_IF_ERROR(CheckHasLoss(metrics, request->data));

  nlohmann::ordered_json figures = {{"step", predictor->step()}, {"samples", samples}};
  for (const proto::Metric& metric : metrics) figures[metric.name()] = metric.value();
  if (const Predictor::IdCounts ids = predictor->ids(); ids.all > 0) {
    figures["unknown_id_share"] = static_cast<double>(ids.unknown) / static_cast<double>(ids.all);
  }
  if (predictor->job().settings.data().has_group() && !figures.contains("gauc")) {
    PrintNote("warning: no group has samples of both classes, so there is no gauc");
  }
  OutputFile output("/dev/stdout");
  PAWL_RETURN_IF_ERROR(output.Open());
  return output.Write(FLAGS_json ? DumpJson(figures) + '\n' : AsLines(figures));
}

}  // namespace

int RunEvalCommand(const std::vector<std::string>& arguments) {
  AllowManyOpenFiles();
  return ServingExitStatus(Evaluate(arguments));
}

}  // namespace pawl
