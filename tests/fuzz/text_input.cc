#include "tests/fuzz/text_input.h"

#include "tests/support/memory_stream.h"
#include "worker/data/formats/other_formats.h"
#include "worker/data/text/text_readers.h"

namespace pawl::fuzz {

SampleFormat FormatOf(proto::DataSettings::Format kind, uint8_t options) {
  SampleFormat format = {.classes = (options & kManyClasses) != 0 ? kMaxClasses : 2,
                         .regression = (options & kRegression) != 0,
                         .labelled = (options & kUnlabelled) == 0};
  proto::DataSettings& data = format.data;
  data.set_format(kind);
  if ((options & kPositive) != 0) {
    for (const char* label : {"yes", "2"}) data.add_positive(label);
  }
  const bool fields = (options & kFields) != 0;
  if (kind == proto::DataSettings::LIBSVM) {
    if (fields) data.set_format(proto::DataSettings::LIBFFM);
    return format;
  }
  data.set_label("y");
  if ((options & kOneFeature) == 0) data.add_numeric("x");
  if (fields) {
    data.add_lists("c");
    data.set_weight("x");
  } else {
    data.add_categorical("c");
  }
  if ((options & kColumns) != 0) {
    for (const char* name : {"x", "y", "c"}) data.add_columns(name);
  }
  if ((options & kDelimiter) != 0) data.set_delimiter(fields ? "::" : " ");
  return format;
}

Status WithReader(std::string_view file, const SampleFormat& format,
                  const std::function<Status(SampleReader&)>& use) {
  const auto stream = OpenMemory({reinterpret_cast<const uint8_t*>(file.data()), file.size()});
  // Gzip can make more text of an input than a run has time for.
  LineReader lines(*stream, "f", [blocks = 0]() mutable {
    return ++blocks > 3 ? Status::BadInput("f: enough") : Status();
  });
  PAWL_ASSIGN_OR_RETURN(const auto reader, OpenText(lines, format));
  NameOtherFormat(lines.start(), proto::DataSettings::PARQUET);
  return use(*reader);
}

Status ReadAllSamples(std::string_view file, const SampleFormat& format, Batch& batch) {
  return WithReader(file, format, [&](SampleReader& reader) -> Status {
    while (true) {
      PAWL_ASSIGN_OR_RETURN(const bool found, reader.Append(batch));
      if (!found) return {};
    }
  });
}

}  // namespace pawl::fuzz
