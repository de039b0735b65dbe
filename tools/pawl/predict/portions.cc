#include "tools/pawl/predict/portions.h"

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "common/os/thread_team.h"
#include "common/program/program.h"
#include "tools/pawl/predict/idx_reader.h"
#include "worker/data/formats/open_samples.h"

namespace pawl {
namespace {

constexpr size_t kSamplesInABatch = 256;
// A portion's features, ids, labels and kept text, as 4-byte values. These bound the memory.
constexpr size_t kValuesForEachCore = 1 << 18;
constexpr size_t kValuesForEachReadOfTables = 1 << 23;

class PortionReader {
 public:
  PortionReader(size_t most_values, const std::function<Status(Portion&)>& use)
      : most_values_(most_values), use_(use) {}

  Status Read(SampleReader& reader) {
    while (true) {
      PAWL_ASSIGN_OR_RETURN(const bool found, reader.Append(batch_));
      if (!found) return {};
      ++samples_;
      for (const std::string& cell : reader.kept()) {
        kept_.push_back(cell);
        values_ += (sizeof(std::string) + cell.size()) / sizeof(float);
      }
      if (batch_.labels.size() == kSamplesInABatch) EndBatch();
      if (batch_.labels.empty() && values_ >= most_values_) PAWL_RETURN_IF_ERROR(HandOver());
    }
  }

  // After the last file.
  Status Flush() {
    if (!batch_.labels.empty()) EndBatch();
    return filling_.batches.empty() ? Status() : HandOver();
  }

  // For the portion that is in use, if any.
  Status Await() { return using_.valid() ? using_.get() : Status(); }

  uint64_t samples() const { return samples_; }

 private:
  void EndBatch() {
    values_ += batch_.features.size() + batch_.ids.size() + batch_.labels.size();
    filling_.batches.push_back(batch_);
    batch_.Clear();
    filling_.kept.push_back(std::exchange(kept_, {}));
  }

  Status HandOver() {
    PAWL_RETURN_IF_ERROR(Await());
    values_ = 0;
    in_use_ = std::exchange(filling_, {});
    // It is deferred only if no thread can be started.
    using_ = std::async(std::launch::async | std::launch::deferred, use_, std::ref(in_use_));
    return {};
  }

  const size_t most_values_;
  const std::function<Status(Portion&)>& use_;
  Batch batch_;
  std::vector<std::string> kept_;
  Portion filling_;
  size_t values_ = 0;
  uint64_t samples_ = 0;
  Portion in_use_;
  std::future<Status> using_;
};

Status ReadSampleFile(const Path& path, const SampleFormat& format, int64_t width,
                      PortionReader& portions) {
  const auto go_on = [] { return StopSignal() == 0 ? Status() : Status::Cancelled("interrupted"); };
  const bool idx = format.data.format() == proto::DataSettings::IDX;
  PAWL_ASSIGN_OR_RETURN(const auto reader, idx ? OpenIdxSamples(path, format, width)
                                               : OpenSamples(path, format, go_on));
  const std::string name = path == "-" ? "standard input" : path.string();
  if (reader->title_lines() > 0) {
    PrintNote(
        fmt::format("{}: lines taken for a title, and skipped: {}", name, reader->title_lines()));
  }
  PAWL_RETURN_IF_ERROR(portions.Read(*reader));
  if (reader->empty_rows_skipped() > 0) {
    PrintNote(fmt::format("{}: rows of empty cells at the end of a table, and skipped: {}", name,
                          reader->empty_rows_skipped()));
  }
  for (const std::string& warning : reader->Warnings()) {
    PrintNote(fmt::format("warning: {}: {}", name, warning));
  }
  return {};
}

}  // namespace

Result<uint64_t> ReadPortions(const ServingRequest& request, std::span<const Path> files,
                              const Predictor& predictor, const std::vector<std::string>& keep,
                              const std::function<Status(Portion&)>& use) {
  SampleFormat format = SampleFormat::ForTraining(predictor.job().settings);
  format.classes = predictor.classes();
  format.labelled = request.labelled;
  format.keep = keep;
  if (format.labelled && format.data.format() == proto::DataSettings::IDX && files.size() > 1) {
    return Status::BadInput(request.data + ": one file of idx labels goes with one of features");
  }
  PortionReader portions(predictor.rereads_tables() ? kValuesForEachReadOfTables
                                                    : std::min(kValuesForEachReadOfTables,
                                                               kValuesForEachCore * UsableCores()),
                         use);
  const auto read_all = [&]() -> Status {
    for (const Path& file : files) {
      PAWL_RETURN_IF_ERROR(ReadSampleFile(file, format, predictor.width(), portions));
    }
    return portions.Flush();
  };
  const Status read = read_all();
  // Its samples came first, and so does its failure.
  PAWL_RETURN_IF_ERROR(portions.Await());
  PAWL_RETURN_IF_ERROR(read);
  if (portions.samples() == 0) return Status::BadInput(request.data + ": there are no samples");
  return portions.samples();
}

}  // namespace pawl
