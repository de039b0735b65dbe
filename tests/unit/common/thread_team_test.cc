#include "common/os/thread_team.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

namespace pawl {
namespace {

TEST(ThreadTeam, RunsEachItemOnceAndPassesAnExceptionOn) {
  ThreadTeam team(4);
  for (size_t count = 0; count < 200; ++count) {
    std::vector<int> calls(count);
    team.ForEach(count, [&](size_t i) { ++calls[i]; });
    EXPECT_EQ(std::ranges::count(calls, 1), count);
    EXPECT_THROW(team.ForEach(count + 1,
                              [&](size_t i) {
                                if (i == count / 2) throw std::runtime_error("no memory");
                              }),
                 std::runtime_error);
  }
}

}  // namespace
}  // namespace pawl
