#include "tools/pawl/run/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <memory>
#include <tuple>

#include "common/base/strings.h"
#include "common/os/descriptor.h"

namespace pawl::run {
namespace {

constexpr Duration kPatienceAtExit = std::chrono::seconds(10);

void WriteOrDrop(int fd, std::string_view bytes) {
  Descriptor borrowed(fd);
  std::ignore = borrowed.WriteAll(bytes);
  borrowed.Release();
}

bool IsCapableTerminal(int fd) {
  const char* kind = std::getenv("TERM");
  return isatty(fd) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

Console::Console() : writer_(kPatienceAtExit), terminal_(IsCapableTerminal(STDERR_FILENO)) {}

bool Console::HasFooter() const {
  if (!terminal_) return false;
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground <= 0 || foreground == getpgrp();
}

size_t Console::FooterColumns() const {
  winsize size = {};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  // Some terminals wrap as soon as the last column is written.
  return (known ? size.ws_col : 80) - 1;
}

void Console::Print(int fd, std::string_view line) {
  ShowFooter("");
  Write(fd, Printable(line, "\t") + '\n');
}

void Console::ShowFooter(const std::string& footer) {
  if (footer == footer_) return;
  footer_ = footer;
  Write(STDERR_FILENO, "\r" + footer + "\033[K");
}

void Console::Flush() {
  const auto written = std::make_shared<std::promise<void>>();
  writer_.Post([written] { written->set_value(); });
  written->get_future().wait_for(std::chrono::milliseconds(200));
}

void Console::Write(int fd, std::string bytes) {
  const bool queued = writer_.Post([fd, bytes = std::move(bytes), dropped = dropped_] {
    if (dropped > 0) {
      WriteOrDrop(STDERR_FILENO, "warning: " + std::to_string(dropped) +
                                     " lines were dropped while nothing read this output\n");
    }
    WriteOrDrop(fd, bytes);
  });
  dropped_ = queued ? 0 : dropped_ + 1;
}

}  // namespace pawl::run
