// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/msaccucmp/compare_files.h"
#include "opdiff/error.h"

namespace opdiff::msaccucmp {

msaccucmp::Outcome Convert(const ConvertFlags&, WorkerPool&, Progress*) { throw Error("convert is not supported"); }

}  // namespace opdiff::msaccucmp
