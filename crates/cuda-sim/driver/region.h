// A range of memory that kernels may use, with a record of who last used each part of it.
#pragma once

#include <cstdlib>
#include <memory>

#include "timeline.h"

namespace sim {

enum class Access {
  kRead,
  kWrite,
  kAtomicRead,
  kAtomicWrite,
  kAtomicUpdate,
  // A copy's read, which may pass over bytes that were never written.
  kCopyRead,
};

constexpr bool is_write(Access access) {
  return access == Access::kWrite || access == Access::kAtomicWrite ||
         access == Access::kAtomicUpdate;
}

constexpr bool is_atomic(Access access) {
  return access == Access::kAtomicRead || access == Access::kAtomicWrite ||
         access == Access::kAtomicUpdate;
}

constexpr bool needs_value(Access access) {
  return access == Access::kRead || access == Access::kAtomicRead ||
         access == Access::kAtomicUpdate;
}

enum class Violation { kNone, kUninitialised, kThreadRace, kStreamRace };

// The last accesses to a word or a byte. Two readers are enough: if they are different threads,
// any writer differs from one of them.
struct History {
  Stamp write;
  Stamp reads[2];

  [[gnu::always_inline]] Violation record(Access access) {
    if (races(write, access)) return race_with(write);
    const Stamp self = timeline.self() | (is_atomic(access) ? kAtomicBit : 0);
    if (!is_write(access)) {
      reads[timeline.is_concurrent(reads[0]) ? 1 : 0] = self;
      return Violation::kNone;
    }
    if (races(reads[0], access)) return race_with(reads[0]);
    if (races(reads[1], access)) return race_with(reads[1]);
    write = self;
    return Violation::kNone;
  }

 private:
  [[gnu::always_inline]] static bool races(Stamp earlier, Access access) {
    return !(is_atomic(access) && (earlier & kAtomicBit)) && timeline.is_concurrent(earlier);
  }

  static Violation race_with(Stamp earlier) {
    return timeline.is_from_earlier_operation(earlier) ? Violation::kStreamRace
                                                       : Violation::kThreadRace;
  }
};

class Region {
 public:
  // `begin` is aligned to a word.
  Region(char* begin, size_t size, int device);

  char* begin() const { return begin_; }
  size_t size() const { return size_; }
  int device() const { return device_; }

  bool contains(const char* address, size_t size) const {
    const size_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin_);
    return offset < size_ && size <= size_ - offset;
  }

  // Checks and records an access to a range that the region contains.
  Violation record(const char* address, size_t size, Access access);

  // The same for the common case: whole words that hold a value, and no violation. On false the
  // caller must call record(); recording part of an access twice does no harm.
  [[gnu::always_inline]] bool try_record(const char* address, size_t size, Access access) {
    const size_t offset = address - begin_;
    if ((offset | size) % kWordSize != 0) return false;
    Word* word = &words_[offset / kWordSize];
    for (const Word* end = word + size / kWordSize; word != end; ++word) {
      if (word->flags != kAllWritten || word->history.write < valid_from_) return false;
      if (word->history.record(access) != Violation::kNone) return false;
    }
    return true;
  }

  bool is_written(const char* address) const {
    const size_t offset = address - begin_;
    return words_[offset / kWordSize].flags >> offset % kWordSize & 1;
  }

  void mark_unwritten(const char* address) {
    const size_t offset = address - begin_;
    words_[offset / kWordSize].flags &= ~(1u << offset % kWordSize);
  }

  // Treats all that was written before `stamp` as never written, in constant time.
  void discard_before(Stamp stamp) { valid_from_ = stamp; }

  // Forgets who made the accesses, but not which bytes were written.
  void erase_stamps();

 private:
  static constexpr size_t kWordSize = 4;
  static constexpr uint32_t kAllWritten = 0xF;
  // The word was accessed in parts, and its bytes now have a history each.
  static constexpr uint32_t kSplit = 0x10;

  struct Word {
    History history;
    // One bit for each byte that was written, and kSplit.
    uint32_t flags;
  };

  struct Free {
    void operator()(void* memory) const { free(memory); }
  };

  Violation record_in_word(size_t offset, size_t size, Access access);
  void split(size_t index);

  char* begin_;
  size_t size_;
  int device_;
  Stamp valid_from_ = 0;
  std::unique_ptr<Word[], Free> words_;
  std::unique_ptr<History[], Free> bytes_;
};

}  // namespace sim
