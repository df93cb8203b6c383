// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/msaccucmp/compare_files.h"
#include "opdiff/error.h"

namespace opdiff::msaccucmp {

msaccucmp::Outcome Parse(const ConvertFlags&, WorkerPool&, Progress*) { throw Error("parse is not supported"); }

}  // namespace opdiff::msaccucmp
