#include "region.h"

#include <algorithm>

namespace sim {
namespace {

// calloc leaves a large array's pages untouched, so memory that is never used costs nothing.
template <class T>
T* zeroed_array(size_t count) {
  void* memory = calloc(count + 1, sizeof(T));
  if (!memory) die(format("no host memory for %zu access records", count));
  return static_cast<T*>(memory);
}

}  // namespace

Region::Region(char* begin, size_t size, int device)
    : begin_(begin), size_(size), device_(device), words_(zeroed_array<Word>(size / kWordSize)) {}

Violation Region::record(const char* address, size_t size, Access access) {
  size_t offset = address - begin_;
  for (const size_t end = offset + size; offset < end;) {
    const size_t part = std::min(end - offset, kWordSize - offset % kWordSize);
    const Violation violation = record_in_word(offset, part, access);
    if (violation != Violation::kNone) return violation;
    offset += part;
  }
  return Violation::kNone;
}

[[gnu::always_inline]] inline Violation Region::record_in_word(size_t offset, size_t size,
                                                               Access access) {
  Word& word = words_[offset / kWordSize];
  if (word.history.write < valid_from_) word = {};

  const uint32_t bytes = ((1u << size) - 1) << offset % kWordSize;
  if (needs_value(access) && (word.flags & bytes) != bytes) return Violation::kUninitialised;
  if (is_write(access)) word.flags |= bytes;

  if (!(word.flags & kSplit)) {
    if (size == kWordSize) return word.history.record(access);
    split(offset / kWordSize);
  }
  // discard_before() goes by the word's own stamp, even once it is split.
  if (is_write(access)) word.history.write = timeline.self();
  for (size_t byte = offset; byte < offset + size; ++byte) {
    const Violation violation = bytes_[byte].record(access);
    if (violation != Violation::kNone) return violation;
  }
  return Violation::kNone;
}

void Region::split(size_t index) {
  if (!bytes_) bytes_.reset(zeroed_array<History>(round_up(size_, kWordSize)));
  std::fill_n(&bytes_[index * kWordSize], kWordSize, words_[index].history);
  words_[index].flags |= kSplit;
}

void Region::erase_stamps() {
  for (size_t index = 0; index * kWordSize < size_; ++index) {
    Word& word = words_[index];
    if (word.flags || word.history.reads[0]) word = {{}, word.flags & kAllWritten};
  }
}

}  // namespace sim
