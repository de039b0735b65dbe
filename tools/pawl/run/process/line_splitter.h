#ifndef PAWL_TOOLS_PAWL_RUN_PROCESS_LINE_SPLITTER_H_
#define PAWL_TOOLS_PAWL_RUN_PROCESS_LINE_SPLITTER_H_

#include <functional>
#include <string>
#include <string_view>

namespace pawl::run {

// Cuts a stream into lines. As on a terminal, text after a carriage return replaces what came
// before it, so a child's own progress bar yields only its last state.
class LineSplitter {
 public:
  using Sink = std::function<void(std::string_view)>;

  // A longer line is cut into several.
  static constexpr size_t kLongestLine = 16384;

  void Add(std::string_view bytes, const Sink& sink);
  // At the end of the stream.
  void Flush(const Sink& sink);

 private:
  std::string line_;
  bool returned_ = false;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_PROCESS_LINE_SPLITTER_H_
