// The linker takes this only while no earlier file defines the command. Delete it once one does.
#include "compat/msaccucmp/compare_files.h"
#include "opdiff/error.h"

namespace opdiff::msaccucmp {

msaccucmp::Outcome CompareHdf5(const CompareFlags&, WorkerPool&, Progress*) { throw Error("HDF5 is not supported"); }

}  // namespace opdiff::msaccucmp
