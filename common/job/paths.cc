#include "common/job/paths.h"

#include <algorithm>
#include <cstdlib>

#include "common/base/strings.h"
#include "common/job/text.h"

namespace pawl {

Result<std::filesystem::path> AbsolutePath(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::absolute(path.empty() ? "." : path, error);
  if (error) return Status::BadInput("cannot find the current folder: " + error.message());
  std::filesystem::path plain;
  for (const std::filesystem::path& part : whole) {
    if (part == "..") {
      // The parent of a link is the parent of its target.
      if (std::filesystem::is_symlink(plain, error)) {
        std::filesystem::path target = std::filesystem::canonical(plain, error);
        if (!error) plain = std::move(target);
      }
      plain = plain.parent_path();
    } else if (part != "." && !part.empty()) {
      plain /= part;
    }
  }
  return plain;
}

Result<std::string> PathRules::Resolve(std::string text) const {
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    return Status::BadInput(fmt::format(R"(the path "{}" holds a control character; {})",
                                        Excerpt(text), kBackslashAdvice));
  }
  if (from_file) {
    if (text.starts_with("\\\\") || text.find(":\\") == 1 || text.find(":/") == 1) {
      return Status::BadInput(fmt::format(
          "'{}' is on a Windows drive; give a path on this host, or one from the job file's folder",
          Excerpt(text)));
    }
    std::ranges::replace(text, '\\', '/');
  }
  if (text == "~" || text.starts_with("~/")) {
    const char* home = std::getenv("HOME");
    if (home == nullptr || *home == '\0') {
      return Status::BadInput("the path starts with ~, and HOME is not set");
    }
    text.replace(0, 1, home);
  }
  PAWL_ASSIGN_OR_RETURN(const std::filesystem::path path, AbsolutePath(folder / text));
  return path.string();
}

}  // namespace pawl
