#include "tools/pawl/run/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <memory>
#include <tuple>
#include <vector>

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

// The bytes of the CSI sequence that `text` starts with, or 0 if it starts with no whole one.
size_t CsiLength(std::string_view text) {
  if (!text.starts_with("\033[")) return 0;
  size_t end = 2;
  const auto within = [&](char low, char high) {
    return end < text.size() && text[end] >= low && text[end] <= high;
  };
  while (within('0', '?')) ++end;  // Parameters.
  while (within(' ', '/')) ++end;  // Intermediates.
  return within('@', '~') ? end + 1 : 0;
}

// The first byte, with the UTF-8 continuation bytes that follow it.
std::string_view FirstCharacter(std::string_view text) {
  size_t length = 1;
  while (length < text.size() && (text[length] & 0xc0) == 0x80) ++length;
  return text.substr(0, length);
}

}  // namespace

std::string WithoutTerminalEffects(std::string_view line) {
  if (line.find_first_of("\b\033") == line.npos) return std::string(line);
  std::vector<std::string_view> cells;
  size_t cursor = 0;
  while (!line.empty()) {
    const size_t csi = CsiLength(line);
    const std::string_view piece = csi > 0 ? line.substr(0, csi) : FirstCharacter(line);
    line.remove_prefix(piece.size());
    if (csi > 0) {
      // What was backed over may be erased instead of overwritten.
      if (piece == "\033[K" || piece == "\033[0K") cells.resize(cursor);
    } else if (piece == "\b") {
      if (cursor > 0) --cursor;
    } else {
      if (cursor == cells.size()) cells.emplace_back();
      cells[cursor++] = piece;
    }
  }
  std::string text;
  for (const std::string_view cell : cells) text += cell;
  return text;
}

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
