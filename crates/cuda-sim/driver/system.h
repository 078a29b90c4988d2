// Small services from the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace sim {

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);

// Ends the process because the simulator itself cannot go on.
[[noreturn]] void die(const std::string& reason);

// Maps zeroed pages that take no memory until they are touched.
char* reserve_pages(size_t size);

// The number in an environment variable, or `fallback` if it is unset.
uint64_t number_from_environment(const char* name, uint64_t fallback);

// "file:line" for a return address in a kernel, or nothing if addr2line cannot tell.
std::string source_line(void* return_address);

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace sim
