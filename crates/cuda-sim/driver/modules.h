// Matches the PTX that a program loads with the same source's build for the CPU.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernel/abi.h"
#include "region.h"

namespace sim {

struct Function {
  const HostModule* module;
  const Kernel* kernel;
  Region* shared;
  // From __launch_bounds__, if the kernel has it.
  unsigned max_threads;
};

class HostModules {
 public:
  // Sets the libraries to choose from: their paths, one a line.
  void set_paths(std::string_view paths);

  // The functions of `ptx`. If there are none, `problem` says why.
  std::vector<Function> match(std::string_view ptx, std::string& problem);

  void erase_stamps();

 private:
  std::vector<std::string> paths_;
  // The __shared__ variables of each library that was opened. Libraries are never closed.
  std::map<const HostModule*, Region> shared_;
};

}  // namespace sim
