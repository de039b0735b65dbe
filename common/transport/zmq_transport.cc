#include <sys/eventfd.h>

#include <map>
#include <optional>
#include <zmq.hpp>

#include "common/os/open_files.h"
#include "common/transport/hosts.h"
#include "common/transport/keys.h"
#include "common/transport/link_watch.h"
#include "common/transport/transport.h"
#include "common/transport/zmq_poller.h"
#include "common/transport/zmq_server.h"
#include "common/transport/zmq_socket.h"

namespace pawl {
namespace {

// For a last report or order to get out.
constexpr Duration kFarewellLinger = std::chrono::milliseconds(200);
constexpr int kRepliesPerPoll = 32;
// With fewer links, a user's process keeps the limit on descriptors that it came with.
constexpr size_t kManyLinks = 64;
// TCP asks for a connection after 0, 1 and 3 s, and then ever more rarely. Starting again finds the
// end of an outage within 2 s.
constexpr int kConnectTimeoutMs = 3500;

// Each has a context, and so I/O threads, of its own: bulk data never delays a heartbeat.
class ZmqTransport final : public Transport {
 public:
  ZmqTransport(Peer self, Descriptor wake, int threads)
      : self_(self),
        threads_(threads),
        wake_(std::move(wake)),
        context_(threads, /*max_sockets_=*/8192) {}

  ~ZmqTransport() override {
    const auto link = links_.find(kCoordinatorLink);
    if (link != links_.end() && heard_coordinator_ && self_.kind == Peer::Kind::kCaller) {
      const int linger_ms = kFarewellLinger / std::chrono::milliseconds(1);
      zmq_setsockopt(link->second.socket.handle(), ZMQ_LINGER, &linger_ms, sizeof linger_ms);
    }
  }

  void SetSecret(std::string_view secret) override { keys_ = Keys::Derive(secret); }

  Status Listen(Listener listener, bool encrypted) override {
    const std::string address = listener.address.ToString();
    // ZeroMQ reports no lack of descriptors: it tries to accept or connect again, for ever.
    AllowManyOpenFiles();
    try {
      // Dialling resolves names on the I/O thread, so a slow resolver gets a thread of its own.
      context_.set(zmq::ctxopt::io_threads, threads_ + 1);
      server_.emplace(context_, threads_, std::move(listener), encrypted, keys_, kFarewellLinger);
    } catch (const zmq::error_t& error) {
      return Status::Failed(fmt::format("cannot listen on {}: {}", address, error.what()));
    }
    return {};
  }

  Status Dial(Link link, const proto::Endpoint& endpoint) override {
    if (link == kCoordinatorLink) heard_coordinator_ = false;
    links_.erase(link);
    poller_.Forget();
    if (endpoint.address().empty()) return {};
    if (links_.size() >= kManyLinks) AllowManyOpenFiles();
    try {
      zmq::socket_t socket = MakeDealer(endpoint);
      socket.set(zmq::sockopt::affinity, uint64_t{1} << (server_ ? threads_ : link % threads_));
      auto watch = std::make_unique<LinkWatch>(context_, socket, link, dials_);
      ConnectSocket(socket, endpoint.address());
      links_[link] = {std::move(socket), std::move(watch)};
    } catch (const zmq::error_t& error) {
      return Status::Failed(fmt::format("cannot dial {}: {}", endpoint.address(), error.what()));
    }
    return {};
  }

  void Send(Peer peer, const Message& message) override {
    if (peer.kind != Peer::Kind::kDialled) {
      if (!server_) return;
      server_->Send(peer, message);
      poller_.NoteUse(server_->socket());
    } else if (const auto link = links_.find(static_cast<Link>(peer.id)); link != links_.end()) {
      SendMessage(link->second.socket, message);
      poller_.NoteUse(link->second.socket.handle());
    }
  }

  void Poll(Duration limit, std::vector<Incoming>& arrived) override {
    items_ = {{nullptr, wake_.get(), ZMQ_POLLIN, 0}};
    for (auto& [link, dialled] : links_)
      items_.push_back({dialled.socket.handle(), 0, ZMQ_POLLIN, 0});
    if (server_) {
      server_->Watch(items_);
      if (server_->checking_callers())
        limit = std::min<Duration>(limit, std::chrono::milliseconds(2));
    }
    if (!poller_.Wait(items_, limit)) return;

    const zmq_pollitem_t* item = items_.data();
    if (eventfd_t count = 0; (item++)->revents != 0) eventfd_read(wake_.get(), &count);
    for (auto& [link, dialled] : links_) {
      if ((item++)->revents != 0) ReadReplies(link, dialled.socket, arrived);
    }
    LookAtLinks(arrived);
    if (!server_) return;
    server_->Serve(item, arrived);
    // It may have sent to every caller.
    poller_.NoteUse(server_->socket());
  }

  void Wake() override { eventfd_write(wake_.get(), 1); }

 private:
  struct Dialled {
    zmq::socket_t socket;
    std::unique_ptr<LinkWatch> watch;
  };

  zmq::socket_t MakeDealer(const proto::Endpoint& endpoint) {
    zmq::socket_t socket(context_, zmq::socket_type::dealer);
    SetCommonOptions(socket, Duration());
    const auto route = Route{self_, ++dials_, stack_}.Encode();
    socket.set(zmq::sockopt::routing_id, zmq::buffer(route));
    socket.set(zmq::sockopt::reconnect_ivl, 50);
    socket.set(zmq::sockopt::connect_timeout, kConnectTimeoutMs);
    if (const Result<Address> address = Address::Parse(endpoint.address()); address.ok()) {
      socket.set(zmq::sockopt::ipv6, families_.NeedsIpv6(address->host));
      // Each try resolves the name anew, which follows a host that moves, and loads the resolver.
      if (IsName(address->host)) socket.set(zmq::sockopt::reconnect_ivl_max, 400);
    }
    if (endpoint.encrypted()) {
      socket.set(zmq::sockopt::curve_serverkey, keys_.server_public);
      socket.set(zmq::sockopt::curve_publickey, keys_.client_public);
      socket.set(zmq::sockopt::curve_secretkey, keys_.client_secret);
    } else {
      socket.set(zmq::sockopt::plain_username, "pawl");
      socket.set(zmq::sockopt::plain_password, keys_.password);
    }
    return socket;
  }

  void ReadReplies(Link link, zmq::socket_t& socket, std::vector<Incoming>& arrived) {
    zmq::message_t header;
    for (int i = 0; i < kRepliesPerPoll && ReceiveFrame(socket, header); ++i) {
      std::optional<Message> message = FinishReceiving(socket, header);
      if (!message || message->header.body_case() == proto::Envelope::BODY_NOT_SET) continue;
      heard_coordinator_ = heard_coordinator_ || link == kCoordinatorLink;
      arrived.push_back({Incoming::Kind::kMessage, Peer::Dialled(link), *std::move(message)});
    }
  }

  void LookAtLinks(std::vector<Incoming>& arrived) {
    if (!pacer_.TakeLook(Now(), links_.size())) return;
    for (auto& [link, dialled] : links_) dialled.watch->Look(arrived);
  }

  Peer self_;
  const int threads_;
  const uint64_t stack_ = NetworkStackId();
  Descriptor wake_;
  Keys keys_;
  AddressFamilies families_;
  zmq::context_t context_;
  std::optional<ZmqServer> server_;
  std::map<Link, Dialled> links_;
  LookPacer pacer_;
  bool heard_coordinator_ = false;
  uint32_t dials_ = 0;
  std::vector<zmq_pollitem_t> items_;
  Poller poller_;
};

}  // namespace

Result<std::unique_ptr<Transport>> MakeZmqTransport(Incarnation self, Peer::Kind kind,
                                                    int threads) {
  Descriptor wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake.valid()) return SystemError("cannot start the network", errno);
  try {
    return std::unique_ptr<Transport>(
        std::make_unique<ZmqTransport>(Peer{kind, self}, std::move(wake), threads));
  } catch (const zmq::error_t& error) {
    return Status::Failed(fmt::format("cannot start the network: {}", error.what()));
  }
}

}  // namespace pawl
