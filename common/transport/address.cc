#include "common/transport/address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>

#include <climits>
#include <memory>

#include "common/base/strings.h"
#include "common/transport/hosts.h"

namespace pawl {
namespace {

Result<Listener> StartListening(Descriptor socket, std::string_view what) {
  sockaddr_storage bound = {};
  socklen_t length = sizeof bound;
  auto* generic = reinterpret_cast<sockaddr*>(&bound);
  if (getsockname(socket.get(), generic, &length) != 0) return SystemError(what, errno);
  if (bound.ss_family != AF_INET && bound.ss_family != AF_INET6) {
    return Status::BadInput(fmt::format("{}: not a TCP socket", what));
  }
  char host[NI_MAXHOST];
  if (listen(socket.get(), SOMAXCONN) != 0 || fcntl(socket.get(), F_SETFD, FD_CLOEXEC) != 0 ||
      fcntl(socket.get(), F_SETFL, O_NONBLOCK) != 0 ||
      getsockname(socket.get(), generic, &length) != 0 ||
      getnameinfo(generic, length, host, sizeof host, nullptr, 0, NI_NUMERICHOST) != 0) {
    return SystemError(what, errno);
  }
  const uint16_t port = bound.ss_family == AF_INET
                            ? reinterpret_cast<sockaddr_in*>(&bound)->sin_port
                            : reinterpret_cast<sockaddr_in6*>(&bound)->sin6_port;
  return Listener{std::move(socket), {host, ntohs(port)}};
}

}  // namespace

Result<Address> Address::Parse(std::string_view text) {
  const Status bad =
      Status::BadInput(fmt::format("'{}' is not HOST:PORT with a port up to 65535", text));
  if (text.starts_with("tcp://")) text.remove_prefix(6);
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return bad;
  std::string_view host = text.substr(0, colon);
  const std::optional<uint16_t> port = ParseNumber<uint16_t>(text.substr(colon + 1));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return bad;
  }
  if (host.empty() || host.find_first_of(" ;/[]") != std::string_view::npos || !port) return bad;
  return Address{host == "*" ? "0.0.0.0" : std::string(host), *port};
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("tcp://{}:{}", host, port)
                                             : fmt::format("tcp://[{}]:{}", host, port);
}

bool Address::IsLoopback() const {
  in_addr v4 = {};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
  return host == "localhost" || host == "::1";
}

bool Address::IsWildcard() const { return host == "0.0.0.0" || host == "::"; }

Result<Listener> Listener::Bind(const Address& address) {
  const std::string what = "cannot listen on " + address.ToString();
  Result<std::string> host = Resolve(address.host);
  if (!host.ok()) return Status::BadInput(host.status().message()).Within(what);
  // Either wildcard takes both families, since the name that others dial may stand for either.
  if (address.IsWildcard() &&
      Descriptor(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).valid()) {
    *host = "::";
  }
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(host->c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return Status::BadInput(fmt::format("{}: {}", what, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  Descriptor socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // A replacement must get a fixed port back at once. With port 0 the option is not needed, and
  // would let two processes be given the same one.
  const int reuse = address.port != 0 ? 1 : 0;
  const int only_ipv6 = 0;
  if (!socket.valid() ||
      (found->ai_family == AF_INET6 &&
       setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, sizeof only_ipv6) != 0) ||
      setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse) != 0 ||
      bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0) {
    return SystemError(what, errno);
  }
  return StartListening(std::move(socket), what);
}

Result<Listener> Listener::Inherit(int fd) {
  Result<Listener> listener =
      StartListening(Descriptor(dup(fd)), fmt::format("cannot listen on descriptor {}", fd));
  if (!listener.ok()) return Status::BadInput(listener.status().message());
  return listener;
}

bool ShouldEncrypt(const proto::ClusterSettings& cluster, bool loopback) {
  if (cluster.encrypt() == proto::ClusterSettings::AUTO) return !loopback;
  return cluster.encrypt() == proto::ClusterSettings::TRUE;
}

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  return gethostname(name, HOST_NAME_MAX) == 0 ? name : "localhost";
}

}  // namespace pawl
