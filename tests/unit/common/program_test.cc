#include "common/program/program.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <future>
#include <thread>

namespace pawl {
namespace {

void EndWhileStandardErrorIsHeld(int status) {
  std::promise<void> held;
  std::thread([&] {
    flockfile(stderr);
    held.set_value();
    while (true) pause();
  }).detach();
  held.get_future().wait();
  alarm(60);  // Ends a hang.
  EndProgram(status);
}

TEST(ProgramDeathTest, EndsThoughAThreadIsStuckWritingToStandardError) {
  EXPECT_EXIT(EndWhileStandardErrorIsHeld(7), testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace pawl
