#include "address_space.h"

#include <sys/mman.h>

#include <algorithm>

namespace sim {

Region* AddressSpace::allocate(size_t size, int device) {
  if (size > kSize) return nullptr;
  const size_t count = granules_for(size);
  const size_t count_with_gaps = count + 2;
  size_t vacant = 0;
  for (size_t searched = 0; searched < 2 * kGranules; ++searched, ++cursor_) {
    if (cursor_ == kGranules) cursor_ = vacant = 0;
    vacant = granules_[cursor_] ? 0 : vacant + 1;
    if (vacant == count_with_gaps) {
      const size_t first = cursor_ - count;
      char* begin = base_ + first * kGranule;
      Region* region = &regions_.try_emplace(begin, begin, size, device).first->second;
      std::fill_n(granules_ + first, count, region);
      return region;
    }
  }
  return nullptr;
}

void AddressSpace::release(Region* region) {
  char* begin = region->begin();
  const size_t count = granules_for(region->size());
  std::fill_n(granules_ + offset_of(begin) / kGranule, count, nullptr);
  madvise(begin, count * kGranule, MADV_DONTNEED);
  regions_.erase(begin);
}

void AddressSpace::release_all() {
  while (!regions_.empty()) release(&regions_.begin()->second);
}

void AddressSpace::erase_stamps() {
  for (auto& [begin, region] : regions_) region.erase_stamps();
}

}  // namespace sim
