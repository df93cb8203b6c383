// Reads every file under the given folders, on all cores, and prints the number of bytes. No comparison of those
// files can be much faster than this. READERS in the environment sets another number of threads, for a cold cache.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/worker_pool.h"

namespace {

// Fits the L2 cache. Larger buffers are slower.
constexpr size_t kBufferBytes = size_t{256} << 10;

// On AMD's Zen 3 the kernel copies several times slower to a place a few bytes past a page's start.
struct alignas(4096) Buffer : std::array<char, kBufferBytes> {};

uint64_t ReadFile(const std::string& path, Buffer& buffer) {
  const int descriptor = open(path.c_str(), O_RDONLY);
  uint64_t size_bytes = 0;
  ssize_t count = -1;
  while (descriptor >= 0 && (count = read(descriptor, buffer.data(), buffer.size())) > 0) size_bytes += count;
  if (count < 0) {
    std::perror(path.c_str());
    std::_Exit(2);
  }
  close(descriptor);
  return size_bytes;
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> paths;
  for (int i = 1; i < argc; ++i) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(argv[i])) {
      if (entry.is_regular_file()) paths.push_back(entry.path().string());
    }
  }

  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> total_bytes = 0;
  const char* const readers = secure_getenv("READERS");
  std::vector<std::thread> workers(readers != nullptr ? std::stoul(readers) : opdiff::AvailableCores());
  for (std::thread& worker : workers) {
    worker = std::thread([&] {
      const auto buffer = std::make_unique<Buffer>();
      for (size_t i = next++; i < paths.size(); i = next++) total_bytes += ReadFile(paths[i], *buffer);
    });
  }
  for (std::thread& worker : workers) worker.join();
  std::puts(std::to_string(total_bytes).c_str());
}
