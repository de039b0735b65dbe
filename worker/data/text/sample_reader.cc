#include "worker/data/text/sample_reader.h"

namespace pawl {

TextFormat TextFormat::ForTraining(const proto::Job& job) {
  return {.data = job.data(),
          .classes = job.model().kind() == proto::ModelSettings::MLP ? kMaxClasses : 2};
}

Result<std::unique_ptr<SampleReader>> SampleReader::Open(LineReader& lines,
                                                         const TextFormat& format) {
  PAWL_ASSIGN_OR_RETURN(const auto* head, lines.Head(1));
  if (head->empty()) return Status::BadInput(lines.name() + ": it is empty");
  if (format.data.format() == proto::DataSettings::CSV) return OpenCsv(lines, format);
  return OpenLibsvm(lines, format);
}

}  // namespace pawl
