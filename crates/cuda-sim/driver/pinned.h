// Pinned host memory. The pages of a copy are protected from its submission until it runs, so a
// host access that comes too early raises SIGSEGV, which is noted and then let through.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <utility>

namespace sim {

class PinnedMemory {
 public:
  struct Transfer {
    char* begin;
    size_t size;
    // The host may read the source of an upload, but may not touch the target of a download.
    bool is_download;
  };
  using TransferId = std::list<Transfer>::iterator;

  char* allocate(size_t size);
  // Returns false if `begin` is not the start of a buffer. No transfer may be in flight.
  bool release(char* begin);
  void release_all();
  size_t buffer_count() const { return buffers_.size(); }

  // The bytes from `address` to the end of its buffer, or zero if it is not pinned.
  size_t bytes_from(const char* address) const;

  TransferId begin_transfer(Transfer transfer);
  // Ends a transfer, calling `copy` while its pages are open.
  template <class Copy>
  void finish_transfer(TransferId id, Copy copy) {
    open(id->begin, id->size);
    copy();
    transfers_.erase(id);
    protect_transfers();
  }

  // Returns false if the fault is not in pinned memory. Runs in a signal handler, on a small stack.
  bool handle_fault(char* address);
  bool take_early_access() { return std::exchange(early_access_, false); }

 private:
  static void open(char* begin, size_t size);
  void protect_transfers() const;

  std::map<const char*, size_t> buffers_;
  std::list<Transfer> transfers_;
  bool early_access_ = false;
};

}  // namespace sim
