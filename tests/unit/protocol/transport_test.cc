#include "common/transport/transport.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <numeric>
#include <set>

#include "common/base/limits.h"

namespace pawl {
namespace {

constexpr Incarnation kCallerId = 7;

class TransportTest : public testing::TestWithParam<bool> {
 protected:
  void Connect(std::string_view caller_secret) {
    Listener listener = *Listener::Bind({"127.0.0.1"});
    endpoint_.set_address(listener.address.ToString());
    endpoint_.set_encrypted(GetParam());
    server_->SetSecret("the right secret");
    ASSERT_TRUE(server_->Listen(std::move(listener), GetParam()).ok());
    caller_->SetSecret(caller_secret);
    ASSERT_TRUE(caller_->Dial(kCoordinatorLink, endpoint_).ok());
  }

  void SendStep(uint64_t step, Buffer payload = {}) {
    Message message = {{}, std::move(payload)};
    message.header.mutable_push()->set_step(step);
    caller_->Send(Peer::Dialled(kCoordinatorLink), message);
  }

  bool PollUntil(const std::function<bool()>& condition) {
    for (const Time end = Now() + std::chrono::seconds(60); !condition() && Now() < end;) {
      server_->Poll(std::chrono::milliseconds(2), at_server_);
      if (caller_) caller_->Poll(Duration(), at_caller_);
      // Signs of life come at no fixed place among the rest.
      std::erase_if(at_caller_, [&](const Incoming& incoming) {
        const bool sign =
            incoming.kind == Incoming::Kind::kStirred || incoming.kind == Incoming::Kind::kMoving;
        if (sign) signs_.insert(incoming.kind);
        return sign;
      });
    }
    return condition();
  }

  std::unique_ptr<Transport> server_ = *MakeZmqTransport(1);
  std::unique_ptr<Transport> caller_ = *MakeZmqTransport(kCallerId);
  proto::Endpoint endpoint_;
  std::vector<Incoming> at_server_;
  std::vector<Incoming> at_caller_;
  std::set<Incoming::Kind> signs_;
};

TEST_P(TransportTest, CarriesPayloadsAndLetsGoOfThem) {
  Connect("the right secret");
  for (const size_t size : {1, 2047, 2049, 1 << 18}) {
    Buffer payload = Buffer::Allocate(size);
    std::iota(payload.mutable_values().begin(), payload.mutable_values().end(), 0.5F);
    at_server_.clear();
    SendStep(size, payload);
    ASSERT_TRUE(PollUntil([&] { return !at_server_.empty() && payload.unique(); }));
    EXPECT_EQ(at_server_[0].peer, Peer::Caller(kCallerId));
    EXPECT_EQ(at_server_[0].message.header.push().step(), size);
    EXPECT_TRUE(std::ranges::equal(at_server_[0].message.payload.values(), payload.values()));
  }
}

TEST_P(TransportTest, RepliesGoToTheLatestConnectionAndItsEndIsNoticed) {
  Connect("the right secret");
  SendStep(1);
  ASSERT_TRUE(PollUntil([&] { return !at_server_.empty(); }));
  ASSERT_TRUE(caller_->Dial(kCoordinatorLink, endpoint_).ok());
  SendStep(2);
  ASSERT_TRUE(PollUntil([&] { return at_server_.back().message.header.push().step() == 2; }));
  server_->Send(Peer::Caller(kCallerId), at_server_.back().message);
  ASSERT_TRUE(PollUntil([&] { return !at_caller_.empty(); }));
  EXPECT_EQ(at_caller_[0].message.header.push().step(), 2);

  caller_.reset();
  ASSERT_TRUE(PollUntil([&] { return at_server_.back().kind == Incoming::Kind::kGone; }));
  EXPECT_EQ(at_server_.back().peer, Peer::Caller(kCallerId));
  for (const Incoming& incoming : at_server_) EXPECT_FALSE(incoming.remote);
}

TEST_P(TransportTest, TellsAHandshakeFromBulkAndNoticesAReset) {
  Connect("the right secret");
  SendStep(1);
  ASSERT_TRUE(PollUntil([&] { return !at_server_.empty() && !signs_.empty(); }));
  EXPECT_EQ(signs_, std::set{Incoming::Kind::kStirred});
  SendStep(2, Buffer::Zeros(1 << 16));
  ASSERT_TRUE(PollUntil([&] { return signs_.contains(Incoming::Kind::kMoving); }));
  EXPECT_TRUE(at_caller_.empty());

  server_ = *MakeZmqTransport(2);
  ASSERT_TRUE(PollUntil([&] { return !at_caller_.empty(); }));
  EXPECT_EQ(at_caller_[0].kind, Incoming::Kind::kReset);
  EXPECT_EQ(at_caller_[0].peer, Peer::Dialled(kCoordinatorLink));
}

TEST_P(TransportTest, AWrongSecretGetsNothingThroughAndBothSidesHearOfIt) {
  Connect("a wrong secret");
  SendStep(1);
  ASSERT_TRUE(PollUntil([&] { return !at_server_.empty() && !at_caller_.empty(); }));
  for (const Incoming& incoming : at_server_) EXPECT_EQ(incoming.kind, Incoming::Kind::kRejected);
  EXPECT_NE(at_server_[0].detail.find("wrong secret"), std::string::npos);
  EXPECT_EQ(at_caller_[0].kind,
            GetParam() ? Incoming::Kind::kNoHandshake : Incoming::Kind::kRefused);
}

TEST_P(TransportTest, CarriesTheLargestFrame) {
  Connect("the right secret");
  SendStep(1, Buffer::Zeros(kMaxFrameBytes / sizeof(float)));
  ASSERT_TRUE(PollUntil([&] { return !at_server_.empty(); }));
  EXPECT_EQ(at_server_[0].message.payload.values().size_bytes(), kMaxFrameBytes);
}

// Lowers the soft limit on descriptors for a while.
class FewDescriptors {
 public:
  explicit FewDescriptors(rlim_t count) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit lower = {count, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
  }
  ~FewDescriptors() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_ = {};
};

TEST_P(TransportTest, AListenerOutgrowsTheSoftLimitOnDescriptors) {
  const FewDescriptors limit(64);
  Connect("the right secret");
  for (Link link = 0; link < 40; ++link) {
    ASSERT_TRUE(caller_->Dial(link, endpoint_).ok());
    caller_->Send(Peer::Dialled(link), {});
  }
  EXPECT_TRUE(PollUntil([&] { return at_server_.size() == 40; }));
}

TEST_P(TransportTest, ACallerOfManyShardsOutgrowsTheSoftLimitOnDescriptors) {
  Connect("the right secret");
  const FewDescriptors limit(512);
  for (Link link = 0; link < 200; ++link) {
    ASSERT_TRUE(caller_->Dial(link, endpoint_).ok());
    caller_->Send(Peer::Dialled(link), {});
  }
  EXPECT_TRUE(PollUntil([&] { return at_server_.size() == 200; }));
}

// As from a profiler, or from the children of a user's script.
TEST_P(TransportTest, SignalsDoNotFailADial) {
  Connect("the right secret");
  const auto handler_before = std::signal(SIGURG, [](int /*signal*/) {});
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGURG;
  timer_t timer = {};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  const itimerspec often = {.it_interval = {0, 50'000}, .it_value = {0, 50'000}};
  timer_settime(timer, 0, &often, nullptr);
  Status status;
  for (int i = 0; i < 500 && status.ok(); ++i) {
    status = caller_->Dial(kCoordinatorLink, endpoint_);
    server_->Poll(Duration(), at_server_);
  }
  timer_delete(timer);
  std::signal(SIGURG, handler_before);
  EXPECT_TRUE(status.ok()) << status.message();
}

INSTANTIATE_TEST_SUITE_P(PlainAndEncrypted, TransportTest, testing::Bool());

TEST(Address, ParsesHostsAndPorts) {
  EXPECT_EQ(Address::Parse("[::1]:80")->ToString(), "tcp://[::1]:80");
  EXPECT_EQ(Address::Parse("tcp://*:0")->ToString(), "tcp://0.0.0.0:0");
  for (const char* bad :
       {"host", "host:", ":80", "host:70000", "host:-1", "::1:80", "a;b:1", "h:8x"}) {
    EXPECT_FALSE(Address::Parse(bad).ok()) << bad;
  }
}

TEST(Address, OnlyLoopbackGoesUnencryptedByDefault) {
  proto::ClusterSettings cluster;
  for (const char* host : {"127.0.0.1", "127.9.9.9", "localhost", "::1"}) {
    EXPECT_FALSE(ShouldEncrypt(cluster, Address{host}.IsLoopback())) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1", "127.example", "node7"}) {
    EXPECT_TRUE(ShouldEncrypt(cluster, Address{host}.IsLoopback())) << host;
  }
  cluster.set_encrypt(proto::ClusterSettings::FALSE);
  EXPECT_FALSE(ShouldEncrypt(cluster, false));
}

}  // namespace
}  // namespace pawl
