#include "worker/data/text/text_readers.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <tuple>
#include <vector>

#include "common/base/strings.h"
#include "worker/data/rows/cells.h"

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
  LibsvmReader(LineReader& lines, const SampleFormat& format)
      : lines_(lines),
        labelled_(format.labelled),
        has_fields_(format.data.format() == proto::DataSettings::LIBFFM),
        labels_(format) {}

  Result<bool> Append(Batch& batch) override {
    std::string_view rest;
    std::string_view word;
    while (word.empty()) {
      PAWL_ASSIGN_OR_RETURN(const bool found, lines_.Next());
      if (!found) return false;
      rest = lines_.line().substr(0, lines_.line().find('#'));
      word = TakeWord(rest);
    }
    PAWL_RETURN_IF_ERROR(ReadLabel(word, batch));
    if (word.find(':') == word.npos) word = TakeWord(rest);
    if (word.starts_with("qid:")) word = TakeWord(rest);
    entries_.clear();
    for (; !word.empty(); word = TakeWord(rest)) PAWL_RETURN_IF_ERROR(ReadEntry(word));
    std::ranges::sort(entries_, {},
                      [](const Entry& e) { return std::tuple(e.field, e.index, e.word); });
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (i > 0 && entry.index == entries_[i - 1].index && entry.field == entries_[i - 1].field) {
        return Refuse(entry.word, fmt::format("the line has index {} twice{}", entry.index,
                                              has_fields_ ? " in one field" : ""));
      }
      if (entry.value == 0) continue;
      batch.ids.push_back(IdOf(entry));
      batch.values.push_back(entry.value);
    }
    batch.starts.push_back(std::ssize(batch.ids));
    return true;
  }

 private:
  struct Entry {
    uint64_t field = 0;
    uint64_t index = 0;
    float value = 0;
    const char* word = nullptr;
  };

  // Checkpoints depend on it, so it must never change.
  int64_t IdOf(const Entry& entry) const {
    const std::array both = {entry.field, entry.index};
    return static_cast<int64_t>(has_fields_ ? XXH3_64bits(both.data(), sizeof both) : entry.index);
  }

  Status Refuse(const char* place, std::string_view complaint) const {
    return lines_.Refuse(lines_.number(),
                         fmt::format("column {}: {}", place - lines_.line().data() + 1, complaint));
  }

  Status ReadLabel(std::string_view word, Batch& batch) {
    const bool absent = word.find(':') != word.npos;
    if (!labelled_) {
      batch.labels.push_back(0);
      // A line of another format must not pass for a label without entries.
      if (absent || word.find_first_of(",;") == word.npos) return {};
      return Refuse(word.data(), fmt::format("'{}' is not a label or INDEX:VALUE", Excerpt(word)));
    }
    if (absent) {
      return Refuse(word.data(),
                    fmt::format("the line starts with '{}', and not a label", Excerpt(word)));
    }
    const Status label = labels_.Append(word, batch);
    return label.ok() ? label : Refuse(word.data(), label.message());
  }

  // Takes a whole number and a colon off the front of `text`.
  static bool TakeIndex(std::string_view& text, uint64_t& index) {
    const auto [colon, error] = std::from_chars(text.begin(), text.end(), index);
    if (error != std::errc() || colon == text.end() || *colon != ':') return false;
    text = std::string_view(colon + 1, text.end());
    return true;
  }

  Status ReadEntry(std::string_view word) {
    Entry& entry = entries_.emplace_back(Entry{.word = word.data()});
    std::string_view rest = word;
    if (has_fields_ && !(TakeIndex(rest, entry.field) && TakeIndex(rest, entry.index))) {
      const bool libsvm = rest != word && ParseNumberCell(rest).ok();
      return Refuse(word.data(),
                    fmt::format("'{}' is not FIELD:INDEX:VALUE{}", Excerpt(word),
                                libsvm ? R"(; for INDEX:VALUE, set data.format = "libsvm")"
                                       : " with a whole field and index from 0 to 2^64 - 1"));
    }
    if (!has_fields_ && !TakeIndex(rest, entry.index)) {
      return Refuse(word.data(),
                    fmt::format("'{}' is not INDEX:VALUE with a whole index from 0 to 2^64 - 1",
                                Excerpt(word)));
    }
    const Result<float> value = ParseNumberCell(rest);
    if (!value.ok()) {
      std::string_view last = rest;
      if (!has_fields_ && TakeIndex(last, entry.field) && ParseNumberCell(last).ok()) {
        return Refuse(
            word.data(),
            fmt::format(R"('{}' is FIELD:INDEX:VALUE; set data.format = "libffm")", Excerpt(word)));
      }
      return Refuse(rest.data(), value.status().message());
    }
    entry.value = *value;
    return {};
  }

  LineReader& lines_;
  const bool labelled_;
  const bool has_fields_;
  LabelParser labels_;
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<SampleReader> OpenLibsvm(LineReader& lines, const SampleFormat& format) {
  return std::make_unique<LibsvmReader>(lines, format);
}

}  // namespace pawl
