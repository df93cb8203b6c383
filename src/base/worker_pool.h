#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/progress.h"

namespace opdiff {

// A larger --threads is a slip of the finger.
inline constexpr size_t kMaxThreads = 4096;

// The cores that this process may use.
size_t AvailableCores();

// Threads that share loops. Loops may nest, so workers that run out of tensors join in on a large one.
class WorkerPool {
 public:
  using Body = std::function<void(size_t)>;

  // `threads` counts the caller; 0 means all cores. Once `progress` is interrupted, loops throw Interrupted.
  explicit WorkerPool(size_t threads, const Progress* progress = nullptr);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  size_t threads() const;

  // Calls body(0) to body(count - 1), in any order, and waits for them. If some throw, rethrows that of the lowest
  // index. While it waits, this thread may run a newer loop's body: keep no thread-local buffer live across the call.
  void ForEach(size_t count, const Body& body);
  // The same for a body that streams files through small buffers. While the workers wait for storage, spare threads
  // join in, so that more reads are in flight than there are cores.
  void ForEachReading(size_t count, const Body& body);

 private:
  class Crew;

  std::unique_ptr<Crew> crew_;
};

}  // namespace opdiff
