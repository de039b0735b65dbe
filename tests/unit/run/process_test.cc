#include "tools/pawl/run/process/process.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "common/base/clock.h"

namespace pawl::run {
namespace {

template <typename Condition>
bool Eventually(Condition condition) {
  for (const Time end = Now() + std::chrono::seconds(60); Now() < end;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

Command Script(const std::string& text) {
  return {"/bin/sh", {"sh", "-c", text}, {"PATH=/usr/bin:/bin", "WORD=hello"}, "/"};
}

// Every process that is started inherits its write end, so it closes once they are all dead.
class Tether {
 public:
  Tether() {
    int ends[2] = {-1, -1};
    EXPECT_EQ(pipe2(ends, O_NONBLOCK), 0);
    read_end_ = Descriptor(ends[0]);
    write_end_ = Descriptor(ends[1]);
  }

  bool AllDie() {
    write_end_ = Descriptor();
    return Eventually(
        [&, byte = char{}]() mutable { return read(read_end_.get(), &byte, 1) == 0; });
  }

 private:
  Descriptor read_end_;
  Descriptor write_end_;
};

class ProcessTest : public testing::Test {
 protected:
  std::unique_ptr<Process> Start(const Command& command) {
    return *Process::Start(command, *reaper_, [this](int fd, std::string_view line) {
      (fd == STDOUT_FILENO ? output_ : errors_).emplace_back(line);
    });
  }

  static Exit Await(Process& process) {
    std::optional<Exit> exit;
    EXPECT_TRUE(Eventually([&] { return (exit = process.TakeExit()).has_value(); }));
    return exit.value_or(Exit::WithStatus(-1));
  }

  std::unique_ptr<Reaper> reaper_ = *Reaper::Start();
  std::vector<std::string> output_;
  std::vector<std::string> errors_;
};

TEST_F(ProcessTest, GetsItsFolderAndEnvironmentAndItsLastHalfLineArrives) {
  const auto process = Start(Script("cat; echo $WORD $(pwd); printf half >&2; exit 7"));
  EXPECT_TRUE(Await(*process).HasStatus(7));
  EXPECT_EQ(output_, std::vector<std::string>{"hello /"});
  EXPECT_EQ(errors_, std::vector<std::string>{"half"});
}

TEST_F(ProcessTest, SaysWhyItCannotBeExecuted) {
  const auto process = Start({.program = "/", .arguments = {"/"}, .failure_status = 2});
  EXPECT_TRUE(Await(*process).HasStatus(2));
  EXPECT_EQ(errors_, std::vector<std::string>{"error: cannot execute /: Permission denied"});
}

TEST_F(ProcessTest, ReportsPausesAndItsGroupDiesWithIt) {
  Tether tether;
  const auto process = Start(Script("sleep 300 & kill -STOP $$; wait"));
  ASSERT_TRUE(Eventually([&] { return process->TakePauseChange() == true; }));
  process->Signal(SIGCONT);
  ASSERT_TRUE(Eventually([&] { return process->TakePauseChange() == false; }));
  kill(process->pid(), SIGKILL);
  EXPECT_EQ(Await(*process).signal, SIGKILL);
  EXPECT_TRUE(tether.AllDie());
}

TEST(Reaper, GrandchildrenDoNotOutliveAKilledSupervisor) {
  Tether tether;
  const pid_t supervisor = fork();
  ASSERT_GE(supervisor, 0);
  if (supervisor == 0) {
    setpgid(0, 0);
    const auto reaper = *Reaper::Start();
    const auto process = *Process::Start(Script("sleep 300 & echo ready; wait"), *reaper,
                                         [](int, std::string_view) { kill(0, SIGKILL); });
    Eventually([&] { return process->Relay(), false; });
    _exit(1);
  }
  int status = 0;
  ASSERT_EQ(waitpid(supervisor, &status, 0), supervisor);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_TRUE(tether.AllDie());
}

}  // namespace
}  // namespace pawl::run
