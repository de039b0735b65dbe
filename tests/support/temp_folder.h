#ifndef PAWL_TESTS_SUPPORT_TEMP_FOLDER_H_
#define PAWL_TESTS_SUPPORT_TEMP_FOLDER_H_

#include <glog/logging.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace pawl {

// A new, empty folder on the real disk, which is removed with all that it holds.
class TempFolder {
 public:
  explicit TempFolder(const std::string& prefix) {
    std::string name = testing::TempDir() + prefix + "-XXXXXX";
    PCHECK(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code error;
    std::filesystem::remove_all(path_, error);
    EXPECT_FALSE(error) << "cannot remove " << path_ << ": " << error.message();
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace pawl

#endif  // PAWL_TESTS_SUPPORT_TEMP_FOLDER_H_
