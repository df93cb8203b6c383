#pragma once

#include <functional>

#include "match/pairing.h"

namespace opdiff {

// Pairs the k-th execution of each of PyTorch's autograd nodes with the golden's k-th. Where the golden lacks the name,
// an NPU's node pairs with its twin of the GPU or CPU backend, such as NpuConvolutionBackward with
// CudnnConvolutionBackward. `allowed`, if given, may veto a pair of operators' indices.
Pairing PairAcrossBackends(const Run& target, const Run& golden,
                           const std::function<bool(size_t target, size_t golden)>& allowed = {});

}  // namespace opdiff
