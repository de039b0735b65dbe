#ifndef PAWL_COMMON_OS_OPEN_FILES_H_
#define PAWL_COMMON_OS_OPEN_FILES_H_

namespace pawl {

// Raises the soft limit on descriptors, which is usually 1,024, to what the largest run needs. A
// worker takes three of shard 0's, and a checkpoint's reader keeps every file of every shard open.
void AllowManyOpenFiles();

}  // namespace pawl

#endif  // PAWL_COMMON_OS_OPEN_FILES_H_
