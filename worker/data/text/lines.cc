#include "worker/data/text/lines.h"

#include <algorithm>
#include <utility>

namespace pawl {
namespace {

constexpr size_t kTextBlockBytes = 64 << 10;
constexpr size_t kStartBytes = 4 << 10;

bool StopsLine(char c) { return c == '\n' || c == '\r' || c == '\0'; }

}  // namespace

LineReader::LineReader(ByteStream& stream, std::string name, std::function<Status()> on_block)
    : stream_(stream), name_(std::move(name)), on_block_(std::move(on_block)) {}

Status LineReader::Refuse(uint64_t line, std::string_view complaint) const {
  return Status::BadInput(fmt::format("{}:{}: {}", name_, line, complaint));
}

Result<bool> LineReader::Next() {
  ++number_;
  if (head_.empty()) return Cut();
  line_ = held_ = std::move(head_.front());
  head_.pop_front();
  return true;
}

Result<const std::deque<std::string>*> LineReader::Head(size_t lines) {
  for (size_t bytes = 0; head_.size() < lines && bytes < kMaxLineBytes / 4;) {
    PAWL_ASSIGN_OR_RETURN(const bool found, Cut());
    if (!found) break;
    bytes += head_.emplace_back(line_).size();
  }
  return &head_;
}

Result<bool> LineReader::Cut() {
  size_t length = 0;
  while (true) {
    if (position_ < text_.size() && std::exchange(after_cr_, false) && text_[position_] == '\n') {
      ++position_;
    }
    const std::string_view rest = std::string_view(text_).substr(position_);
    length = std::find_if(rest.begin() + length, rest.end(), [](char c) { return StopsLine(c); }) -
             rest.begin();
    if (length > kMaxLineBytes) {
      return Refuse(lines_cut_ + 1, fmt::format("the line has over {} bytes", kMaxLineBytes));
    }
    if (length == rest.size() && undecodable_) {
      return Refuse(lines_cut_ + 1,
                    fmt::format("column {}: this is not in the encoding that the file's byte order "
                                "mark names; save it as UTF-8",
                                length + 1));
    }
    if (length == rest.size() && !ended_) {
      PAWL_RETURN_IF_ERROR(ReadBlock());
      continue;
    }
    if (rest.empty()) return false;
    ++lines_cut_;
    if (length < rest.size() && rest[length] == '\0') {
      return Refuse(lines_cut_, fmt::format("column {}: there is a NUL byte, so this is not text; "
                                            "save it as UTF-8, plain, gzip or zstd",
                                            length + 1));
    }
    after_cr_ = length < rest.size() && rest[length] == '\r';
    position_ += std::min(length + 1, rest.size());
    line_ = rest.substr(0, length);
    // Not only on the first line, since files get joined.
    if (line_.starts_with(kUtf8Mark)) line_.remove_prefix(kUtf8Mark.size());
    return true;
  }
}

Status LineReader::ReadBlock() {
  PAWL_RETURN_IF_ERROR(on_block_());
  text_.erase(0, std::exchange(position_, 0));
  const bool first = block_.empty();
  block_.resize(kTextBlockBytes);
  const Result<size_t> count =
      stream_.Read({reinterpret_cast<uint8_t*>(block_.data()), block_.size()});
  if (!count.ok()) return count.status().Within(name_);
  ended_ = *count < block_.size();
  const std::string_view block(block_.data(), *count);
  if (first) start_ = block.substr(0, kStartBytes);
  if (const TextEncoding encoding = EncodingOf(block); first && encoding.wide) {
    Result<TextDecoder> decoder = TextDecoder::Open(encoding.name);
    if (!decoder.ok()) return Refuse(1, decoder.status().message());
    decoder_ = *std::move(decoder);
  }
  if (!decoder_) {
    text_ += block;
    return {};
  }
  std::string_view rest = undecoded_ += block;
  undecodable_ = !decoder_->Decode(rest, text_) || (ended_ && !rest.empty());
  undecoded_.erase(0, undecoded_.size() - rest.size());
  return {};
}

}  // namespace pawl
