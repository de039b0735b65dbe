#include "worker/data/source/repeats.h"

#include <sys/stat.h>

#include "common/base/hash.h"
#include "common/base/strings.h"
#include "common/os/url.h"

namespace pawl {
namespace {

std::string Named(const Path& first, const Path& second, size_t count) {
  std::string text = Printable(first.native());
  if (second != first) text += fmt::format(", which is also {}", Printable(second.native()));
  return count > 1 ? fmt::format("{}, and {} more", text, count - 1) : text;
}

}  // namespace

void RepeatWatch::See(const Path& pattern, std::span<const Path> files, bool held_out) {
  for (const Path& path : files) {
    struct stat about = {};
    if (IsUrl(path.native())) {
      about.st_ino = HashSum::Of(path.native()).low;  // An object has one name.
    } else if (stat(path.c_str(), &about) != 0) {
      continue;
    }
    const Visits::key_type identity(about.st_dev, about.st_ino);
    const bool searched = path != pattern;
    const auto compare = [&](const Visits& visits, Repeats& repeats) {
      const auto earlier = visits.find(identity);
      if (earlier == visits.end() || !(searched || earlier->second.searched)) return;
      if (++repeats.count == 1) repeats = {1, earlier->second.path, path};
    };
    if (held_out) compare(read_, leaked_);
    Visits& own = held_out ? held_out_ : read_;
    compare(own, twice_);
    own.try_emplace(identity, Visit{path, searched}).first->second.searched |= searched;
  }
}

std::vector<std::string> RepeatWatch::Notes() const {
  std::vector<std::string> notes;
  if (twice_.count > 0) {
    notes.push_back("warning: a file is reached twice, so its samples count twice: " +
                    Named(twice_.first, twice_.second, twice_.count));
  }
  if (leaked_.count > 0) {
    notes.push_back("warning: a file of data.eval is trained on, since data.train has it too: " +
                    Named(leaked_.first, leaked_.second, leaked_.count));
  }
  return notes;
}

}  // namespace pawl
