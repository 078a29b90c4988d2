#include "pinned.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

namespace sim {
namespace {

struct sigaction previous_handler;

uintptr_t page_of(const char* address) {
  static const uintptr_t page_size = sysconf(_SC_PAGESIZE);
  return reinterpret_cast<uintptr_t>(address) / page_size * page_size;
}

void set_protection(char* begin, size_t size, int protection) {
  const uintptr_t first = page_of(begin);
  mprotect(reinterpret_cast<void*>(first), reinterpret_cast<uintptr_t>(begin) + size - first,
           protection);
}

// The signal comes from the faulting thread's own access, so taking the lock is safe; and the lock
// is recursive, in case that access was the driver's.
void on_segmentation_fault(int, siginfo_t* signal, void*) {
  const std::lock_guard guard(driver().mutex);
  if (!driver().pinned.handle_fault(static_cast<char*>(signal->si_addr))) {
    // The access is retried on return, and then faults under the previous handler.
    sigaction(SIGSEGV, &previous_handler, nullptr);
  }
}

int install_fault_handler() {
  struct sigaction action = {};
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGSEGV, &action, &previous_handler);
}

}  // namespace

char* PinnedMemory::allocate(size_t size) {
  [[maybe_unused]] static const int installed = install_fault_handler();
  void* begin = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (begin == MAP_FAILED) return nullptr;
  buffers_[static_cast<char*>(begin)] = size;
  return static_cast<char*>(begin);
}

bool PinnedMemory::release(char* begin) {
  const auto buffer = buffers_.find(begin);
  if (buffer == buffers_.end()) return false;
  munmap(begin, buffer->second);
  buffers_.erase(buffer);
  return true;
}

// The pages stay mapped, as whoever leaked them may still use them.
void PinnedMemory::release_all() { buffers_.clear(); }

size_t PinnedMemory::bytes_from(const char* address) const {
  const auto next = buffers_.upper_bound(address);
  if (next == buffers_.begin()) return 0;
  const auto& [begin, size] = *std::prev(next);
  return address < begin + size ? begin + size - address : 0;
}

PinnedMemory::TransferId PinnedMemory::begin_transfer(Transfer transfer) {
  const TransferId id = transfers_.insert(transfers_.end(), transfer);
  protect_transfers();
  return id;
}

void PinnedMemory::open(char* begin, size_t size) {
  set_protection(begin, size, PROT_READ | PROT_WRITE);
}

// Downloads come last, because theirs is the stricter protection and transfers may share a page.
void PinnedMemory::protect_transfers() const {
  for (const Transfer& transfer : transfers_) {
    if (!transfer.is_download) set_protection(transfer.begin, transfer.size, PROT_READ);
  }
  for (const Transfer& transfer : transfers_) {
    if (transfer.is_download) set_protection(transfer.begin, transfer.size, PROT_NONE);
  }
}

bool PinnedMemory::handle_fault(char* address) {
  if (bytes_from(address) == 0) return false;
  bool in_download = false, in_upload = false, page_is_unreadable = false;
  for (const auto& [begin, size, is_download] : transfers_) {
    if (address >= begin && address < begin + size) (is_download ? in_download : in_upload) = true;
    if (is_download && page_of(address) >= page_of(begin) &&
        page_of(address) <= page_of(begin + size - 1)) {
      page_is_unreadable = true;
    }
  }
  // On a readable page the access must have been a write.
  if (in_download || (in_upload && !page_is_unreadable)) early_access_ = true;
  open(address, 1);
  return true;
}

}  // namespace sim
