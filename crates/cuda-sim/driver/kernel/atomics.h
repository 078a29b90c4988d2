// Atomic updates. Only one thread runs at a time, so a plain update is atomic once it is checked.
#pragma once

#include <type_traits>

#include "abi.h"

// Not inlined, so that the return address is the kernel's line.
#define SIM_UNCHECKED __attribute__((no_sanitize("thread"), noinline))

#define SIM_ATOMIC(name, updated)                                   \
  template <class T>                                                \
  SIM_UNCHECKED T name(T* address, std::type_identity_t<T> value) { \
    sim_atomic(address, sizeof(T), __builtin_return_address(0));    \
    const T old = *address;                                         \
    *address = (updated);                                           \
    return old;                                                     \
  }

SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicSub, old - value)
SIM_ATOMIC(atomicMin, (value < old ? value : old))
SIM_ATOMIC(atomicMax, (value > old ? value : old))
SIM_ATOMIC(atomicAnd, (old & value))
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicXor, old ^ value)
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SIM_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T>
SIM_UNCHECKED T atomicCAS(T* address, std::type_identity_t<T> expected,
                          std::type_identity_t<T> value) {
  sim_atomic(address, sizeof(T), __builtin_return_address(0));
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

inline void __threadfence() {}
inline void __threadfence_block() {}
