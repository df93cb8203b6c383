// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/offline_commands.h"
#include "opdiff/error.h"

namespace opdiff::msprobe {

msaccucmp::Outcome OfflineDump(std::span<const std::string>, Progress*) {
  throw Error("offline_dump is not supported");
}

}  // namespace opdiff::msprobe
