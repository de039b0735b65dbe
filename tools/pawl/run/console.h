#ifndef PAWL_TOOLS_PAWL_RUN_CONSOLE_H_
#define PAWL_TOOLS_PAWL_RUN_CONSOLE_H_

#include <string>
#include <string_view>

#include "common/os/lane.h"

namespace pawl::run {

// A child's line without its colours and cursor movements (CSI sequences), and with its backspaces
// applied. Other control characters stay, for Console::Print to escape.
std::string WithoutTerminalEffects(std::string_view line);

// Scrolling lines and, on a terminal, one line beneath them that is redrawn. A thread of its own
// does the writing, and what cannot be written or queued is dropped: a terminal that is closed, or
// a pipe that nobody reads, must not keep the run from recovering or saving.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { ShowFooter(""); }

  // Whether standard error is a terminal, with this process in its foreground.
  bool HasFooter() const;
  size_t FooterColumns() const;

  // Erases the footer, until the next ShowFooter.
  void Print(int fd, std::string_view line);
  void ShowFooter(const std::string& footer);
  // Waits a moment for what is queued to be written.
  void Flush();

 private:
  void Write(int fd, std::string bytes);

  Lane writer_;
  size_t dropped_ = 0;
  bool terminal_;
  std::string footer_;  // As on the screen.
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_CONSOLE_H_
