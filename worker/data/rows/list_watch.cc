#include "worker/data/rows/list_watch.h"

#include "common/base/strings.h"

namespace pawl {
namespace {

// In prose, as in "Smith, Ann", a blank follows a comma or a semicolon.
bool LooksLikeList(std::string_view text, std::string_view separator) {
  if (text.starts_with('[') && (text.ends_with(']') || text.find(']') == text.npos)) return true;
  if (text.find(separator) != text.npos || text.find('|') != text.npos) return true;
  const size_t mark = text.find_first_of(",;");
  return mark != text.npos && mark + 1 < text.size() && text[mark + 1] != ' ';
}

// What is left of "{a,b}", "(a, b)" or "a, b" if it is split at the wrong mark, or not at all.
bool HasListMarks(std::string_view first) {
  return first.starts_with('{') || (first.starts_with('(') && first.find(')') == first.npos) ||
         first.ends_with(',') || first.ends_with(';');
}

}  // namespace

void ListWatch::Judge(std::string_view text) {
  ++seen_;
  if (LooksLikeList(text, separator_) && ++lists_ == 1) example_ = Excerpt(text);
}

void ListWatch::JudgeList(std::string_view first) {
  ++seen_;
  if (LooksLikeList(first, separator_) || HasListMarks(first)) {
    if (++lists_ == 1) example_ = Excerpt(first);
  } else if (first.find_first_of(" \t\n") != first.npos && ++phrases_ == 1) {
    phrase_ = Excerpt(first);
  }
}

std::optional<std::string> ListWatch::Warning(const Column& column) const {
  const int lists = lists_ + (split_ ? 0 : phrases_);
  if (lists == 0 || lists * 10 < seen_) return std::nullopt;
  if (column.role == Column::Role::kList) {
    return fmt::format(
        "'{}' in the column '{}' is read as one id; a list has data.list_separator, which is '{}', "
        "between its ids, and no brackets",
        lists_ > 0 ? example_ : phrase_, Excerpt(column.name), Excerpt(separator_));
  }
  return fmt::format(
      "the column '{}' has cells such as '{}', and each is read as one id; if they are lists, move "
      "it from data.categorical to data.lists",
      Excerpt(column.name), example_);
}

}  // namespace pawl
