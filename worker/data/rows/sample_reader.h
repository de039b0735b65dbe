#ifndef PAWL_WORKER_DATA_ROWS_SAMPLE_READER_H_
#define PAWL_WORKER_DATA_ROWS_SAMPLE_READER_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "proto/job.pb.h"
#include "worker/data/samples/samples.h"

namespace pawl {

// How a file of any format but idx is to be read.
struct SampleFormat {
  static SampleFormat ForTraining(const proto::Job& job) {
    return {.data = job.data(),
            .classes = job.model().kind() == proto::ModelSettings::MLP ? kMaxClasses : 2,
            .regression = job.model().loss() == proto::ModelSettings::MSE};
  }

  // Whether the format's samples are rows with named columns.
  bool HasColumns() const {
    return data.format() == proto::DataSettings::CSV ||
           data.format() == proto::DataSettings::PARQUET;
  }

  proto::DataSettings data;  // Its columns are names, and not patterns.
  int32_t classes = 2;       // Labels are below it.
  bool regression = false;   // Labels are any finite numbers, and come out as targets.
  // If false, the label, the weight and the group may be absent, and are not read. Labels come out
  // as 0, and there are no targets, weights or groups.
  bool labelled = true;
  std::vector<std::string> keep;  // The columns whose text SampleReader::kept gives.
};

// The samples of a file, in order. What is malformed or ambiguous is kBadInput, and the message
// names the file, the line or row, and the column.
class SampleReader {
 public:
  virtual ~SampleReader() = default;

  // Adds the next sample to `batch`. False at the end. After a failure, `batch` is of no use.
  virtual Result<bool> Append(Batch& batch) = 0;

  // The latest sample's cell in each column of SampleFormat::keep, without quotes. A null is empty,
  // and a Parquet list is joined with data.list_separator.
  virtual std::span<const std::string> kept() const { return {}; }

  // How much of the file has been read, from 0 to 1. It stays 0 for a pipe.
  virtual double progress() const { return 0; }
  // How many lines above the table were taken for its title.
  virtual uint64_t title_lines() const { return 0; }
  // Without labels: how many rows of empty cells were not taken for samples, since they end a
  // table.
  virtual uint64_t empty_rows_skipped() const { return 0; }
  // What the samples so far suggest is wrong with the job. It does not name the file.
  virtual std::vector<std::string> Warnings() const { return {}; }
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_ROWS_SAMPLE_READER_H_
