// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/offline_commands.h"
#include "opdiff/error.h"

namespace opdiff::msprobe {

msaccucmp::Outcome CompareOfflineModel(std::span<const std::string>, Progress*) {
  throw Error("-m offline_model is not supported");
}

}  // namespace opdiff::msprobe
