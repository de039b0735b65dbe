#include "worker/data/text/sample_reader.h"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <vector>

#include "common/base/strings.h"
#include "worker/data/text/cells.h"

namespace pawl {
namespace {

// Takes the first word off `text`. Empty if there is none.
std::string_view TakeWord(std::string_view& text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  const auto start = std::ranges::find_if_not(text, blank);
  const std::string_view word(start, std::find_if(start, text.end(), blank));
  text = std::string_view(word.end(), text.end());
  return word;
}

class LibsvmReader final : public SampleReader {
 public:
  LibsvmReader(LineReader& lines, const TextFormat& format)
      : lines_(lines), labelled_(format.labelled), labels_(format.data, format.classes) {}

  Result<bool> Append(Batch& batch) override {
    std::string_view rest;
    std::string_view word;
    while (word.empty()) {
      PAWL_ASSIGN_OR_RETURN(const bool found, lines_.Next());
      if (!found) return false;
      rest = lines_.line().substr(0, lines_.line().find('#'));
      word = TakeWord(rest);
    }
    PAWL_ASSIGN_OR_RETURN(const int32_t label, ReadLabel(word));
    if (word.find(':') == word.npos) word = TakeWord(rest);
    if (word.starts_with("qid:")) word = TakeWord(rest);
    entries_.clear();
    for (; !word.empty(); word = TakeWord(rest)) PAWL_RETURN_IF_ERROR(ReadEntry(word));
    std::ranges::sort(entries_, {}, [](const Entry& e) { return std::tuple(e.index, e.word); });
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (i > 0 && entry.index == entries_[i - 1].index) {
        return Refuse(entry.word, fmt::format("the line has index {} twice", entry.index));
      }
      if (entry.value == 0) continue;
      batch.ids.push_back(static_cast<int64_t>(entry.index));
      batch.values.push_back(entry.value);
    }
    batch.starts.push_back(std::ssize(batch.ids));
    batch.labels.push_back(label);
    return true;
  }

 private:
  struct Entry {
    uint64_t index = 0;
    float value = 0;
    const char* word = nullptr;
  };

  Status Refuse(const char* place, std::string_view complaint) const {
    return lines_.Refuse(lines_.number(),
                         fmt::format("column {}: {}", place - lines_.line().data() + 1, complaint));
  }

  Result<int32_t> ReadLabel(std::string_view word) {
    const bool absent = word.find(':') != word.npos;
    if (!labelled_) {
      // A line of another format must not pass for a label without entries.
      if (absent || word.find_first_of(",;") == word.npos) return 0;
      return Refuse(word.data(), fmt::format("'{}' is not a label or INDEX:VALUE", Excerpt(word)));
    }
    if (absent) {
      return Refuse(word.data(),
                    fmt::format("the line starts with '{}', and not a label", Excerpt(word)));
    }
    const Result<int32_t> label = labels_.Parse(word);
    return label.ok() ? label : Refuse(word.data(), label.status().message());
  }

  Status ReadEntry(std::string_view word) {
    Entry& entry = entries_.emplace_back(Entry{.word = word.data()});
    const char* end = word.data() + word.size();
    const auto [colon, error] = std::from_chars(word.data(), end, entry.index);
    if (error != std::errc() || colon == end || *colon != ':') {
      return Refuse(word.data(),
                    fmt::format("'{}' is not INDEX:VALUE with a whole index from 0 to 2^64 - 1",
                                Excerpt(word)));
    }
    const Result<float> value = ParseNumberCell({colon + 1, end});
    if (!value.ok()) return Refuse(colon + 1, value.status().message());
    entry.value = *value;
    return {};
  }

  LineReader& lines_;
  const bool labelled_;
  LabelParser labels_;
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<SampleReader> OpenLibsvm(LineReader& lines, const TextFormat& format) {
  return std::make_unique<LibsvmReader>(lines, format);
}

}  // namespace pawl
