#include "report/evidence_lines.h"

#include <cmath>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "compare/result.h"
#include "judge/ranks/across.h"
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
  if (finding.replay && finding.replay->reference == Reference::kGolden) {
    return Format("the modules that it calls are not at fault, so compare its own code with the golden's{}",
                  finding.has_calls ? ", custom kernels included" : "; record its calls too, to narrow it down");
  }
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
             "you call torch_npu.npu.use_compatible_impl(True) or use npu_gelu";
    case Symptom::kOtherScores:
      return "check the scale, the position bias and any cap of the scores in both forms of this attention";
    case Symptom::kOtherMask:
      return "check the causal mask, the window and the padding mask that both forms of this attention get";
    case Symptom::kFirstNonFinite:
      return finding.cause == Cause::kKernel || finding.cause == Cause::kUndumpedCode
                 ? "look for an overflow, a division by zero or an argument out of range here; try it in float32"
                 : "it was not finite when it arrived: check where it is loaded, received or updated";
    case Symptom::kOtherStep:
      return "check that the optimizer steps in both runs, with the same learning rate, schedule, clipping and loss "
             "scaling";
    case Symptom::kMisconverted:
      return "check how this weight is converted, and that it was made from this very golden";
    case Symptom::kNoGradient:
    case Symptom::kExtraGradient:
      return "check that both runs freeze the same weights, and that nothing after this layer is detached";
    default:
      return "";
  }
}

// Rounding spreads over all elements, and spares integers.
bool MayBeRounding(const Finding& finding) {
  return finding.error < 0.15 && finding.expected_error > 0 &&
         (finding.pattern == Pattern::kOther || finding.pattern == Pattern::kPrecision);
}

// Empty where the advice is the same as for two runs of one program.
std::string_view PortAdvice(const Finding& finding, const Result& result) {
  if (result.precision == DType::kFloat32 && !result.quantized && finding.error < 0.02 && MayBeRounding(finding) &&
      finding.cause == Cause::kUndumpedCode)
    return "if the target computes or caches in a narrower type than it shows here, say so, as in --precision float16; "
           "if not, set the two pieces of code side by side";
  if (finding.cause == Cause::kWeight)
    return "it computes rightly from its own weights, so check how they are converted: their values, order and layout";
  if (finding.cause != Cause::kUndumpedCode &&
      (finding.cause != Cause::kKernel || (finding.replay && finding.replay->ByFormula())))
    return "";
  return finding.unchecked.empty() && finding.cause == Cause::kKernel
             ? "set the two lines side by side: their formulas, their settings or the layouts of their operands differ"
             : "set the two pieces of code side by side, with the order in which the weights before them were "
               "converted; "
               "opdiff.tap on a tensor between them narrows it down";
}

// What the user should try about a finding. Empty if there is nothing to suggest.
std::string NextStep(const Finding& finding, const Result& result) {
  if (!SymptomAdvice(finding).empty()) return std::string(SymptomAdvice(finding));
  if (std::string advice = RankAdvice(finding); !advice.empty()) return advice;
  if (finding.port && !PortAdvice(finding, result).empty()) return std::string(PortAdvice(finding, result));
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
  if (finding.cause == Cause::kTensor && MayBeRounding(finding)) {
    return Format(
        "{}if many operators made it, their roundings add up: give a run that is known to be sound in this "
        "precision with --healthy, or set a limit with --rel-l2",
        result.precision == DType::kBFloat16
            ? ""
            : "if the target ran in a narrower type than it is stored in, say so, as in --precision bfloat16; ");
  }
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

constexpr size_t kWaysShown = 4;

std::string SpreadText(const Spread& spread, const Finding& finding) {
  const std::string when = spread.step && spread.step != finding.run.step ? Format(" in step {}", *spread.step) : "";
  if (spread.recorded) return Format("{}{} through {}", RanksText(spread.ranks), when, spread.through);
  return Format("{}{}, first in {}; the exchange was not recorded", RanksText(spread.ranks), when, spread.through);
}

void AddSpreadLines(const Finding& finding, std::vector<EvidenceLine>& lines) {
  const std::vector<Spread>& spread = finding.others.spread;
  std::vector<int64_t> rest;
  for (size_t i = 0; i < spread.size(); ++i) {
    if (i < kWaysShown) {
      lines.push_back({"reaches", SpreadText(spread[i], finding), true});
    } else {
      rest.insert(rest.end(), spread[i].ranks.begin(), spread[i].ranks.end());
    }
  }
  SortRanks(rest);
  if (!rest.empty()) lines.push_back({"reaches", RanksText(rest) + " after that", true});
}

std::string ReplicaText(const OtherRanks& others) {
  const std::string gap =
      others.replica_error > 0 ? Format("at least {} off", ErrorText(others.replica_error)) : "by its checksum not";
  return Format("it is {} that of {}, which it should equal{}", gap, RanksText(others.replicas),
                others.by_majority ? "" : "; there is no majority, and this one is further from the golden");
}

void AddRankLines(const Finding& finding, std::vector<EvidenceLine>& lines) {
  const OtherRanks& others = finding.others;
  const std::vector<int64_t> ranks = RanksOf(finding);
  if (!others.sound.empty()) lines.push_back({"sent", Format("nothing wrong came from {}", RanksText(others.sound))});
  if (!others.replicas.empty()) lines.push_back({"replicas", ReplicaText(others)});
  if (ranks.size() > 1) lines.push_back({"found on", RanksText(ranks), true});
  AddSpreadLines(finding, lines);
  if (others.shared && ranks.size() > 1) {
    lines.push_back({"doubt",
                     "these ranks hold the same wrong tensor, so if they exchange it here, one of them alone may be at "
                     "fault; record the calls too, to see which"});
  }
  if (!others.unseen.empty()) {
    lines.push_back({"doubt", Format("{} {} not compared, and the error may come from there", RanksText(others.unseen),
                                     others.unseen.size() == 1 ? "was" : "were")});
  }
}

void AddPortLines(const PortDetails& port, std::vector<EvidenceLine>& lines) {
  if (port.text) {
    const std::string first =
        port.position ? Format("token {} of text {}", *port.position, *port.text) : Format("sample {}", *port.text);
    lines.push_back({port.position ? "tokens" : "samples",
                     Format("{} of {} {} wrong; the first is {}", Grouped(port.wrong_tokens), Grouped(port.tokens),
                            port.wrong_tokens == 1 ? "is" : "are", first)});
  }
  std::vector<std::string> heads(port.heads.size());
  std::ranges::transform(port.heads, heads.begin(), [](int64_t head) { return std::to_string(head); });
  if (!heads.empty())
    lines.push_back({"heads", Format("only {} {} wrong", Listed(heads, 12), heads.size() == 1 ? "is" : "are")});
  if (!port.is_plain) lines.push_back({"view", port.view});
  for (const std::string& view : port.reads) lines.push_back({"reads", view});
}

std::string Inputs(const Finding& finding, const Result& result) {
  if (finding.input_error == 0) return finding.from_statistics ? "have identical statistics" : "are identical";
  if (finding.inputs_inherit)
    return Format("differ by {}, which comes from earlier operators", ErrorText(finding.input_error));
  if (result.by_tolerance) return Format("differ by {}, within your tolerance", ErrorText(finding.input_error));
  return Format("differ by {}, which {} explains", ErrorText(finding.input_error), Rounding(result));
}

std::string AgainstGolden(const Finding& finding) {
  if (std::isinf(finding.error)) return "is not zero, while the golden is all zero";
  std::string text = "differs by " + ErrorText(finding.error);
  if (finding.from_statistics) text += " in its statistics";
  if (finding.expected_error == 0) return text + ", where it must be exact";
  if (!(finding.error > finding.expected_error) || finding.inputs_inherit) return text;
  if (finding.error < 1.1 * finding.expected_error) return text + ", just over the most that is expected";
  return Format("{}, {} times the most that is expected", text, TwoDigits(finding.error / finding.expected_error));
}

std::string AgainstReplay(const Replay& replay) {
  if (replay.on_golden_inputs && !std::isfinite(replay.error))
    return "on the golden's own inputs, its result is not finite, or has another shape";
  if (std::isinf(replay.error)) return "its NaN, infinities or zeros are not where a replay of its own inputs has them";
  const bool one_element = replay.Failed() && replay.error <= replay.limit;
  const std::string off =
      one_element
          ? Format("one {} is {} off",
                   replay.reference == Reference::kGolden || replay.reference == Reference::kWideKernel ? "row"
                                                                                                        : "element",
                   ErrorText(replay.worst))
          : Format("it is {} off", ErrorText(replay.error));
  const std::string allowed = ErrorText(one_element ? replay.worst_limit : replay.limit);
  if (replay.reference == Reference::kGolden)
    return Format("{} the golden's result from the same inputs; rounding allows {}", off, allowed);
  if (replay.reference == Reference::kGoldenFormula)
    return Format("{} what the golden's operator makes of the same inputs; rounding allows {}", off, allowed);
  if (replay.reference == Reference::kWideKernel)
    return Format("{} the same kernel on the CPU in a wider type; rounding allows {}", off, allowed);
  return replay.on_golden_inputs ? Format("on the golden's own inputs {}; its precision allows {}", off, allowed)
                                 : Format("{} a float64 replay of its own inputs; rounding allows {}", off, allowed);
}

std::string Places(const Finding& finding) {
  std::vector<std::string> names;
  for (const Place& place : finding.places) {
    // The ranks have a line of their own.
    if (place.run.rank != finding.run.rank && place.run.step == finding.run.step && place.tensor == finding.tensor)
      continue;
    const std::string& name = finding.cause == Cause::kWeight ? place.tensor : place.op;
    const bool same_run = place.run.step == finding.run.step && place.run.rank == finding.run.rank &&
                          place.run.inputs == finding.run.inputs;
    names.push_back(same_run ? name : Format("{} ({})", name, place.run.ToString()));
  }
  return names.empty() ? "" : Listed(names, 3);
}

std::string_view HowPaired(PairReason reason) {
  constexpr std::string_view kWays[] = {"",
                                        "by name",
                                        "as the same call of the same operator",
                                        "as the only tensor on each side",
                                        "by a mapping file",
                                        "by kind, shapes and place",
                                        "by its inputs, although it ran in another order",
                                        "as their forward records are a pair",
                                        "by the tensors that the graph gives it",
                                        "as they hold the same tensor",
                                        "as a fused and an eager form of one operator",
                                        "by the values of their outputs"};
  return kWays[static_cast<size_t>(reason)];
}

std::string StateText(const Explained::Line& line, const Result& result) {
  const Assessment& assessment = line.assessment;
  constexpr std::string_view kStates[] = {
      "identical",         "passed", "blamed", "inherits an error", "ignored", "not compared", "only in the target",
      "only in the golden"};
  std::string text(kStates[static_cast<size_t>(assessment.state)]);
  if (!line.skip_reason.empty()) return text + ": " + line.skip_reason;
  if (line.error > 0) text += ": differs by " + ErrorText(line.error);
  if (line.error > 0 && assessment.expected_error > 0 && assessment.reason != Reason::kCloseCall) {
    constexpr std::string_view kLimits[] = {"",
                                            " by its own type",
                                            " by the error of ",
                                            " by what this kind of operator makes of its inputs' errors",
                                            " by the worst tensor so far",
                                            " as elements may cross a threshold",
                                            " for a weight",
                                            " by how far training has moved the weights apart",
                                            " by what the golden's own code makes of rounding",
                                            " by the error of the healthy run"};
    text += Format(", and {} allows {}{}{}", Rounding(result), ErrorText(assessment.expected_error),
                   kLimits[static_cast<size_t>(assessment.limit)], line.edge);
  }
  if (assessment.reason != Reason::kNone) text += Format("; {}", Why(assessment.reason));
  return text;
}

}  // namespace

std::vector<EvidenceLine> FindingLines(const Finding& finding, const Result& result) {
  std::vector<EvidenceLine> lines;
  if (!finding.seen_at.empty()) lines.push_back({"seen at", finding.seen_at, true});
  if (!std::isnan(finding.input_error)) lines.push_back({"inputs", Inputs(finding, result), true});
  const bool measured = finding.error > 0 && finding.pattern != Pattern::kNonFinite &&
                        finding.cause != Cause::kTolerance &&
                        (std::isfinite(finding.error) || finding.symptom != Symptom::kNonFinite);
  if (measured || (!finding.replay && finding.cause != Cause::kReplica))
    lines.push_back({finding.label, measured ? AgainstGolden(finding) : finding.particulars, true});
  // In lockstep the error against the golden is the own error, so it stands twice only if one row shows the fault.
  const bool is_said = measured && finding.replay && finding.replay->reference == Reference::kGolden &&
                       finding.error > finding.expected_error;
  if (finding.replay && !is_said) {
    lines.push_back({measured ? "own error" : finding.label, AgainstReplay(*finding.replay), !measured});
    if (!finding.replay->verified)
      lines.push_back({"doubt", "the golden has no such operator, so our formula for it could not be checked"});
  }
  if ((measured || finding.replay) && !finding.particulars.empty()) lines.push_back({"pattern", finding.particulars});
  if (finding.port) AddPortLines(*finding.port, lines);
  if (!finding.view.empty()) lines.push_back({"view", "it should be " + finding.view});
  if (!finding.shards.empty()) lines.push_back({"shards", finding.shards});
  for (const std::string& difference : finding.differences) lines.push_back({"differs", difference});
  if (!finding.golden_ops.empty() && finding.view.empty() &&
      (finding.port || finding.golden_ops != std::vector{finding.op}))
    lines.push_back({"golden", Listed(finding.golden_ops, finding.in_graph ? 8 : 4)});
  if (!finding.unchecked.empty())
    lines.push_back({"doubt", Format("{} {}could not be compared, and may be at fault instead",
                                     Listed(finding.unchecked), finding.port ? "" : "before it ")});
  if (std::string places = Places(finding); !places.empty()) lines.push_back({"also in", std::move(places), true});
  AddRankLines(finding, lines);
  if (const std::optional<Frame>& frame = finding.call_site) {
    lines.push_back({"called at", Format("{}:{}   {}", frame->file, frame->line, frame->code), true});
  }
  if (const std::optional<Frame> frame = finding.port ? finding.port->golden_site : std::nullopt)
    lines.push_back({"golden at", Format("{}:{}   {}", frame->file, frame->line, frame->code), true});
  if (std::string next = NextStep(finding, result); !next.empty()) lines.push_back({"next", std::move(next)});
  return lines;
}

std::string Explanation(const Finding& finding, const Result& result) {
  std::string text;
  for (const EvidenceLine& line : FindingLines(finding, result)) {
    std::string sentence = Format("{}{} {}.", line.label, line.runs_on ? "" : ":", line.text);
    if (sentence[0] >= 'a' && sentence[0] <= 'z') sentence[0] = static_cast<char>(sentence[0] - 'a' + 'A');
    text += (text.empty() ? "" : " ") + sentence;
  }
  return text;
}

std::vector<EvidenceLine> ExplainedLines(const Explained& explained, const Result& result) {
  std::vector<EvidenceLine> lines;
  if (explained.golden_ops.empty()) {
    lines.push_back({"unpaired", Format("the {} has no operator of this kind and shape left at this place",
                                        explained.in_target ? "golden" : "target")});
  } else {
    lines.push_back({"paired", Format("with {}, {}", Listed(explained.golden_ops), HowPaired(explained.pairing))});
  }
  for (const Explained::Line& line : explained.lines) {
    lines.push_back({line.label, StateText(line, result)});
    if (!line.layout.empty()) lines.back().text += "; " + line.layout;
    if (line.replay) lines.push_back({"own error", AgainstReplay(*line.replay)});
  }
  return lines;
}

std::string_view Why(Reason reason) {
  constexpr std::string_view kReasons[] = {
      "",
      "the operator computes rightly, so its inputs explain it",
      "the same tensor passed earlier",
      "it is zero in theory, so both sides hold only rounding noise",
      "rounding tipped a discrete choice",
      "it follows rows that padding, or a choice that rounding tipped, has changed",
      "the tensors after it agree again",
      "it overflows its type, but what follows is right all the same",
      "it is memory that nobody has written",
      "nothing that follows depends on it, so it is taken for unwritten memory",
      "it is the same thing in another form",
      "it has no effect that shows",
      "you asked to ignore it",
      "it follows an ignored operator that differs",
      "it meets your tolerance",
      "its rows of padding are left out, since no real token reads them",
      "it is an optimizer's own, so the next step's weights judge it",
      "it is what the reference makes of the same inputs"};
  return kReasons[static_cast<size_t>(reason)];
}

}  // namespace opdiff
