#include "base/shortage.h"

#include <cerrno>

#include "base/file.h"
#include "base/format.h"
#include "base/temporaries.h"

namespace opdiff {
namespace {

std::string_view Remedy(int error_number, std::string_view path) {
  switch (error_number) {
    case ENOSPC:
    case EDQUOT:
      return Temporaries().Encloses(path) ? "make room, or set TMPDIR to a folder that has it"
                                          : "make room, or choose another folder";
    case EFBIG:
      return "raise the limit on the size of a file (ulimit -f), or use another disk";
    case EMFILE:
    case ENFILE:
      return "raise the limit on open files (ulimit -n), or use fewer threads";
    default:
      return "";
  }
}

}  // namespace

void ThrowIfShortage(int error_number, std::string_view path, std::string_view action) {
  const std::string_view remedy = Remedy(error_number, path);
  if (!remedy.empty())
    throw Shortage(Format("{}: cannot be {}: {}; {}", path, action, SystemReason(error_number), remedy));
}

}  // namespace opdiff
