#ifndef PAWL_WORKER_DATA_SOURCE_PARTITIONS_H_
#define PAWL_WORKER_DATA_SOURCE_PARTITIONS_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace pawl {

// What messages call it. It is in no folder, not even the current one.
inline constexpr std::string_view kStandardInputName = "standard input";

// A folder such as "dt=2024-06-01", which stands for a column that has one value in all files
// below.
struct Partition {
  std::string name;
  std::string value;  // Empty for a null.
};

// Those that the file is in, outermost first. Of two with one name, only the inner one counts.
std::vector<Partition> PartitionsOf(const std::filesystem::path& file);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_PARTITIONS_H_
