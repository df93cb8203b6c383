// A stand-in for network storage, for LD_PRELOAD: each open and each read at an offset takes a millisecond longer,
// and the reads share 500 MB/s. It has no cache, so what is read twice costs twice.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLatency(1);
constexpr std::chrono::nanoseconds kTimeOfByte(2);

// Queues for the link, and returns when that many bytes will have passed it.
Clock::time_point Reserve(size_t size_bytes) {
  static std::mutex mutex;
  static Clock::time_point free_at;
  const std::lock_guard lock(mutex);
  return free_at = std::max(free_at, Clock::now()) + kTimeOfByte * static_cast<int64_t>(size_bytes);
}

struct Counter {
  std::atomic<int> in_flight = 0;
  std::atomic<int> most = 0;

  ~Counter() {
    if (most > 0) std::fprintf(stderr, "reads in flight: %d\n", most.load());
  }
} counter;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the C library's names.
extern "C" __attribute__((visibility("default"))) ssize_t pread(int fd, void* buf, size_t nbytes, off_t offset) {
  static const auto kReal = reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"));
  const int now = ++counter.in_flight;
  for (int most = counter.most; now > most && !counter.most.compare_exchange_weak(most, now);) {
  }
  std::this_thread::sleep_until(Reserve(nbytes) + kLatency);
  --counter.in_flight;
  return kReal(fd, buf, nbytes, offset);
}

extern "C" __attribute__((visibility("default"))) int open(const char* file, int oflag, ...) {
  va_list more;
  va_start(more, oflag);
  const mode_t mode = (oflag & O_CREAT) != 0 ? va_arg(more, mode_t) : 0;
  va_end(more);
  std::this_thread::sleep_for(kLatency);
  return openat(AT_FDCWD, file, oflag, mode);
}
