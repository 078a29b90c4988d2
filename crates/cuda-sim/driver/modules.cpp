#include "modules.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <span>

#include "executor.h"

namespace sim {
namespace {

struct PtxEntry {
  std::vector<size_t> parameter_sizes;
  unsigned max_threads = kMaxBlockThreads;
};
using PtxEntries = std::map<std::string, PtxEntry>;

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const size_t length = std::min(text.find('\n'), text.size());
    if (length > 0) lines.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return lines;
}

// Reads only the headers of entries, laid out as NVRTC writes them: one directive a line.
PtxEntries parse_entries(std::string_view ptx) {
  PtxEntries entries;
  PtxEntry* entry = nullptr;
  for (const std::string& text : split_lines(ptx)) {
    const char* line = text.c_str();
    char name[256];
    unsigned size, x, y, z;
    if (sscanf(line, ".visible .entry %255[^(]", name) == 1) {
      entry = &entries[name];
    } else if (!entry || text == "{") {
      entry = nullptr;
    } else if (sscanf(line, " .param .align %*u .b8 %*[^[][%u]", &size) == 1) {
      entry->parameter_sizes.push_back(size);
    } else if (sscanf(line, " .param .%*[bfsu]%u", &size) == 1) {
      entry->parameter_sizes.push_back(size / 8);
    } else if (sscanf(line, " .maxntid %u, %u, %u", &x, &y, &z) == 3) {
      entry->max_threads = x * y * z;
    }
  }
  return entries;
}

const HostModule* open_module(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* module = library ? dlsym(library, "sim_module") : nullptr;
  if (!module) die(format("cannot load a module's build for the CPU: %s", dlerror()));
  return static_cast<const HostModule*>(module);
}

// The linker does not align the start of the zero-initialised data.
char* first_shared_word(const HostModule& module) {
  return module.shared + (-reinterpret_cast<uintptr_t>(module.shared) & 3);
}

}  // namespace

void HostModules::set_paths(std::string_view paths) { paths_ = split_lines(paths); }

std::vector<Function> HostModules::match(std::string_view ptx, std::string& problem) {
  const PtxEntries entries = parse_entries(ptx);
  for (const std::string& path : paths_) {
    const HostModule* module = open_module(path);
    const std::span kernels(module->kernels, module->kernel_count);
    const auto is_in_ptx = [&](const Kernel& kernel) { return entries.contains(kernel.name); };
    if (kernels.size() != entries.size() || !std::ranges::all_of(kernels, is_in_ptx)) continue;

    char* begin = first_shared_word(*module);
    Region* shared = &shared_.try_emplace(module, begin, module->end - begin, 0).first->second;
    std::vector<Function> functions;
    for (const Kernel& kernel : kernels) {
      const PtxEntry& entry = entries.at(kernel.name);
      const std::span sizes(kernel.parameter_sizes, kernel.parameter_count);
      if (!std::ranges::equal(sizes, entry.parameter_sizes)) {
        problem = format("stale PTX: the source of %s has other parameters; run scripts/ptx",
                         kernel.name);
        return {};
      }
      functions.push_back({module, &kernel, shared, entry.max_threads});
    }
    return functions;
  }
  problem = "unknown PTX: no module in the kernel folder has exactly these entries:";
  for (const auto& [name, entry] : entries) problem += " " + name;
  return {};
}

void HostModules::erase_stamps() {
  for (auto& [module, shared] : shared_) shared.erase_stamps();
}

}  // namespace sim
