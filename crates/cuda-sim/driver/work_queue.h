// The work of all streams. Nothing runs until the host waits for it, and then only what that wait
// depends on: the least that CUDA promises.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <vector>

#include "timeline.h"

namespace sim {

// An opaque handle of the driver API. None is ever reused.
using Handle = uintptr_t;

// A set of operations, as a vector clock: for each stream, the last one that is included.
class Clock {
 public:
  bool includes(Handle stream, uint64_t operation) const;
  void include(Handle stream, uint64_t operation);
  void merge(const Clock& other);

 private:
  std::map<Handle, uint64_t> latest_;
};

class WorkQueue {
 public:
  // Adds an operation that comes after everything in `clock`, and includes it in that clock.
  void submit(Handle stream, Clock& clock, std::function<void()> action);

  // Runs all of `clock`. Whatever the host submits afterwards comes after it.
  void wait(const Clock& clock);
  void wait_for_everything();

  // Runs one operation of `clock` and returns false, or acts as wait() if none is left.
  bool poll(const Clock& clock);

 private:
  struct Operation {
    Handle stream;
    uint64_t id;
    Clock after;
    std::function<void()> action;
  };

  struct Finished {
    Handle stream;
    uint64_t id;
    StampRange stamps;
  };

  void execute(const Operation& operation);
  void forget_settled();

  uint64_t next_id_ = 1;
  // In the order of submission, so an operation's dependencies are all before it.
  std::list<Operation> pending_;
  // Operations that have run, and that some other might still race with.
  std::vector<Finished> finished_;
  // What the host has waited for.
  Clock host_;
};

}  // namespace sim
