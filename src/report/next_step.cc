#include "report/next_step.h"

#include "base/format.h"
#include "report/words.h"

namespace opdiff {
namespace {

std::string_view KernelAdvice(Pattern pattern) {
  switch (pattern) {
    case Pattern::kNonFinite:
      return "look for an overflow or a division by zero in this operator; try it in float32";
    case Pattern::kScale:
      return "look for a wrong constant in this operator, such as a scale, a count or an epsilon";
    case Pattern::kOffset:
      return "look for a wrong bias, zero point or mean in this operator";
    case Pattern::kTranspose:
    case Pattern::kPermutation:
      return "check the memory layout that this kernel assumes, and whether its inputs are contiguous";
    case Pattern::kRegion:
      return "check how this kernel handles its last tile, its padding and its mask";
    case Pattern::kOutliers:
      return "run it again: if the bad elements move, suspect a race or failing memory";
    case Pattern::kPrecision:
      return "turn off the faster, narrower mode of this kernel (TF32, HF32, a 16-bit accumulator)";
    default:
      return "run this operator alone on its dumped inputs, and check its formula and settings against the golden's";
  }
}

// Empty unless other ranks change what to do.
std::string RankAdvice(const Finding& finding) {
  const OtherRanks& others = finding.others;
  if (!others.unseen.empty() && finding.cause != Cause::kWeight)
    return Format("compare {} too", RanksText(others.unseen));
  const bool delivered = finding.cause == Cause::kReplica || (finding.cause == Cause::kKernel && !others.sound.empty());
  if (finding.communicates && delivered)
    return "check the call's operation and group, that it has ended before its result is used, and the links between "
           "the devices";
  if (finding.cause != Cause::kReplica) return "";
  return finding.pattern == Pattern::kParameter
             ? "check that all ranks load or receive this weight alike, and apply the same update to it"
             : "check that this gradient is reduced over all ranks, and not changed afterwards";
}

std::string UndumpedAdvice(const Finding& finding) {
  const std::string_view remedy =
      !finding.has_calls || finding.from_statistics
          ? "dump at level \"mix\" with task \"tensor\" to narrow it down (operators=True and tensors=True in Python)"
          : "look at the views, casts, joins and custom kernels there, which a dump leaves out";
  return Format("the error arises in code that was not dumped, {}; {}",
                finding.at_input ? "just before this operator" : "inside this module", remedy);
}

// Empty where the advice is the same as for a framework's run.
std::string_view GraphAdvice(const Finding& finding) {
  if (!finding.differences.empty())
    return "find the step of the conversion that changed this, or leave this node out of it";
  if (finding.cause == Cause::kUndumpedCode)
    return "the tensor was right when it was made, so something wrote over it; build the model with memory reuse off";
  if (finding.cause == Cause::kRandomness)
    return "this is randomness, not a fault: feed both sides the same numbers as an input";
  if (finding.cause != Cause::kKernel || finding.pattern != Pattern::kOther) return "";
  if (finding.replay)
    return "save this node and its inputs with --extract DIR, and try it on another provider or with --optimization "
           "none";
  return finding.golden_ops.size() > 1 ? "build the model with fusion off: if the error goes, the fusion is at fault; "
                                         "if not, it shows which part is"
                                       : "";
}

// Empty where the symptom has no advice of its own.
std::string_view SymptomAdvice(const Finding& finding) {
  switch (finding.symptom) {
    case Symptom::kUnreduced:
      return "all-reduce this result over the tensor-parallel ranks before it is used";
    case Symptom::kReducedCopies:
      return "remove this all-reduce, or check that each rank should have computed only its own term";
    case Symptom::kWrongSum:
      return "check this all-reduce's operation and group, and that it has ended before its result is used";
    case Symptom::kBiasOnEachRank:
      return "add the bias once: after the all-reduce, or on one rank alone";
    case Symptom::kStrayWeight:
      return finding.run.step > 0 ? "check that the gradients are all-reduced before each optimizer step, and that all "
                                    "ranks start from the same weights"
                                  : "";
    case Symptom::kOverflow:
      return "keep this operator and those that read its output in float32, or scale its inputs down";
    case Symptom::kOtherGeluForm:
      return "ask both runs for the same form; on most chips torch_npu takes the tanh form whatever is asked, unless "
             "you "
             "call torch_npu.npu.use_compatible_impl(True) or use npu_gelu";
    case Symptom::kOtherScores:
      return "check the scale, the position bias and any cap of the scores in both forms of this attention";
    case Symptom::kOtherMask:
      return "check the causal mask, the window and the padding mask that both forms of this attention get";
    case Symptom::kOtherStep:
      return "check that the optimizer steps in both runs, with the same learning rate, schedule, clipping and loss "
             "scaling";
    case Symptom::kNoGradient:
    case Symptom::kExtraGradient:
      return "check that both runs freeze the same weights, and that nothing after this layer is detached";
    default:
      return "";
  }
}

// Rounding spreads over all elements, spares integers, and is expected already where the type is the coarsest.
bool MayBeRounding(const Finding& finding, const Result& result) {
  return finding.error < 0.05 && finding.expected_error > 0 && result.precision != DType::kBFloat16 &&
         (finding.pattern == Pattern::kOther || finding.pattern == Pattern::kPrecision);
}

}  // namespace

std::string NextStep(const Finding& finding, const Result& result) {
  if (!SymptomAdvice(finding).empty()) return std::string(SymptomAdvice(finding));
  if (std::string advice = RankAdvice(finding); !advice.empty()) return advice;
  if (finding.in_graph && !GraphAdvice(finding).empty()) return std::string(GraphAdvice(finding));
  const bool computed = finding.cause == Cause::kKernel || finding.cause == Cause::kUndumpedCode;
  if (computed && !finding.in_graph && !finding.differences.empty())
    return "build both models with the same class and calls here, or check that the two are meant to compute the same";
  if (finding.cause == Cause::kWeight && !finding.in_graph && finding.shards.empty() &&
      (finding.symptom == Symptom::kOtherSize || finding.symptom == Symptom::kFlatOrder))
    return "check that both models have the same configuration; if this is one rank's shard, give all the ranks";
  if (finding.run.step > 0 && finding.cause == Cause::kWeight && !finding.in_graph)
    return "check the optimizer and its settings; if this is the first step compared, how the weight is loaded too";
  if (finding.run.step > 0 && finding.replay && finding.at_gradient)
    return "check that both runs clear their gradients between steps, then this operator's backward kernel";
  if (finding.cause == Cause::kTensor && MayBeRounding(finding, result))
    return "if the target ran in a narrower type than it is stored in, say so, as in --precision bfloat16; or set a "
           "limit with --rel-l2";
  switch (finding.cause) {
    case Cause::kInputData:
      return "the runs were not fed the same data: check the loader, the preprocessing and the seed";
    case Cause::kWeight:
      return finding.places.size() > 4
                 ? "check that both runs load the same checkpoint; if the target is quantized, say so with --quantized"
                 : "check how this weight is converted and loaded";
    case Cause::kArgument:
      return "give both runs the same setting";
    case Cause::kRandomness:
      return "this is randomness, not a fault of the kernel: turn off dropout and sampling (model.eval()), or fix the "
             "seed and draw on the CPU";
    case Cause::kPrecision:
      return "keep this operator and its inputs in a wider type, or scale them into the range of the narrow one";
    case Cause::kShape:
      return "check that both runs have the same batch, sequence length and configuration";
    case Cause::kUndumpedCode:
      return UndumpedAdvice(finding);
    case Cause::kKernel:
      if (finding.communicates) return "compare the other ranks too: the error may come from one of them";
      if (finding.symptom == Symptom::kAllZero)
        return "check that this kernel writes its output, and that the tensor's file was copied to its end";
      return finding.from_statistics
                 ? "statistics cannot show more: dump this operator with task \"tensor\" (tensors=True in Python)"
                 : std::string(KernelAdvice(finding.pattern));
    default:
      return "";
  }
}

}  // namespace opdiff
