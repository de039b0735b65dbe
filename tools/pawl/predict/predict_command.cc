#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>

#include "common/base/strings.h"
#include "common/os/open_files.h"
#include "common/program/program.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/output_file.h"
#include "tools/pawl/predict/portions.h"

DEFINE_string(keep, "", "Columns to copy, such as user,item. The output is then CSV");

namespace pawl {
namespace {

constexpr std::string_view kPredictUsage =
    R"(Usage: pawl predict CKPT --data FILE|- --out FILE [--keep user,item] [section.key=value ...]

Applies a built-in model, and writes one line for each sample, in order: with two classes the
probability of class 1, with more the likeliest class, and for a regression the value.
The data needs no labels. Overrides such as data.format=csv say how to read it.
CKPT is a checkpoint's folder, or a run folder for its newest.)";

constexpr std::string_view kPredictionColumn = "prediction";

Result<std::vector<std::string>> KeptColumns(std::string_view list) {
  std::vector<std::string> names;
  for (size_t start = 0; !list.empty() && start <= list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    const std::string_view name = TrimBlanks(list.substr(start, end - start));
    const auto same = [&](std::string_view other) { return SameIgnoringCase(name, other); };
    if (name.empty()) return Status::BadInput("--keep: a column's name cannot be empty");
    if (same(kPredictionColumn) || std::ranges::any_of(names, same)) {
      return Status::BadInput(
          fmt::format("--keep: the output would have two columns named '{}'", Excerpt(name)));
    }
    names.emplace_back(name);
    start = end + 1;
  }
  return names;
}

// As RFC 4180 has them, each followed by a comma. Quotes also guard blanks at a cell's ends.
void AppendCsvCells(std::span<const std::string> cells, std::string& text) {
  for (const std::string& cell : cells) {
    if (cell.find_first_of(",\"\r\n") == std::string::npos && TrimBlanks(cell) == cell) {
      text += cell;
    } else {
      text += '"';
      for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
      text += '"';
    }
    text += ',';
  }
}

// Writes the predictions for one portion after another.
class PredictionWriter {
 public:
  PredictionWriter(Predictor& predictor, std::span<const std::string> keep, std::string data,
                   OutputFile& output)
      : predictor_(predictor), keep_(keep), data_(std::move(data)), output_(output) {}

  Status Write(Portion& portion) {
    std::vector<Lines> by_batch(portion.batches.size());
    PAWL_RETURN_IF_ERROR(
        predictor_.Predict(portion.batches, [&](size_t batch, const std::vector<double>& values) {
          by_batch[batch] = Format(values, portion.kept[batch]);
        }));
    std::string text;
    if (written_ == 0 && !keep_.empty()) {
      AppendCsvCells(keep_, text);
      text.append(kPredictionColumn).push_back('\n');
    }
    for (const Lines& lines : by_batch) {
      written_ += lines.count;
      if (lines.unfit) {
        return Status::BadInput(
            fmt::format("{}: the model gives {} for sample {}, whose values are too large for it",
                        data_, std::isnan(*lines.unfit) ? "NaN" : "infinity", written_ + 1));
      }
      text += lines.text;
    }
    return output_.Write(text);
  }

 private:
  struct Lines {
    std::string text;
    size_t count = 0;
    std::optional<double> unfit;  // The next prediction, if it is not finite.
  };

  Lines Format(std::span<const double> predictions, std::span<const std::string> kept) const {
    Lines lines;
    for (const double prediction : predictions) {
      if (!std::isfinite(prediction)) {
        lines.unfit = prediction;
        break;
      }
      AppendCsvCells(kept.subspan(lines.count++ * keep_.size(), keep_.size()), lines.text);
      fmt::format_to(std::back_inserter(lines.text), "{:.9g}\n", prediction);
    }
    return lines;
  }

  Predictor& predictor_;
  const std::span<const std::string> keep_;
  const std::string data_;
  OutputFile& output_;
  uint64_t written_ = 0;
};

Status CheckOutputIsNotData(std::span<const Path> files) {
  for (const Path& given : files) {
    const Path file = given == "-" ? "/dev/stdin" : given;
    std::error_code missing;
    if (is_regular_file(file, missing) && equivalent(file, FLAGS_out, missing)) {
      return Status::BadInput(fmt::format("--out would replace the data in {}", file.string()));
    }
  }
  return {};
}

Status Predict(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto operands,
                        ParseFlags(arguments, {"data", "out", "keep"}, kPredictUsage));
  const std::optional<ServingRequest> request = ServingRequest::From(operands, /*labelled=*/false);
  if (!request || FLAGS_out.empty()) {
    return Status::BadInput(
        fmt::format("pawl predict takes one checkpoint, --data and --out{}\n{}",
                    operands.size() > 1 && !request ? "; a glob needs quotes" : "", kPredictUsage));
  }
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> keep, KeptColumns(FLAGS_keep));
  CatchStopSignals();
  PAWL_ASSIGN_OR_RETURN(const auto predictor, Predictor::Open(*request));
  // Before there is an output, which could lie in the folder of the data.
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> files,
                        request->Files(predictor->job().settings.data()));
  PAWL_RETURN_IF_ERROR(CheckOutputIsNotData(files));
  OutputFile output(FLAGS_out);
  PAWL_RETURN_IF_ERROR(output.Open());
  PredictionWriter writer(*predictor, keep, request->data, output);
  PAWL_ASSIGN_OR_RETURN(const uint64_t samples,
                        ReadPortions(*request, files, *predictor, keep,
                                     [&](Portion& portion) { return writer.Write(portion); }));
  PAWL_RETURN_IF_ERROR(output.Commit());
  if (predictor->ids().all > 0) PrintNote(predictor->ids().Describe());
  PrintNote(fmt::format("wrote {} predictions from step {} to {}", samples, predictor->step(),
                        FLAGS_out));
  return {};
}

}  // namespace

int RunPredictCommand(const std::vector<std::string>& arguments) {
  AllowManyOpenFiles();
  return ServingExitStatus(Predict(arguments));
}

}  // namespace pawl
