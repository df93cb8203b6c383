#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opdiff {

enum class Trait : uint8_t {
  kAllocates,      // Its output is memory that nobody has written.
  kOverwrites,     // Its first argument is only a place for the result.
  kRandom,         // It draws random numbers, at least in training.
  kDropout,        // It does so only in training.
  kGate,           // Its gradient jumps where an input crosses a threshold.
  kSteps,          // Its output does.
  kRecodes,        // It quantizes, or undoes that.
  kCommunicates,   // Its output depends on other ranks.
  kMatrixProduct,  // It runs on a chip's matrix unit, whose precision all such operators share.
  kAttention,
  kExperts,       // It is a mixture of experts, or one of them.
  kNotInMsprobe,  // Our recorder records it, and msprobe does not.
  kPacks,         // It packs, unpacks or averages what ranks exchange.
};

// How an operator passes on the errors of its inputs.
enum class Propagation : uint8_t {
  kRelative,     // It keeps their share of the tensor. This is assumed where nothing is known.
  kAdditive,     // It keeps their size, so they weigh more where the output is smaller: a difference, a ReLU.
  kExponential,  // Their size becomes the output's relative error.
  kCentring,     // It takes away a mean, and none of them with it.
  kProduct,      // It sums many of them, each times a weight.
  kQuantizing,   // It rounds to integer codes.
  kSelecting,    // They may change how many elements it returns.
};

// What is known of a type of operator, in PyTorch's spelling, MindSpore's, ONNX's or CANN's. traits.cc has the table.
struct OperatorTraits {
  std::string_view type;  // As PlainType spells it.
  uint32_t traits = 0;    // A bit for each Trait.
  uint32_t weights = 0;   // A bit for each positional argument that is a weight or a buffer.
  Propagation propagation = Propagation::kRelative;

  bool Has(Trait trait) const { return (traits >> static_cast<int>(trait) & 1) != 0; }
};

// Some words mean one thing in a function's name and another in a class's: torch.gather is no collective.
enum class Namespace : uint8_t { kFunctions, kCollectives, kModules };

// One spelling for what an operator computes. Tensor.__iadd__, Torch.add and Mint.add_ are all "add"; the class
// LayerNorm and the call layer_norm are both "layernorm".
std::string PlainType(std::string_view type);
// The same for a module, whose class may be called GELUActivation.
std::string PlainClass(std::string_view type);

// The result points to `plain_type`.
OperatorTraits LookUpTraits(std::string_view plain_type, Namespace space);

}  // namespace opdiff
