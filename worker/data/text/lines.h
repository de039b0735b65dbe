#ifndef PAWL_WORKER_DATA_TEXT_LINES_H_
#define PAWL_WORKER_DATA_TEXT_LINES_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/base/text_decoder.h"
#include "worker/data/source/byte_stream.h"

namespace pawl {

inline constexpr size_t kMaxLineBytes = 64 << 20;

// The lines of a text file, without their ends (LF, CRLF or CR) and byte order marks. UTF-16 and
// UTF-32 that start with a mark become UTF-8. Failures name the file and the line.
class LineReader {
 public:
  // `stream` outlives this. `on_block` is called before each read, and its failure ends the work.
  LineReader(
      ByteStream& stream, std::string name,
      std::function<Status()> on_block = [] { return Status(); });
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;

  // Moves to the next line. False at the end.
  Result<bool> Next();
  // Valid until the next call.
  std::string_view line() const { return line_; }
  uint64_t number() const { return number_; }

  // Before the first Next: up to `lines` lines from the start, and fewer if they are huge. Next
  // still gives them.
  Result<const std::deque<std::string>*> Head(size_t lines);

  const std::string& name() const { return name_; }
  // The first bytes that were read, whether or not they are text.
  std::string_view start() const { return start_; }
  // kBadInput: "NAME:LINE: complaint".
  Status Refuse(uint64_t line, std::string_view complaint) const;

 private:
  Result<bool> Cut();
  Status ReadBlock();

  ByteStream& stream_;
  const std::string name_;
  const std::function<Status()> on_block_;
  std::optional<TextDecoder> decoder_;
  std::string block_;
  std::string start_;
  std::string undecoded_;  // The start of a character that the next block completes.
  bool undecodable_ = false;
  bool ended_ = false;
  bool after_cr_ = false;
  std::string text_;
  size_t position_ = 0;  // In `text_`, of the first byte that is in no line yet.
  uint64_t lines_cut_ = 0;
  std::deque<std::string> head_;
  std::string held_;
  std::string_view line_;
  uint64_t number_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_LINES_H_
