#include "common/transport/zmq_poller.h"

#include <algorithm>

namespace pawl {
namespace {

int IntOption(void* socket, int option, int otherwise) {
  int value = 0;
  size_t size = sizeof value;
  return zmq_getsockopt(socket, option, &value, &size) == 0 ? value : otherwise;
}

}  // namespace

bool Poller::Wait(std::span<zmq_pollitem_t> items, Duration limit) {
  const Time deadline = Now() + limit;
  bool any = false;
  descriptors_.clear();
  for (zmq_pollitem_t& item : items) {
    item.revents = 0;
    descriptors_.push_back({item.socket ? IntOption(item.socket, ZMQ_FD, -1) : item.fd, POLLIN, 0});
    if (item.socket != nullptr && !empty_.contains(item.socket)) any = Ask(item) || any;
  }
  do {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Now()).count();
    const int wait_ms = any ? 0 : static_cast<int>(std::max<int64_t>(left, 0));
    if (poll(descriptors_.data(), descriptors_.size(), wait_ms) < 0) return false;
    for (size_t i = 0; i < items.size(); ++i) {
      if (descriptors_[i].revents == 0 || items[i].revents != 0) continue;
      if (items[i].socket == nullptr) items[i].revents = ZMQ_POLLIN;
      any = items[i].socket == nullptr || Ask(items[i]) || any;
    }
  } while (!any && Now() < deadline);
  return true;
}

bool Poller::Ask(zmq_pollitem_t& item) {
  // If a signal interrupts the question, a read that finds nothing does no harm.
  if ((IntOption(item.socket, ZMQ_EVENTS, ZMQ_POLLIN) & ZMQ_POLLIN) == 0) {
    empty_.insert(item.socket);
    return false;
  }
  empty_.erase(item.socket);
  item.revents = ZMQ_POLLIN;
  return true;
}

}  // namespace pawl
