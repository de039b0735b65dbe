#ifndef PAWL_WORKER_DATA_ROWS_LIST_WATCH_H_
#define PAWL_WORKER_DATA_ROWS_LIST_WATCH_H_

#include <optional>
#include <string>
#include <string_view>

#include "worker/data/rows/columns.h"

namespace pawl {

// Notices, in the first cells of a column, lists that would each be read as one id.
class ListWatch {
 public:
  // `separator` is data.list_separator.
  explicit ListWatch(std::string separator) : separator_(std::move(separator)) {}

  // `text` is about to become one id.
  void See(std::string_view text) {
    if (seen_ < kMostSeen && !text.empty()) Judge(text);
  }

  // Of a cell of data.lists: the first of the `parts` between its separators.
  void SeeList(std::string_view first, size_t parts) {
    split_ |= parts > 1;
    if (seen_ < kMostSeen && !first.empty()) JudgeList(first);
  }

  std::optional<std::string> Warning(const Column& column) const;

 private:
  static constexpr int kMostSeen = 1000;

  void Judge(std::string_view text);
  void JudgeList(std::string_view first);

  std::string separator_;
  int seen_ = 0;
  int lists_ = 0;
  std::string example_;
  // Cells of several words. They are lists too if no cell of data.lists has its separator.
  int phrases_ = 0;
  std::string phrase_;
  bool split_ = false;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_ROWS_LIST_WATCH_H_
