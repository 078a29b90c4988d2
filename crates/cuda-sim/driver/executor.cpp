#include "executor.h"

#include <algorithm>
#include <bit>
#include <numeric>

extern "C" {
__attribute__((visibility("default"))) sim::Position sim_position;
}

namespace sim {
namespace {

uint3 coordinates(uint64_t index, uint3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y),
          unsigned(index / size.x / size.y)};
}

uint64_t volume(uint3 size) { return uint64_t{size.x} * size.y * size.z; }

}  // namespace

std::optional<Fault> Executor::run(const Launch& launch) {
  launch_ = launch;
  failure_ = {};
  random_state_ = launch.seed;
  thread_count_ = volume(launch.block_size);
  warp_count_ = round_up(thread_count_, kWarpSize) / kWarpSize;
  for (unsigned thread = 0; thread < thread_count_; ++thread) {
    threads_[thread].index = coordinates(thread, launch.block_size);
  }
  sim_position.block_size = launch.block_size;
  sim_position.grid_size = launch.grid_size;

  // A stride that shares no factor with the count visits every block once.
  const uint64_t blocks = volume(launch.grid_size);
  uint64_t stride = random_below(UINT32_MAX);
  while (std::gcd(stride, blocks) != 1) ++stride;
  uint64_t block = random_below(UINT32_MAX);
  for (uint64_t done = 0; done < blocks; ++done) {
    block = (block + stride) % blocks;
    sim_position.block = coordinates(block, launch.grid_size);
    run_block();
    if (auto fault = block_fault()) return fault;
  }
  return std::nullopt;
}

void Executor::run_block() {
  launch_.shared->discard_before(timeline.begin_block(warp_count_));
  steps_left_ = launch_.max_steps;
  unfinished_ = thread_count_;
  stacks_used_ = 0;
  barrier_ = {};
  std::fill_n(waiting_lanes_, warp_count_, 0);
  for (unsigned thread = 0; thread < thread_count_; ++thread) threads_[thread].fiber = nullptr;
  make_all_ready();
  enter_random_thread();
  sim_switch_fiber(&host_, new_fiber());
}

std::optional<Fault> Executor::block_fault() const {
  if (!failure_.code && unfinished_ == 0) return std::nullopt;
  const uint3 block = sim_position.block, thread = sim_position.thread;
  const std::string place =
      format("in %s, block (%u, %u, %u)", launch_.kernel->name, block.x, block.y, block.z);
  if (failure_.code) {
    const std::string line = source_line(failure_.caller);
    return Fault{failure_.code,
                 format("%s %s, thread (%u, %u, %u)%s%s", failure_.what, place.c_str(), thread.x,
                        thread.y, thread.z, line.empty() ? "" : ", at ", line.c_str())};
  }
  const std::string stuck =
      barrier_.arrived
          ? format("divergent barrier: only %u of %u threads reached the __syncthreads on line %d",
                   barrier_.arrived, thread_count_, barrier_.line)
          : format("divergent warp operation: %u threads wait for lanes that never join them",
                   unfinished_);
  return Fault{CUDA_ERROR_LAUNCH_FAILED, stuck + " " + place};
}

// A linear congruential generator with Knuth's MMIX constants; only its high bits are used.
inline uint32_t Executor::random_below(uint32_t limit) {
  random_state_ = random_state_ * 6364136223846793005u + 1442695040888963407u;
  return (random_state_ >> 32) * limit >> 32;
}

void Executor::make_all_ready() {
  std::iota(ready_, ready_ + thread_count_, 0);
  ready_count_ = thread_count_;
}

inline void Executor::enter_random_thread() {
  uint16_t& slot = ready_[random_below(ready_count_)];
  current_ = slot;
  slot = ready_[--ready_count_];
  sim_position.thread = threads_[current_].index;
  sim_position.lane = current_ % kWarpSize;
  timeline.switch_to(current_);
}

Fiber Executor::new_fiber() {
  return make_fiber(stacks_ + ++stacks_used_ * kStackSize, fiber_entry);
}

void Executor::fiber_entry() { executor.run_threads(); }

// A thread that ends hands its stack to the next one to start, so threads that never wait cost
// only a function call each.
void Executor::run_threads() {
  while (true) {
    launch_.kernel->invoke(launch_.parameters);
    --unfinished_;
    if (ready_count_ == 0) return_to_host();
    enter_random_thread();
    if (Fiber waiting = threads_[current_].fiber) {
      Fiber abandoned;
      sim_switch_fiber(&abandoned, waiting);
    }
  }
}

inline void Executor::suspend(void* caller) {
  if ((steps_left_ -= kSwitchSteps) <= 0) fail_endless(caller);
  if (ready_count_ == 0) return_to_host();
  Thread& from = threads_[current_];
  enter_random_thread();
  Thread& to = threads_[current_];
  if (&to != &from) sim_switch_fiber(&from.fiber, to.fiber ? to.fiber : new_fiber());
}

void Executor::return_to_host() {
  Fiber abandoned;
  sim_switch_fiber(&abandoned, host_);
  __builtin_unreachable();
}

void Executor::fail(CUresult code, const char* what, void* caller) {
  failure_ = {code, what, caller};
  return_to_host();
}

void Executor::fail_endless(void* caller) {
  fail(CUDA_ERROR_LAUNCH_TIMEOUT, "endless loop (more than CUDA_SIM_MAX_STEPS steps)", caller);
}

void Executor::yield(void* caller) {
  ready_[ready_count_++] = current_;
  suspend(caller);
}

unsigned Executor::barrier(int line, bool vote, void* caller) {
  if (barrier_.arrived > 0 && line != barrier_.line) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: threads wait at different __syncthreads",
         caller);
  }
  barrier_.line = line;
  barrier_.votes += vote;
  if (++barrier_.arrived == thread_count_) {
    barrier_ = {.arrived = 0, .votes = 0, .last_votes = barrier_.votes, .line = 0};
    timeline.begin_phase(warp_count_);
    make_all_ready();
  }
  suspend(caller);
  return barrier_.last_votes;
}

uint64_t Executor::warp_operation(WarpOperation operation, unsigned mask, uint64_t value,
                                  unsigned source_lane, void* caller) {
  const unsigned warp = current_ / kWarpSize, own_bit = 1u << current_ % kWarpSize;
  if (!(mask & own_bit)) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "a warp operation's mask leaves out its own lane", caller);
  }
  // The last warp of a block may be short.
  const unsigned lanes = thread_count_ - warp * kWarpSize;
  if (lanes < kWarpSize) mask &= (1u << lanes) - 1;

  Thread& thread = threads_[current_];
  thread.operation = operation;
  thread.mask = mask;
  thread.value = value;
  thread.source_lane = source_lane;
  waiting_lanes_[warp] |= own_bit;
  if ((waiting_lanes_[warp] & mask) == mask) try_complete_warp_operation(warp, operation, mask);
  suspend(caller);
  return thread.result;
}

void Executor::try_complete_warp_operation(unsigned warp, WarpOperation operation, unsigned mask) {
  Thread* lanes = threads_ + warp * kWarpSize;
  unsigned ballot = 0;
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const unsigned lane = std::countr_zero(rest);
    // A lane that waits in another operation may still come to this one afterwards.
    if (lanes[lane].mask != mask || lanes[lane].operation != operation) return;
    ballot |= unsigned{lanes[lane].value != 0} << lane;
  }
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const unsigned lane = std::countr_zero(rest), source = lanes[lane].source_lane;
    // A lane outside the mask gives an undefined value. All ones is a NaN, which spreads.
    const uint64_t shuffled = mask >> source & 1 ? lanes[source].value : UINT64_MAX;
    lanes[lane].result = operation == WarpOperation::kShuffle ? shuffled : ballot;
    ready_[ready_count_++] = warp * kWarpSize + lane;
  }
  waiting_lanes_[warp] &= ~mask;
  if (operation == WarpOperation::kSync) timeline.begin_interval(warp);
}

}  // namespace sim
