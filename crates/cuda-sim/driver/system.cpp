#include "system.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace sim {

std::string format(const char* pattern, ...) {
  char text[4096];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  return text;
}

void die(const std::string& reason) {
  fprintf(stderr, "cuda-sim: %s\n", reason.c_str());
  _Exit(2);
}

char* reserve_pages(size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) die(format("cannot map %zu bytes: %s", size, strerror(errno)));
  return static_cast<char*>(pages);
}

uint64_t number_from_environment(const char* name, uint64_t fallback) {
  const char* text = getenv(name);
  if (!text || !*text) return fallback;
  if (text[strspn(text, "0123456789")] != '\0') {
    die(format("%s must be a whole number, but is '%s'", name, text));
  }
  return strtoull(text, nullptr, 10);
}

std::string source_line(void* return_address) {
  Dl_info library;
  if (!dladdr(return_address, &library) || strchr(library.dli_fname, '\'')) return "";
  const size_t call =
      static_cast<char*>(return_address) - static_cast<char*>(library.dli_fbase) - 1;
  const std::string command =
      format("addr2line --basenames --inlines -e '%s' %zx 2>/dev/null", library.dli_fname, call);
  FILE* output = popen(command.c_str(), "r");
  if (!output) return "";
  // Inlined frames come innermost first, and the first may be a built-in's.
  std::string line;
  for (char word[256]; line.empty() && fscanf(output, "%255s", word) == 1;) {
    if (strstr(word, ".cu:") || strstr(word, ".cuh:")) line = word;
  }
  pclose(output);
  return line;
}

}  // namespace sim
