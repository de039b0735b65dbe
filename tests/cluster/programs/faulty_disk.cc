// For LD_PRELOAD: makes file operations fail, crawl or wait, as the script "disk" says.
//
// A cue has `op` (write, sync, read, mkdir or rename), `path` (a pattern; for a rename, of the new
// name) and `do`: "full" fails with ENOSPC, "sleep" takes `ms`, "die" kills the process, and "hold"
// waits. Releasing a cue ends it. With the `op` "thread", whose path is "thread", "full" keeps a
// thread from starting.

#include <dlfcn.h>
#include <fnmatch.h>
#include <pthread.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "tests/cluster/programs/cue.h"

namespace pawl::testing {
namespace {

// Cues are files too, and their own reads and writes must pass.
__attribute__((tls_model("initial-exec"))) thread_local bool following_script = false;

bool FollowScript(const std::string& op, const std::string& path) {
  for (const Cue& cue : Cue::ReadScript("disk")) {
    if (cue.Text("op") != op || fnmatch(cue.Text("path").c_str(), path.c_str(), 0) != 0) continue;
    if (!cue.Allows("pid", getpid()) || cue.Released() || !cue.Take(path)) continue;
    const std::string action = cue.Text("do");
    if (action == "full") return false;
    if (action == "sleep") cue.Sleep();
    if (action == "die") raise(SIGKILL);
    while (action == "hold" && !cue.Released()) Cue::Nap();
  }
  return true;
}

// The coordinator reaches its folder as /proc/self/fd/N.
std::string WithoutDescriptor(const std::string& path) {
  const std::string prefix = "/proc/self/fd/";
  if (!path.starts_with(prefix)) return path;
  const std::string link = path.substr(0, path.find('/', prefix.size()));
  char target[4096] = {};
  if (readlink(link.c_str(), target, sizeof target - 1) < 0) return path;
  return target + path.substr(link.size());
}

bool MayProceed(const char* op, const char* path) {
  if (following_script) return true;
  following_script = true;
  const int error_number = errno;
  const bool proceed = FollowScript(op, WithoutDescriptor(path));
  errno = proceed ? error_number : ENOSPC;
  following_script = false;
  return proceed;
}

// Allocates nothing for a socket or a pipe, which a signal handler may be writing to.
bool MayProceed(const char* op, int descriptor) {
  struct stat file = {};
  if (following_script || fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode)) return true;
  char link[32];
  char path[4096] = {};
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) < 0 || MayProceed(op, path);
}

}  // namespace
}  // namespace pawl::testing

#define PAWL_INTERPOSE(op, target, function, ...)                                              \
  static const auto real = reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function)); \
  return pawl::testing::MayProceed(op, target) ? real(__VA_ARGS__) : -1

extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t count) {
  PAWL_INTERPOSE("write", descriptor, write, descriptor, bytes, count);
}

ssize_t pread(int descriptor, void* bytes, size_t count, off_t offset) {
  PAWL_INTERPOSE("read", descriptor, pread, descriptor, bytes, count, offset);
}

ssize_t pread64(int descriptor, void* bytes, size_t count, off64_t offset) {
  PAWL_INTERPOSE("read", descriptor, pread64, descriptor, bytes, count, offset);
}

int fsync(int descriptor) { PAWL_INTERPOSE("sync", descriptor, fsync, descriptor); }

int fdatasync(int descriptor) { PAWL_INTERPOSE("sync", descriptor, fdatasync, descriptor); }

int mkdir(const char* path, mode_t mode) noexcept {
  PAWL_INTERPOSE("mkdir", path, mkdir, path, mode);
}

int rename(const char* from, const char* to) noexcept {
  PAWL_INTERPOSE("rename", to, rename, from, to);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                   void* argument) noexcept {
  static const auto real =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return pawl::testing::MayProceed("thread", "thread") ? real(thread, attributes, body, argument)
                                                       : EAGAIN;
}

}  // extern "C"
