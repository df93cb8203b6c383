#include "measure/matrix.h"

#include "measure/kernel.h"

namespace opdiff {

const MatrixLoops& Matrices() { return SupportedKernels().front().matrices; }

}  // namespace opdiff
