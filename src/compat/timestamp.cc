#include "compat/timestamp.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/format.h"
#include "base/output_file.h"
#include "base/temporaries.h"
#include "base/text.h"

namespace opdiff {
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

// False if another has the marker.
bool Claim(const Path& marker) {
  Temporaries temporaries;
  const int descriptor = open(marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno == EEXIST) return false;
  if (descriptor < 0) FailToWrite(marker.parent_path(), errno);
  close(descriptor);
  temporaries.Add(marker);
  return true;
}

}  // namespace

ReservedTimestamp::ReservedTimestamp(const Path& folder, std::time_t earliest) {
  CreateFolders(folder);
  std::vector<Path> present;
  for (std::time_t time = earliest;; ++time) {
    text_ = Timestamp(time);
    if (AnyNameHas(present, text_)) continue;
    marker_ = folder / Format(".opdiff-{}.lock", text_);
    if (!Claim(marker_)) continue;
    // Listed only now, because the marker's last holder may have just finished.
    try {
      present = ListFolder(folder);
    } catch (...) {
      Temporaries().Remove(marker_);
      throw;
    }
    if (!AnyNameHas(present, text_)) return;
    Temporaries().Remove(marker_);
  }
}

ReservedTimestamp::~ReservedTimestamp() { Temporaries().Remove(marker_); }

}  // namespace opdiff
