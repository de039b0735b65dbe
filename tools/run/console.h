#ifndef PAWL_TOOLS_RUN_CONSOLE_H_
#define PAWL_TOOLS_RUN_CONSOLE_H_

#include <string>
#include <string_view>

namespace pawl::run {

// Scrolling lines and, on a terminal, one line beneath them that is redrawn. What cannot be written
// is dropped, because a closed terminal must not keep the run from saving.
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

 private:
  bool terminal_;
  std::string footer_;  // As on the screen.
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_RUN_CONSOLE_H_
