// Decides whether an earlier access is ordered before the present one.
//
// Time is cut into nested spans: an operation (a copy or a launch), a block of that launch, a phase
// between two of the block's barriers, and a warp's interval between two __syncwarp calls.
// Intervals are numbered as they begin, so each span is a range of numbers and most questions take
// one or two comparisons.
#pragma once

#include <cstdint>
#include <span>

#include "kernel/abi.h"
#include "system.h"

namespace sim {

// Who made an access: 26 bits of interval, 5 of lane, and 1 that marks an atomic. Zero is nobody.
using Stamp = uint32_t;
constexpr Stamp kAtomicBit = 1;
constexpr Stamp kIntervalStep = 2 * kWarpSize;

// The stamps that one finished operation used.
struct StampRange {
  Stamp begin, end;
};

class Timeline {
 public:
  // `unordered` holds, oldest first, the finished operations that this one never waited for.
  void begin_operation(std::span<const StampRange> unordered) {
    unordered_ = unordered;
    operation_ = block_ = phase_ = next_;
    settled_ = unordered.empty() ? operation_ : unordered.front().begin;
    self_ = new_interval(0);
  }

  StampRange operation() const { return {operation_, next_}; }

  // Returns the block's first stamp.
  Stamp begin_block(unsigned warps) {
    block_ = next_;
    begin_phase(warps);
    return block_;
  }

  void begin_phase(unsigned warps) {
    phase_ = next_;
    for (unsigned warp = 0; warp < warps; ++warp) begin_interval(warp);
  }

  void begin_interval(unsigned warp) { intervals_[warp] = new_interval(warp); }

  void switch_to(unsigned thread) {
    warp_ = thread / kWarpSize;
    self_ = intervals_[warp_] + 2 * (thread % kWarpSize);
  }

  Stamp self() const { return self_; }

  // Whether nothing orders the access that left `stamp` before the present one.
  [[gnu::always_inline]] bool is_concurrent(Stamp stamp) const {
    if (stamp >= phase_) {
      const Stamp difference = stamp ^ self_;
      if (difference < kIntervalStep) return difference > kAtomicBit;
      return interval_warps_[(stamp - phase_) / kIntervalStep] != warp_;
    }
    if (stamp >= block_ || stamp < settled_) return false;
    return stamp >= operation_ || is_unordered_operation(stamp);
  }

  bool is_from_earlier_operation(Stamp stamp) const { return stamp < operation_; }

  // Once this holds, the caller must erase every stamp and restart, between two operations.
  bool is_half_spent() const { return next_ > UINT32_MAX / 2; }
  void restart() { next_ = kIntervalStep; }

 private:
  Stamp new_interval(unsigned warp) {
    if (next_ > UINT32_MAX - kIntervalStep) die("a launch is too large to simulate");
    interval_warps_[(next_ - phase_) / kIntervalStep] = warp;
    next_ += kIntervalStep;
    return next_ - kIntervalStep;
  }

  [[gnu::noinline]] bool is_unordered_operation(Stamp stamp) const {
    for (const StampRange& range : unordered_) {
      if (stamp < range.end) return stamp >= range.begin;
    }
    return false;
  }

  Stamp self_ = 0;
  unsigned warp_ = 0;
  // Everything before `settled_` is ordered before the present operation.
  Stamp settled_ = 0, operation_ = 0, block_ = 0, phase_ = 0, next_ = kIntervalStep;
  Stamp intervals_[32] = {};
  std::span<const StampRange> unordered_;
  // The warp of each interval of the present phase.
  uint8_t* interval_warps_ =
      reinterpret_cast<uint8_t*>(reserve_pages(UINT32_MAX / kIntervalStep + 1));
};

inline Timeline timeline;

}  // namespace sim
