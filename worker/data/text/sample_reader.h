#ifndef PAWL_WORKER_DATA_TEXT_SAMPLE_READER_H_
#define PAWL_WORKER_DATA_TEXT_SAMPLE_READER_H_

#include <cstdint>
#include <memory>

#include "common/base/status.h"
#include "proto/job.pb.h"
#include "worker/data/samples/samples.h"
#include "worker/data/text/lines.h"

namespace pawl {

// How a csv or libsvm file is to be read.
struct TextFormat {
  static TextFormat ForTraining(const proto::Job& job);

  proto::DataSettings data;
  int32_t classes = 2;  // Labels are below it.
  // If false, labels may be absent, are not read, and come out as 0.
  bool labelled = true;
};

// The samples of a text file, in order. What is malformed or ambiguous is kBadInput, and the
// message names the file, the line and the column.
class SampleReader {
 public:
  // Both outlive the reader.
  static Result<std::unique_ptr<SampleReader>> Open(LineReader& lines, const TextFormat& format);

  virtual ~SampleReader() = default;

  // Adds the next sample to `batch`. False at the end.
  virtual Result<bool> Append(Batch& batch) = 0;

  // How many lines above the table were taken for its title.
  virtual uint64_t title_lines() const { return 0; }
  // Without labels: how many rows of empty cells were not taken for samples, since they end a
  // table.
  virtual uint64_t empty_rows_skipped() const { return 0; }
};

// A sample's features are the job's numeric columns, unscaled. It has an id, whose value is 1, for
// each categorical one.
Result<std::unique_ptr<SampleReader>> OpenCsv(LineReader& lines, const TextFormat& format);

// Lines of "LABEL INDEX:VALUE ...". A sample's ids are its indices, ascending, but for those whose
// value is 0. A column is a byte's place in its line.
std::unique_ptr<SampleReader> OpenLibsvm(LineReader& lines, const TextFormat& format);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_SAMPLE_READER_H_
