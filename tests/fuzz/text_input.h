#ifndef PAWL_TESTS_FUZZ_TEXT_INPUT_H_
#define PAWL_TESTS_FUZZ_TEXT_INPUT_H_

#include <functional>
#include <string_view>

#include "worker/data/rows/sample_reader.h"

// An input of the text readers. Its first byte chooses the settings, and the rest is the file.
namespace pawl::fuzz {

enum TextOption : uint8_t {
  kUnlabelled = 1,
  kPositive = 2,
  kManyClasses = 4,
  kColumns = 8,
  kDelimiter = 16,
  kOneFeature = 32,
  kFields = 64,  // libffm, or for csv a list, a weight and a delimiter of two characters.
  kRegression = 128,
};

SampleFormat FormatOf(proto::DataSettings::Format kind, uint8_t options);

// Opens `file` under the name "f", and gives its reader to `use`.
Status WithReader(std::string_view file, const SampleFormat& format,
                  const std::function<Status(SampleReader&)>& use);

Status ReadAllSamples(std::string_view file, const SampleFormat& format, Batch& batch);

}  // namespace pawl::fuzz

#endif  // PAWL_TESTS_FUZZ_TEXT_INPUT_H_
