#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "match/pairing.h"
#include "run/run.h"

namespace opdiff {

// Pairs operators of equal name. Backward records pair in order within their stem, since recomputing activations
// shifts their call numbers.
Pairing PairByName(const Run& target, const Run& golden);

// Pairs tensors saved by hand by their names, and then without the names of wrappers, such as _orig_mod. If
// still no tensor pairs, one side may drop a prefix that all its tensors share but an optimizer's, such as
// "state_dict.".
Pairing PairSavedTensors(const Run& target, const Run& golden);

// Whether a key lies in the state dict of a PyTorch optimizer, as "optim.state.fc.weight.exp_avg" does.
bool IsOptimizerState(std::string_view key);

// Goes by how its dtypes are spelled.
bool IsPyTorch(const Run& run);

// PyTorch's name for a MindSpore API: "Functional.dense" is "Functional.linear". Unknown names stay.
std::string PyTorchApi(std::string_view api);

// PyTorch's name for a MindSpore parameter or keyword: "gamma" is "weight". Unknown names stay.
std::string_view PyTorchSlot(std::string_view slot);

// Pairs the k-th execution of each of PyTorch's autograd nodes with the golden's k-th. Where the golden lacks the name,
// an NPU's node pairs with its twin of the GPU or CPU backend, such as NpuConvolutionBackward with
// CudnnConvolutionBackward. `allowed`, if given, may veto a pair of operators' indices.
Pairing PairAcrossBackends(const Run& target, const Run& golden,
                           const std::function<bool(size_t target, size_t golden)>& allowed = {});

}  // namespace opdiff
