// Pairs the runs of two ONNX graphs, which have edges and tensor names.

#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "match/pairing.h"

namespace opdiff {

// The id of a target's output is the index of the golden's output that it stands for, or of null.
using GraphPartners = std::vector<const Value*>;

// Roughly the relative error between two tensors of one size.
using TensorDistance = std::function<double(const Value& target, const Value& golden)>;

// What an operator computes, however it is fused or quantized: "Conv" for FusedConv and QLinearConv.
std::string_view FamilyOf(std::string_view type);

// Whether an operator of this type hands on its first input, at most in another number format.
bool OnlyRecodes(std::string_view type);

// `partners` comes with the pairs that are certain: the models' inputs and outputs. For each other tensor, its name and
// the edges propose partners, and the values choose among them. A tensor that is only quantized leaves its partner to
// the tensor that is made of it, because a quantizer may do the work of a Relu that it replaced.
GraphPartners MatchGraphs(const Run& target, const Run& golden, GraphPartners partners, const TensorDistance& distance);

// An operator's counterparts are the golden's that lie between its partner and the paired tensors before that.
Pairing PairGraphs(const Run& target, const Run& golden, const GraphPartners& partners);

}  // namespace opdiff
