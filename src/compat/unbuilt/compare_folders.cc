// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/msaccucmp/compare_files.h"
#include "opdiff/error.h"

namespace opdiff::msaccucmp {

msaccucmp::Outcome CompareFolders(const CompareFlags&, WorkerPool&, Progress*) {
  throw Error("comparing folders is not supported");
}

}  // namespace opdiff::msaccucmp
