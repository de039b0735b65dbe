#ifndef PAWL_WORKER_DATA_ROWS_ROUNDED_IDS_H_
#define PAWL_WORKER_DATA_ROWS_ROUNDED_IDS_H_

#include <string>
#include <string_view>

namespace pawl {

// Ids that have been floats, as pandas makes of integers with a null, lose their last digits if
// they are large.

// Whether `text` is a finite number so large that a float with `bits` significant bits cannot tell
// it from the next integer.
bool IsBeyondExactIntegers(std::string_view text, int bits);

// Whether a cell of text is such a double, as Python prints it.
inline bool LooksRounded(std::string_view text) {
  return text.size() >= 16 && (text.ends_with(".0") || text[text.size() - 3] == '+') &&
         IsBeyondExactIntegers(text, 53);
}

// The complaint and the remedy.
std::string RoundedIdMessage(std::string_view text);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_ROWS_ROUNDED_IDS_H_
