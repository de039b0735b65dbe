#include "worker/data/text/text_readers.h"

namespace pawl {

Result<std::unique_ptr<SampleReader>> OpenText(LineReader& lines, const SampleFormat& format) {
  PAWL_ASSIGN_OR_RETURN(const auto* head, lines.Head(1));
  if (head->empty()) return Status::BadInput(lines.name() + ": it is empty");
  if (format.data.format() == proto::DataSettings::CSV) return OpenCsv(lines, format);
  return OpenLibsvm(lines, format);
}

}  // namespace pawl
