#ifndef PAWL_COMMON_PROTOCOL_BACKGROUND_LANE_H_
#define PAWL_COMMON_PROTOCOL_BACKGROUND_LANE_H_

namespace pawl {

// The lane for disk jobs that training does not wait for. Its thread gives way to the others.
inline constexpr int kBackgroundLane = 1;

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_BACKGROUND_LANE_H_
