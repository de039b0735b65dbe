#include "common/transport/transport.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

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
    }
    return condition();
  }

  std::unique_ptr<Transport> server_ = *MakeZmqTransport(1);
  std::unique_ptr<Transport> caller_ = *MakeZmqTransport(kCallerId);
  proto::Endpoint endpoint_;
  std::vector<Incoming> at_server_;
  std::vector<Incoming> at_caller_;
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
