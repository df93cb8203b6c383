#include "compat/timestamp.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "base/text.h"

namespace opdiff::msprobe {
namespace {

std::string Timestamp(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  char text[32];
  return {text, std::strftime(text, sizeof(text), "%Y%m%d%H%M%S", &local)};
}

bool AnyNameHas(const std::vector<Path>& paths, std::string_view text) {
  return std::ranges::any_of(paths, [&](const Path& path) { return Contains(path.filename().native(), text); });
}

[[noreturn]] void FailToWrite(const Path& folder, const std::string& reason) {
  Fail("{}: cannot be written: {}; make room, or choose another folder with -o", folder.native(), reason);
}

}  // namespace

ReservedTimestamp::ReservedTimestamp(const Path& folder, std::time_t earliest) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) FailToWrite(folder, error.message());
  std::vector<Path> present;
  for (std::time_t time = earliest;; ++time) {
    text_ = Timestamp(time);
    if (AnyNameHas(present, text_)) continue;
    marker_ = folder / Format(".opdiff-{}.lock", text_);
    const int descriptor = open(marker_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0 && errno == EEXIST) continue;
    if (descriptor < 0) FailToWrite(folder, SystemReason(errno));
    close(descriptor);
    // Listed only now, because the marker's last holder may have just finished.
    present = ListFolder(folder);
    if (!AnyNameHas(present, text_)) return;
    unlink(marker_.c_str());
  }
}

ReservedTimestamp::~ReservedTimestamp() { unlink(marker_.c_str()); }

}  // namespace opdiff::msprobe
