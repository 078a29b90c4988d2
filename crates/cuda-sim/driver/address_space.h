// Device memory. A device pointer is a host pointer into one large mapping that all devices share.
#pragma once

#include <map>

#include "region.h"

namespace sim {

class AddressSpace {
 public:
  // Returns null if there is no room. An address is not reused until all others have been, and
  // allocations have gaps between them, so a stray pointer is unlikely to hit another allocation.
  Region* allocate(size_t size, int device);
  void release(Region* region);
  void release_all();
  void erase_stamps();

  // The allocation that `address` is in or just behind, if any.
  Region* find(const char* address) const {
    return covers(address) ? granules_[offset_of(address) / kGranule] : nullptr;
  }

  bool covers(const char* address) const { return offset_of(address) < kSize; }

 private:
  static constexpr size_t kSize = size_t{64} << 30;
  // A multiple of every page size in use.
  static constexpr size_t kGranule = 64 << 10;
  static constexpr size_t kGranules = kSize / kGranule;

  size_t offset_of(const char* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_);
  }

  static size_t granules_for(size_t size) { return round_up(size, kGranule) / kGranule; }

  char* base_ = reserve_pages(kSize);
  Region** granules_ = reinterpret_cast<Region**>(reserve_pages(kGranules * sizeof(Region*)));
  size_t cursor_ = 0;
  // Never destroyed: other threads may still call the driver while the process exits.
  std::map<char*, Region>& regions_ = *new std::map<char*, Region>;
};

inline AddressSpace address_space;

}  // namespace sim
