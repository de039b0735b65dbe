#include "common/base/text_decoder.h"

#include <cerrno>

namespace pawl {

TextEncoding EncodingOf(std::string_view start) {
  constexpr TextEncoding kMarked[] = {
      {{"\xff\xfe\0\0", 4}, "UTF-32LE", true},  // Before UTF-16LE, whose mark starts this one.
      {{"\0\0\xfe\xff", 4}, "UTF-32BE", true}, {"\xff\xfe", "UTF-16LE", true},
      {"\xfe\xff", "UTF-16BE", true},          {kUtf8Mark, "UTF-8", false},
  };
  for (const TextEncoding& encoding : kMarked) {
    if (start.starts_with(encoding.mark)) return encoding;
  }
  return {"", "UTF-8", false};
}

Result<TextDecoder> TextDecoder::Open(const char* from, const char* to) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(converter) != -1) return TextDecoder(converter);
  return Status::BadInput(fmt::format("this system cannot read {}; save the file as UTF-8", from));
}

bool TextDecoder::Decode(std::string_view& bytes, std::string& text) {
  char* from = const_cast<char*>(bytes.data());
  size_t unread = bytes.size();
  size_t room = 4 * unread;
  text.resize(text.size() + room);
  char* to = text.data() + text.size() - room;
  const bool valid =
      iconv(converter_.get(), &from, &unread, &to, &room) != static_cast<size_t>(-1) ||
      errno == EINVAL;
  text.resize(text.size() - room);
  bytes = {from, unread};
  return valid;
}

}  // namespace pawl
