// Stack switching. swapcontext() would make a system call at every switch.
#pragma once

namespace sim {

// A suspended fiber is its stack pointer: its registers are saved on its stack.
using Fiber = void*;

// Prepares a fiber that will call `entry`, which must not return. `stack_top` is 16-byte aligned.
Fiber make_fiber(char* stack_top, void (*entry)());

// Suspends the caller into `from`, and resumes `to`.
extern "C" __attribute__((visibility("hidden"))) void sim_switch_fiber(Fiber* from, Fiber to);

}  // namespace sim
