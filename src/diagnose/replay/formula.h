#pragma once

#include <span>
#include <string_view>

#include "diagnose/replay/call.h"

namespace opdiff::replay {

inline constexpr Operand kInput = {0, "input"};

// What an operator computes. To add one, write its function and list it in its file's table. It must read or
// ignore every argument that it accepts: see Call.
struct Formula {
  std::string_view type;  // As PlainType spells it.
  Array (*forward)(Call&);
  Array (*backward)(Call&) = nullptr;
  bool exact = false;  // It only moves data, so each element must be right but for one cast.
};

std::span<const Formula> ActivationFormulas();
std::span<const Formula> ArithmeticFormulas();
std::span<const Formula> AttentionFormulas();
std::span<const Formula> LinearFormulas();
std::span<const Formula> MoverFormulas();
std::span<const Formula> NormFormulas();
std::span<const Formula> SelectionFormulas();

// A call goes by its whole type. A module takes the longest type that ends its class name, as in LlamaRMSNorm, less
// any "Activation". It takes no exact formula: a T5Stack is no `stack`. Null if there is none.
const Formula* FindFormula(const Operator& op);

// What goes into the softmax of a fused attention call. Throws CannotReplay for any other operator.
Array AttentionScores(const Run& run, const Operator& op);

Array Softmax(const Array& x);
// The gradient of a softmax's input, from its output. Both work along the last axis.
Array SoftmaxBackward(const Array& y, const Array& gradient);
// The sum of each row along the last axis, in each of its places.
Array RowSums(const Array& x);

}  // namespace opdiff::replay
