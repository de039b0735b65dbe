#include "common/transport/hosts.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <sstream>
#include <tuple>
#include <vector>

#include "common/base/hash.h"
#include "common/os/lane.h"

namespace pawl {
namespace {

constexpr auto kLookupPatience = std::chrono::milliseconds(20);

bool IsIpv6(const std::string& host) { return host.find(':') != std::string::npos; }

// Empty for another family than IPv4 and IPv6.
std::string NumericHost(const sockaddr* address) {
  if (address == nullptr) return {};
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return {};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  char host[NI_MAXHOST];
  return getnameinfo(address, size, host, sizeof host, nullptr, 0, NI_NUMERICHOST) == 0 ? host : "";
}

std::vector<std::string> DefaultRouteInterfaces() {
  std::vector<std::string> interfaces;
  std::ifstream v4("/proc/net/route");
  for (std::string line; std::getline(v4, line);) {
    std::string interface;
    std::string destination;
    std::istringstream(line) >> interface >> destination;
    if (destination == "00000000") interfaces.push_back(interface);
  }
  std::ifstream v6("/proc/net/ipv6_route");
  const std::string everywhere = std::string(32, '0') + " 00 ";
  for (std::string line; std::getline(v6, line);) {
    if (line.starts_with(everywhere)) interfaces.push_back(line.substr(line.rfind(' ') + 1));
  }
  return interfaces;
}

}  // namespace

bool IsName(const std::string& host) {
  in_addr v4 = {};
  return !IsIpv6(host) && inet_pton(AF_INET, host.c_str(), &v4) != 1;
}

Result<std::string> Resolve(const std::string& host) {
  if (!IsName(host)) return host;
  const addrinfo hints = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return Status::NotFound(fmt::format("{} does not resolve: {}", host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return NumericHost(entry->ai_addr);
  }
  return NumericHost(found->ai_addr);
}

std::string OwnAddress() {
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return HostName();
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(found, freeifaddrs);
  const Result<std::string> named = Resolve(HostName());
  const std::vector<std::string> routed = DefaultRouteInterfaces();

  std::string best = "127.0.0.1";
  std::optional<std::tuple<bool, bool, bool, bool>> best_merit;
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    const std::string host = NumericHost(entry->ifa_addr);
    const bool link_local = host.starts_with("169.254.") || host.starts_with("fe80:");
    const bool up = (entry->ifa_flags & IFF_UP) != 0;
    if (host.empty() || link_local || !up || (entry->ifa_flags & IFF_LOOPBACK) != 0) continue;
    const std::tuple merit(named.ok() && host == *named,
                           std::ranges::find(routed, entry->ifa_name) != routed.end(),
                           (entry->ifa_flags & IFF_RUNNING) != 0, !IsIpv6(host));
    if (best_merit && merit <= *best_merit) continue;
    best = host;
    best_merit = merit;
  }
  return best;
}

uint64_t NetworkStackId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat space = {};
  if (boot.empty() || stat("/proc/self/ns/net", &space) != 0) return 0;
  return HashSum::Of(fmt::format("{} {} {}", boot, HostName(), space.st_ino)).low | 1;
}

Address CoordinatorFromWithin(const Address& known, const std::string& shard_host) {
  if (known.IsLoopback()) return known;
  const Address shard = {shard_host};
  return {shard.IsLoopback() || shard.IsWildcard() ? "127.0.0.1" : shard_host, known.port};
}

bool AddressFamilies::NeedsIpv6(const std::string& host) {
  if (!IsName(host) || host == "localhost") return IsIpv6(host);
  Name& name = names_[host];
  const auto collect = [&](std::chrono::milliseconds patience) {
    if (!name.lookup.valid() || name.lookup.wait_for(patience) != std::future_status::ready) return;
    const Result<std::string> address = name.lookup.get();
    if (address.ok()) name.ipv6 = latest_ipv6_ = IsIpv6(*address);
  };
  collect({});
  if (!name.lookup.valid()) {
    // Not std::async, whose future would wait for a resolver that hangs.
    auto task = std::make_shared<std::packaged_task<Result<std::string>()>>(
        [host] { return Resolve(host); });
    name.lookup = task->get_future();
    StartQuietThread([task] { (*task)(); }).detach();
    if (!name.ipv6) collect(kLookupPatience);
  }
  return name.ipv6.value_or(latest_ipv6_);
}

}  // namespace pawl
