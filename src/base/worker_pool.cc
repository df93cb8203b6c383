#include "base/worker_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>

namespace opdiff {

struct WorkerPool::Loop {
  size_t count;
  const std::function<void(size_t)>& body;
  std::atomic<size_t> next = 0;
  size_t helpers = 0;  // Guarded by the pool's mutex.
  std::mutex failure_mutex;
  std::exception_ptr failure;
  size_t failed_index = 0;

  void Drain() {
    for (size_t index = next++; index < count; index = next++) {
      try {
        body(index);
      } catch (...) {
        // Every lower index is already taken, so the lowest failure is the same whatever the thread count.
        next = count;
        const std::lock_guard lock(failure_mutex);
        if (!failure || index < failed_index) {
          failure = std::current_exception();
          failed_index = index;
        }
      }
    }
  }
};

size_t AvailableCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return static_cast<size_t>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

WorkerPool::WorkerPool(size_t threads) {
  if (threads == 0) threads = AvailableCores();
  try {
    while (workers_.size() + 1 < threads) {
      workers_.emplace_back([this] {
        std::unique_lock lock(mutex_);
        while (!stopping_) {
          if (!Help(lock, nullptr)) changed_.wait(lock);
        }
      });
    }
  } catch (const std::system_error&) {
    // Under a limit on threads, fewer give the same results.
  }
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

bool WorkerPool::Help(std::unique_lock<std::mutex>& lock, const Loop* oldest) {
  for (auto it = loops_.rbegin(); it != loops_.rend() && *it != oldest; ++it) {
    Loop& loop = **it;
    if (loop.next >= loop.count) continue;
    ++loop.helpers;
    lock.unlock();
    loop.Drain();
    lock.lock();
    if (--loop.helpers == 0) changed_.notify_all();
    return true;
  }
  return false;
}

void WorkerPool::ForEach(size_t count, const std::function<void(size_t)>& body) {
  if (count <= 1 || workers_.empty()) {
    for (size_t index = 0; index < count; ++index) body(index);
    return;
  }
  Loop loop{count, body};
  std::unique_lock lock(mutex_);
  loops_.push_back(&loop);
  changed_.notify_all();
  lock.unlock();
  loop.Drain();
  lock.lock();
  while (loop.helpers > 0) {
    if (!Help(lock, &loop)) changed_.wait(lock);
  }
  std::erase(loops_, &loop);
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace opdiff
