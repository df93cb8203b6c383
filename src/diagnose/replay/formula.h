#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "diagnose/replay/array.h"
#include "run/run.h"

namespace opdiff::replay {

// An argument: by its position in a call, or by its name as a keyword or a module's parameter.
struct Operand {
  int position;
  std::string_view name;
};
inline constexpr int kNoPosition = -1;

// The records of one run that bear on one output.
struct Records {
  const Run* run = nullptr;
  const Operator* forward = nullptr;
  const Operator* backward = nullptr;  // Holds the incoming gradient. Null for a forward output.
  const Value* output = nullptr;
};

enum class GeluForm : uint8_t { kExact, kTanh, kSigmoid };

// How to replay.
struct ReplayOptions {
  uint32_t variant = 0;  // Settles every Choose.
  bool whole = false;    // No projection or sample.
  // Rounds tensor arguments, to test whether a kernel works in a lower precision.
  int mantissa_bits = 0;
  const Value* rounded = nullptr;  // Only this one; null for all.
  bool truncates = false;
  // Takes GELU in this form, whatever was asked for.
  std::optional<GeluForm> gelu;
};

// What a formula sees of one operator. Whatever is asked for and absent throws CannotReplay.
//
// It notes each argument and parameter that the formula asks for or ignores. Any other may change the result, as a
// `sink` changes attention, so a record that has one is declined. An argument that is None counts as absent.
class Call {
 public:
  Call(const Records& records, const ReplayOptions& options);

  bool IsModule() const { return records_.forward->kind == OpKind::kModule; }
  // Whether it is one of torch_npu's own calls.
  bool IsNpu() const { return records_.forward->type.starts_with("npu_"); }
  // Whether it is a tensor's method, whose first argument is that tensor.
  bool IsMethod() const { return records_.forward->path == "Tensor"; }
  bool Has(Operand operand) const;
  // Whether it is a tensor without elements, which no Array can be.
  bool IsEmpty(Operand operand) const;
  // A tensor, or a number.
  Array Get(Operand operand) const;
  Array Get(Operand operand, double fallback) const { return Has(operand) ? Get(operand) : fallback; }
  std::optional<DType> TypeOf(Operand operand) const;
  double Number(Operand operand, double fallback) const;
  int64_t Integer(Operand operand, int64_t fallback) const;
  bool Flag(Operand operand, bool fallback) const;
  bool IsText(Operand operand) const;
  // One of the texts that the formula knows; the first if absent.
  std::string_view Mode(Operand operand, std::initializer_list<std::string_view> known) const;
  // One value or a list of them, with any None in it; empty if absent.
  std::vector<const Value*> Items(Operand operand) const;
  Array Open(const Value* value) const;
  // One integer or a list of them; empty if absent.
  std::vector<int64_t> Integers(Operand operand) const;

  // Lists operands that have no effect on the result, or none but on its shape. By position it takes only the settings
  // of a call: a tensor in that place, or a module's input, means something else.
  void Ignore(std::initializer_list<Operand> operands) const;
  // For a tensor that the other arguments leave unused.
  void IgnoreTensor(Operand operand) const { Find(operand); }
  // For the `dtype` that a call casts its input to. A float type only rounds, and the output shows which it is.
  void IgnoreCast(Operand dtype) const;
  // Throws if the formula that has run left an argument unknown. A gradient need not read them all, so `forward` is
  // asked about the rest.
  void RequireKnownArguments(Array (*forward)(Call&));

  Array ForwardOutput() const;
  const Shape& ForwardShape() const;
  // Of the forward output, in its shape.
  Array Gradient() const;
  // Whether the gradient with respect to this operand is the output in hand.
  bool Wants(Operand operand) const;
  const Value& output() const { return *records_.output; }

  // A module's record lacks its settings, so its formula offers candidates, the likeliest first. The one that
  // reproduces the golden is kept.
  size_t Choose(size_t count);
  double Choose(std::initializer_list<double> candidates) { return candidates.begin()[Choose(candidates.size())]; }
  // The argument of a call, or a choice for a module.
  double Setting(Operand operand, std::initializer_list<double> candidates) {
    return IsModule() ? Choose(candidates) : Number(operand, *candidates.begin());
  }
  // The product of the choices met so far.
  uint32_t variants() const { return variants_; }

  // The length to fold an axis to, so that a product of `work` multiplications costs about as much as reading it. The
  // folded operand has `held` elements for each bucket.
  int64_t Buckets(int64_t length, double work, uint64_t held);
  // Says that the result is one product, which a kernel rounds once. Buckets says so too.
  void NoteProduct() { is_product_ = true; }
  bool is_product() const { return is_product_; }
  bool whole() const { return manner_.whole; }
  std::optional<GeluForm> assumed_gelu() const { return manner_.gelu; }
  // Says what the formula's result stands for, where that is not the recorded output as it is.
  void ViewOutput(std::function<Array(const Array&)> view) { view_ = std::move(view); }
  Array RecordedOutput() const;
  // Whether the result is a projection or a sample.
  bool has_view() const { return view_ != nullptr; }

 private:
  const Value* Find(Operand operand) const;
  const Value* Noted(const Value* value) const;
  bool KnowsAllArguments() const;

  Records records_;
  ReplayOptions manner_;
  const Value* wanted_ = nullptr;
  uint32_t variants_ = 1;
  uint32_t wanted_variants_ = 1;     // Those that were met before the formula ran.
  mutable std::vector<bool> known_;  // By value of the forward record.
  bool opens_files_ = true;
  bool is_product_ = false;
  std::function<Array(const Array&)> view_;
};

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
