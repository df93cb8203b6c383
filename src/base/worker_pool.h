#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace opdiff {

// A larger --threads is a slip of the finger.
inline constexpr size_t kMaxThreads = 4096;

// The cores that this process may use.
size_t AvailableCores();

// Threads that share loops. Loops may nest, so workers that run out of tensors join in on a large one.
class WorkerPool {
 public:
  // `threads` counts the caller; 0 means all cores.
  explicit WorkerPool(size_t threads);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  size_t threads() const { return workers_.size() + 1; }

  // Calls body(0) to body(count - 1), in any order, and waits for them. If some throw, rethrows that of the lowest
  // index. While it waits, this thread may run a newer loop's body: keep no thread-local buffer live across the call.
  void ForEach(size_t count, const std::function<void(size_t)>& body);

 private:
  struct Loop;

  // Works on the newest loop that has work left and is newer than `oldest`, if there is one.
  bool Help(std::unique_lock<std::mutex>& lock, const Loop* oldest);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Loop*> loops_;
  bool stopping_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace opdiff
