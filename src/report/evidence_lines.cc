#include "report/evidence_lines.h"

#include <cmath>

#include <string>
#include <vector>
#include "base/format.h"
#include "base/text.h"
#include "judge/ranks/across.h"
#include "report/next_step.h"
#include "report/words.h"

namespace opdiff {
namespace {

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
  const std::string off = one_element ? Format("one element is {} off", ErrorText(replay.worst))
                                      : Format("it is {} off", ErrorText(replay.error));
  const std::string allowed = ErrorText(one_element ? replay.worst_limit : replay.limit);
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
                                            " by how far training has moved the weights apart"};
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
  if (finding.replay) {
    lines.push_back({measured ? "own error" : finding.label, AgainstReplay(*finding.replay), !measured});
    if (!finding.replay->verified)
      lines.push_back({"doubt", "the golden has no such operator, so our formula for it could not be checked"});
  }
  if ((measured || finding.replay) && !finding.particulars.empty()) lines.push_back({"pattern", finding.particulars});
  if (!finding.shards.empty()) lines.push_back({"shards", finding.shards});
  for (const std::string& difference : finding.differences) lines.push_back({"differs", difference});
  if (!finding.golden_ops.empty() && finding.golden_ops != std::vector{finding.op})
    lines.push_back({"golden", Listed(finding.golden_ops, finding.in_graph ? 8 : 4)});
  if (!finding.unchecked.empty())
    lines.push_back({"doubt", Format("{} before it could not be compared, and may be at fault instead",
                                     Listed(finding.unchecked))});
  if (std::string places = Places(finding); !places.empty()) lines.push_back({"also in", std::move(places), true});
  AddRankLines(finding, lines);
  if (const std::optional<Frame>& frame = finding.call_site) {
    lines.push_back({"called at", Format("{}:{}   {}", frame->file, frame->line, frame->code), true});
  }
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
      "it is an optimizer's own, so the next step's weights judge it"};
  return kReasons[static_cast<size_t>(reason)];
}

}  // namespace opdiff
