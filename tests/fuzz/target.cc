#include "fuzz/target.h"

#include <fcntl.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/temporaries.h"
#include "opdiff/error.h"

namespace opdiff::fuzz {
namespace {

constexpr int kMostSeconds = 10;

[[noreturn]] void Abort(std::string_view why) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, why.data(), why.size());
  std::abort();
}

// It counts CPU time, so a busy or suspended machine is not taken for a hang.
class Watchdog {
 public:
  Watchdog() {
    [[maybe_unused]] static const auto kBefore = std::signal(SIGPROF, [](int) { Abort("the parser hangs\n"); });
    Set(kMostSeconds);
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { Set(0); }

 private:
  static void Set(int seconds) {
    const itimerval timer{.it_value = {.tv_sec = seconds}};
    setitimer(ITIMER_PROF, &timer, nullptr);
  }
};

}  // namespace

std::map<std::string, Target>& Targets() {
  static std::map<std::string, Target> targets;
  return targets;
}

bool Register(std::string name, Target target) { return Targets().emplace(std::move(name), target).second; }

bool Feed(const Target& target, std::string_view input) {
  const Watchdog watchdog;
  try {
    target.parse(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::string_view> Pieces(std::string_view input) {
  std::vector<std::string_view> pieces;
  for (size_t end = 0; (end = input.find(kSeparator)) != std::string_view::npos;) {
    pieces.push_back(input.substr(0, end));
    input.remove_prefix(end + kSeparator.size());
  }
  pieces.push_back(input);
  return pieces;
}

Path ScratchPath(const Path& name) {
  static const ScratchFolder kFolder;
  return kFolder.path() / name;
}

Path WriteScratch(const Path& name, std::string_view bytes) {
  Path path = ScratchPath(name);
  const auto create = [&] { return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600); };
  int descriptor = create();
  if (descriptor < 0 && std::filesystem::create_directories(path.parent_path())) descriptor = create();
  if (write(descriptor, bytes.data(), bytes.size()) != std::ssize(bytes)) Abort("a scratch file cannot be written\n");
  close(descriptor);
  return path;
}

const std::string& Filler() {
  // Small 64-bit numbers, which also serve as the indices of a sparse tensor.
  static const std::string kBytes = [] {
    std::string bytes(16 << 10, '\0');
    for (size_t i = 0; i < bytes.size(); i += 8) bytes[i] = static_cast<char>(i / 8 % 101);
    return bytes;
  }();
  return kBytes;
}

std::string WithLength(std::string_view header) {
  const uint64_t size_bytes = header.size();
  return std::string(reinterpret_cast<const char*>(&size_bytes), sizeof(size_bytes)).append(header);
}

void Attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error&) {
    return;
  }
}

void Sample(const Tensor& tensor) {
  const size_t count = std::min<uint64_t>(tensor.elements(), 300);
  if (count == 0) return;
  const size_t element_bytes = SizeOf(tensor.dtype());
  std::vector<std::byte> block(count * element_bytes);
  std::vector<std::byte> element(element_bytes);
  for (const uint64_t first : {uint64_t{0}, (tensor.elements() - count) / 2, tensor.elements() - count}) {
    tensor.Read(first, count, block.data());
    tensor.Read(first + count / 2, 1, element.data());
    if (!std::equal(element.begin(), element.end(), &block[count / 2 * element_bytes])) Abort("two reads disagree\n");
    if (count == tensor.elements()) return;
  }
}

void Sample(const TensorFile& file) {
  for (size_t i = 0; i < std::min<size_t>(file.tensors.size(), 32); ++i) {
    if (file.tensors[i].tensor) Sample(*file.tensors[i].tensor);
  }
}

void SampleTensorFile(std::string_view bytes) {
  // An ATB file may point to another, which is sought from its own name.
  static const std::string kName = ScratchPath("atb/round/1_second/after/outtensor0.bin");
  Sample(ReadTensorFile(std::make_shared<MemorySource>(kName, std::string(bytes)), Depth::kEverything));
}

}  // namespace opdiff::fuzz
