// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/msaccucmp/compare_files.h"
#include "opdiff/error.h"

namespace opdiff::msaccucmp {

msaccucmp::Outcome AnalyzeOverflow(const OverflowFlags&, WorkerPool&, Progress*) {
  throw Error("overflow is not supported");
}

}  // namespace opdiff::msaccucmp
