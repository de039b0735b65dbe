#include "tools/pawl/run/process/line_splitter.h"

#include <utility>

namespace pawl::run {

void LineSplitter::Add(std::string_view bytes, const Sink& sink) {
  for (const char c : bytes) {
    const bool returned = std::exchange(returned_, c == '\r');
    if (c == '\n') {
      sink(line_);
      line_.clear();
    } else if (c != '\r') {
      if (returned) line_.clear();
      if (line_.size() == kLongestLine) Flush(sink);
      line_ += c;
    }
  }
}

void LineSplitter::Flush(const Sink& sink) {
  if (!line_.empty()) sink(line_);
  line_.clear();
}

}  // namespace pawl::run
