#ifndef PAWL_COMMON_BASE_CHECKED_STATE_H_
#define PAWL_COMMON_BASE_CHECKED_STATE_H_

#include <glog/logging.h>

namespace pawl {

template <typename Value, typename... Options>
constexpr bool IsOneOf(const Value& value, Options... options) {
  return ((value == options) || ...);
}

// An enum that starts at its first value, and changes only as `MayFollow(from, to)` allows. That
// function stands beside the enum. Any other change is a bug, and ends the process in every build.
template <typename State>
class CheckedState {
 public:
  operator State() const { return state_; }  // NOLINT(google-explicit-constructor)

  void Become(State next, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    CHECK(MayFollow(state_, next)) << "from state " << static_cast<int>(state_) << " to "
                                   << static_cast<int>(next) << " at " << file << ":" << line;
    state_ = next;
  }

 private:
  State state_{};
};

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_CHECKED_STATE_H_
