#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "common/os/open_files.h"
#include "common/program/program.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/output_file.h"
#include "tools/pawl/predict/predictor.h"
#include "worker/data/formats/open_samples.h"
#include "worker/data/idx/idx.h"
#include "worker/data/source/glob.h"

DEFINE_string(data, "", "The samples: a file in the job's format, or a glob");

namespace pawl {
namespace {

constexpr std::string_view kPredictUsage = R"(Usage: pawl predict CKPT --data FILE --out FILE

Applies a built-in model, and writes one line for each sample, in order: with two classes the
probability of class 1, and else the likeliest class. The data needs no labels.
CKPT is a checkpoint's folder, or a run folder for its newest.)";

constexpr size_t kSamplesInABatch = 256;
// The features, ids and labels that are read before the tables are, which bounds the memory.
constexpr size_t kValuesInARound = 1 << 23;

// Reads samples into batches, and writes their predictions whenever there are enough.
class Predictions {
 public:
  Predictions(Predictor& predictor, OutputFile& output) : predictor_(predictor), output_(output) {}

  Status AddFile(const Path& path) {
    if (predictor_.job().data().format() != proto::DataSettings::IDX) return AddText(path.string());
    const Result<std::unique_ptr<ByteStream>> stream = ByteStream::OpenFile(path);
    if (!stream.ok()) return stream.status().Within(path.string());
    return AddIdx(**stream, path.string());
  }

  Status Flush() {
    if (!batches_.empty() && batches_.back().labels.empty()) batches_.pop_back();
    if (batches_.empty()) return {};
    PAWL_ASSIGN_OR_RETURN(const std::vector<double> predictions, predictor_.Predict(batches_));
    batches_.clear();
    values_ = 0;
    std::string text;
    for (const double prediction : predictions) {
      ++written_;
      if (std::isnan(prediction)) {
        return Status::BadInput(
            fmt::format("{}: the model gives NaN for sample {}, whose values are too large for it",
                        FLAGS_data, written_));
      }
      fmt::format_to(std::back_inserter(text), "{:.9g}\n", prediction);
    }
    return output_.Write(text);
  }

  uint64_t written() const { return written_; }

 private:
  // One with room for another sample.
  Result<Batch*> NextBatch() {
    if (!batches_.empty() && batches_.back().labels.size() < kSamplesInABatch) {
      return &batches_.back();
    }
    if (!batches_.empty()) {
      values_ += batches_.back().features.size() + batches_.back().ids.size() + kSamplesInABatch;
    }
    if (values_ >= kValuesInARound) PAWL_RETURN_IF_ERROR(Flush());
    return &batches_.emplace_back();
  }

  Status AddText(const std::string& name) {
    const SampleFormat format = {.data = predictor_.job().data(), .labelled = false};
    const auto go_on = [] {
      return StopSignal() == 0 ? Status() : Status::Cancelled("interrupted");
    };
    PAWL_ASSIGN_OR_RETURN(const auto reader, OpenSamples(name, format, go_on));
    if (reader->title_lines() > 0) {
      PrintNote(
          fmt::format("{}: lines taken for a title, and skipped: {}", name, reader->title_lines()));
    }
    while (true) {
      PAWL_ASSIGN_OR_RETURN(Batch* const batch, NextBatch());
      PAWL_ASSIGN_OR_RETURN(const bool found, reader->Append(*batch));
      if (!found) break;
    }
    if (reader->empty_rows_skipped() > 0) {
      PrintNote(fmt::format("{}: rows of empty cells at the end of a table, and skipped: {}", name,
                            reader->empty_rows_skipped()));
    }
    return {};
  }

  Status AddIdx(ByteStream& stream, const std::string& name) {
    const Result<IdxArray> array = IdxArray::Read(stream, [] { return StopSignal() != 0; });
    if (!array.ok()) return array.status().Within(name);
    const uint64_t width = predictor_.width();
    if (array->values_per_sample() != width) {
      return Status::BadInput(fmt::format("{}: its samples have {} values, and the model takes {}",
                                          name, array->values_per_sample(), width));
    }
    for (uint64_t sample = 0; sample < array->samples(); ++sample) {
      PAWL_ASSIGN_OR_RETURN(Batch* const batch, NextBatch());
      batch->labels.push_back(0);
      batch->features.resize(batch->features.size() + width);
      const std::span<float> features = std::span(batch->features).last(width);
      array->DecodeSample(sample, features.data());
      if (std::ranges::all_of(features, [](float value) { return std::isfinite(value); })) continue;
      return Status::BadInput(
          fmt::format("{}: sample {} holds what is not a finite 32-bit float", name, sample));
    }
    return {};
  }

  Predictor& predictor_;
  OutputFile& output_;
  std::vector<Batch> batches_;
  size_t values_ = 0;  // In the full ones.
  uint64_t written_ = 0;
};

Status Predict(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto operands, ParseFlags(arguments, {"data", "out"}, kPredictUsage));
  if (operands.size() != 1 || FLAGS_data.empty() || FLAGS_out.empty()) {
    return Status::BadInput(fmt::format("pawl predict takes one checkpoint, --data and --out{}\n{}",
                                        operands.size() > 1 ? "; a glob needs quotes" : "",
                                        kPredictUsage));
  }
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> files, ExpandGlob(FLAGS_data));
  for (const Path& file : files) {
    if (std::error_code missing; std::filesystem::equivalent(file, FLAGS_out, missing)) {
      return Status::BadInput(fmt::format("--out would replace the data in {}", file.string()));
    }
  }
  CatchStopSignals();
  PAWL_ASSIGN_OR_RETURN(const auto predictor, Predictor::Open(operands[0]));
  OutputFile output(FLAGS_out);
  PAWL_RETURN_IF_ERROR(output.Open());
  Predictions predictions(*predictor, output);
  for (const Path& file : files) PAWL_RETURN_IF_ERROR(predictions.AddFile(file));
  PAWL_RETURN_IF_ERROR(predictions.Flush());
  if (predictions.written() == 0) return Status::BadInput(FLAGS_data + ": there are no samples");
  PAWL_RETURN_IF_ERROR(output.Commit());
  PrintNote(fmt::format("wrote {} predictions from step {} to {}", predictions.written(),
                        predictor->step(), FLAGS_out));
  return {};
}

}  // namespace

int RunPredictCommand(const std::vector<std::string>& arguments) {
  AllowManyOpenFiles();
  const Status status = Predict(arguments);
  if (status.code() == Status::Code::kCancelled) return kExitSignalBase + StopSignal();
  return ExitStatus(status);
}

}  // namespace pawl
