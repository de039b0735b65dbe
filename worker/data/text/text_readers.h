#ifndef PAWL_WORKER_DATA_TEXT_TEXT_READERS_H_
#define PAWL_WORKER_DATA_TEXT_TEXT_READERS_H_

#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/data/rows/sample_reader.h"
#include "worker/data/text/lines.h"

// The lines and the format outlive a reader.
namespace pawl {

// One of the two below, as the format says.
Result<std::unique_ptr<SampleReader>> OpenText(LineReader& lines, const SampleFormat& format);

// Rows of cells, which become samples as RowBuilder says.
Result<std::unique_ptr<SampleReader>> OpenCsv(LineReader& lines, const SampleFormat& format);

// Lines of "LABEL INDEX:VALUE ...", or in libffm "LABEL FIELD:INDEX:VALUE ...". A sample's ids are
// its indices, or hashes of field and index, in the order of those, but for entries whose value is
// 0. A column is a byte's place in its line.
std::unique_ptr<SampleReader> OpenLibsvm(LineReader& lines, const SampleFormat& format);

// The names of a csv file's columns. Here the format's columns may be patterns.
Result<std::vector<std::string>> CsvColumnNames(LineReader& lines, const SampleFormat& format);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_TEXT_READERS_H_
