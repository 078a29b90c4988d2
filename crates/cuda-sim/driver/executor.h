// Runs a launch on the calling thread: one block at a time, and each of its threads as a fiber.
#pragma once

#include <optional>
#include <string>

#include "fiber.h"
#include "kernel/abi.h"
#include "region.h"
#include "result.h"

namespace sim {

constexpr unsigned kMaxBlockThreads = 1024;

struct Launch {
  const HostModule* module;
  const Kernel* kernel;
  Region* shared;
  void* const* parameters;
  uint3 grid_size, block_size;
  int device;
  uint64_t seed;
  // A block that takes more steps than this is taken to be in an endless loop.
  int64_t max_steps;
};

struct Fault {
  CUresult code;
  std::string message;
};

class Executor {
 public:
  std::optional<Fault> run(const Launch& launch);

  // The rest is for the kernel's own threads to call.

  const Launch& launch() const { return launch_; }

  bool is_on_stack(const char* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stacks_) <
           kStacksSize;
  }

  // Counts one access, and returns false once the block has made too many.
  bool step() { return --steps_left_ > 0; }

  // Ends the launch. The threads' stacks are abandoned, so `what` must not own memory.
  [[noreturn]] void fail(CUresult code, const char* what, void* caller);
  [[noreturn]] void fail_endless(void* caller);

  void yield(void* caller);
  unsigned barrier(int line, bool vote, void* caller);
  uint64_t warp_operation(WarpOperation operation, unsigned mask, uint64_t value,
                          unsigned source_lane, void* caller);

 private:
  // The odd part spreads the tops of the stacks over the cache's sets.
  static constexpr size_t kStackSize = (128 << 10) + 320;
  static constexpr size_t kStacksSize = kStackSize * kMaxBlockThreads;
  // What a switch between threads costs, in steps.
  static constexpr int kSwitchSteps = 16;

  struct Thread {
    // Null until the thread first waits.
    Fiber fiber;
    uint3 index;
    // The warp operation that the thread waits in.
    WarpOperation operation;
    unsigned mask, source_lane;
    uint64_t value, result;
  };

  static void fiber_entry();
  [[noreturn]] void run_threads();
  void run_block();
  void make_all_ready();
  void enter_random_thread();
  Fiber new_fiber();
  void suspend(void* caller);
  [[noreturn]] void return_to_host();
  void try_complete_warp_operation(unsigned warp, WarpOperation operation, unsigned mask);
  uint32_t random_below(uint32_t limit);
  std::optional<Fault> block_fault() const;

  Launch launch_ = {};
  int64_t steps_left_ = 0;
  char* stacks_ = reserve_pages(kStacksSize);
  uint64_t random_state_ = 0;
  Fiber host_ = nullptr;
  unsigned thread_count_ = 0, warp_count_ = 0, current_ = 0, unfinished_ = 0, stacks_used_ = 0;

  unsigned ready_count_ = 0;
  uint16_t ready_[kMaxBlockThreads] = {};
  Thread threads_[kMaxBlockThreads] = {};
  unsigned waiting_lanes_[kMaxBlockThreads / kWarpSize] = {};

  struct {
    unsigned arrived, votes, last_votes;
    int line;
  } barrier_ = {};

  struct {
    CUresult code;
    const char* what;
    void* caller;
  } failure_ = {};
};

inline Executor executor;

}  // namespace sim
