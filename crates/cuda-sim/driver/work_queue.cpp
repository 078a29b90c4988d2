#include "work_queue.h"

#include <algorithm>

#include "driver.h"

namespace sim {

bool Clock::includes(Handle stream, uint64_t operation) const {
  const auto latest = latest_.find(stream);
  return latest != latest_.end() && operation <= latest->second;
}

void Clock::include(Handle stream, uint64_t operation) {
  uint64_t& latest = latest_[stream];
  latest = std::max(latest, operation);
}

void Clock::merge(const Clock& other) {
  for (const auto& [stream, operation] : other.latest_) include(stream, operation);
}

void WorkQueue::submit(Handle stream, Clock& clock, std::function<void()> action) {
  const uint64_t id = next_id_++;
  clock.include(stream, id);
  pending_.push_back({stream, id, clock, std::move(action)});
  pending_.back().after.merge(host_);
}

void WorkQueue::wait(const Clock& clock) {
  for (auto operation = pending_.begin(); operation != pending_.end();) {
    if (clock.includes(operation->stream, operation->id)) {
      execute(*operation);
      operation = pending_.erase(operation);
    } else {
      ++operation;
    }
  }
  host_.merge(clock);
  forget_settled();
}

void WorkQueue::wait_for_everything() {
  Clock everything;
  for (const Operation& operation : pending_) everything.include(operation.stream, operation.id);
  for (const Finished& operation : finished_) everything.include(operation.stream, operation.id);
  wait(everything);
}

bool WorkQueue::poll(const Clock& clock) {
  const auto next = std::find_if(pending_.begin(), pending_.end(), [&](const Operation& operation) {
    return clock.includes(operation.stream, operation.id);
  });
  if (next == pending_.end()) {
    wait(clock);
    return true;
  }
  execute(*next);
  pending_.erase(next);
  return false;
}

void WorkQueue::execute(const Operation& operation) {
  if (timeline.is_half_spent()) {
    address_space.erase_stamps();
    driver().host_modules.erase_stamps();
    finished_.clear();
    timeline.restart();
  }
  std::vector<StampRange> unordered;
  for (const Finished& earlier : finished_) {
    if (!operation.after.includes(earlier.stream, earlier.id)) unordered.push_back(earlier.stamps);
  }
  timeline.begin_operation(unordered);
  operation.action();
  finished_.push_back({operation.stream, operation.id, timeline.operation()});
}

void WorkQueue::forget_settled() {
  std::erase_if(finished_, [&](const Finished& earlier) {
    return host_.includes(earlier.stream, earlier.id) &&
           std::all_of(pending_.begin(), pending_.end(), [&](const Operation& operation) {
             return operation.after.includes(earlier.stream, earlier.id);
           });
  });
  // Otherwise the clock would grow with every stream that ever existed.
  if (finished_.empty()) host_ = {};
}

}  // namespace sim
