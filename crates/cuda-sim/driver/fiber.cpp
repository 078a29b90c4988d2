#include "fiber.h"

#include <algorithm>

namespace sim {

#if defined(__x86_64__)

// Six registers, the address to resume at, and a slot where `entry` expects its return address.
constexpr int kFrameSlots = 8;
constexpr int kResumeSlot = 6;

asm(R"(
  .pushsection .text
  .p2align 4
  .globl sim_switch_fiber
  .hidden sim_switch_fiber
  .type sim_switch_fiber, @function
sim_switch_fiber:
  pushq %rbx
  pushq %rbp
  pushq %r12
  pushq %r13
  pushq %r14
  pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15
  popq %r14
  popq %r13
  popq %r12
  popq %rbp
  popq %rbx
  ret
  .size sim_switch_fiber, . - sim_switch_fiber
  .popsection
)");

#elif defined(__aarch64__)

// x19 to x30, of which the last is the address to resume at, then d8 to d15.
constexpr int kFrameSlots = 20;
constexpr int kResumeSlot = 11;

asm(R"(
  .pushsection .text
  .p2align 4
  .globl sim_switch_fiber
  .hidden sim_switch_fiber
  .type sim_switch_fiber, %function
sim_switch_fiber:
  sub sp, sp, #160
  stp x19, x20, [sp, #0]
  stp x21, x22, [sp, #16]
  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]
  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x9, sp
  str x9, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0]
  ldp x21, x22, [sp, #16]
  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]
  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .size sim_switch_fiber, . - sim_switch_fiber
  .popsection
)");

#else
#error "the CUDA simulator runs on x86-64 and aarch64 only"
#endif

Fiber make_fiber(char* stack_top, void (*entry)()) {
  void** frame = reinterpret_cast<void**>(stack_top) - kFrameSlots;
  std::fill_n(frame, kFrameSlots, nullptr);
  frame[kResumeSlot] = reinterpret_cast<void*>(entry);
  return frame;
}

}  // namespace sim
