#include "diagnose/inside/gather.h"

#include <algorithm>
#include <set>

#include "diagnose/replay/replayer.h"
#include "opdiff/error.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using replay::Array;

constexpr size_t kFindingsViewed = 16;
constexpr size_t kOthersViewed = 6;
// A sample of this size draws an error that is everywhere as well as the whole tensor does.
constexpr uint64_t kSampleElements = uint64_t{1} << 20;

struct Choice {
  size_t pair = 0;
  const Finding* finding = nullptr;
};

// The first of each kind come first, since findings of one kind tend to be one fault.
std::vector<Choice> ChooseFindings(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  std::vector<Choice> chosen;
  std::vector<Choice> repeats;
  std::set<size_t> pairs;
  std::set<std::pair<std::string_view, Cause>> kinds;
  for (const Finding& finding : diagnosis.findings) {
    const bool readable = finding.replay || runs.measurements.Get<Metrics>(finding.pair) != nullptr;
    if (!readable || !pairs.insert(finding.pair).second) continue;
    (kinds.emplace(finding.op_type, finding.cause).second ? chosen : repeats).push_back({finding.pair, &finding});
  }
  chosen.insert(chosen.end(), repeats.begin(), repeats.end());
  chosen.resize(std::min(chosen.size(), kFindingsViewed));
  return chosen;
}

// Outputs, by their error. A module's is mostly its last operator's again, so an error that was seen is passed over.
void ChooseOthers(const MeasuredRuns& runs, const Diagnosis& diagnosis, std::vector<Choice>& chosen) {
  const auto error = [&](size_t pair) { return DifferenceOf(runs.pairing, runs.measurements, pair).error; };
  std::vector<std::pair<double, size_t>> candidates;
  for (size_t pair = 0; pair < runs.pairing.values.size(); ++pair) {
    const State state = diagnosis.values[pair].state;
    if (runs.measurements.Get<Metrics>(pair) != nullptr && state <= State::kInherited &&
        diagnosis.values[pair].reason != Reason::kZeroInTheory &&
        runs.pairing.values[pair].target->role == Role::kOutput && error(pair) > 0) {
      candidates.emplace_back(-error(pair), pair);
    }
  }
  std::sort(candidates.begin(), candidates.end());
  const size_t most = chosen.size() + kOthersViewed;
  for (const auto& candidate : candidates) {
    const size_t pair = candidate.second;
    const auto alike = [&](const Choice& choice) {
      return error(choice.pair) == error(pair) ||
             runs.pairing.values[choice.pair].target->op == runs.pairing.values[pair].target->op;
    };
    if (std::none_of(chosen.begin(), chosen.end(), alike)) chosen.push_back({pair});
    if (chosen.size() == most) return;
  }
}

// A sample could miss a fault that lies in few places.
view::ViewOptions OptionsFor(const Finding* finding) {
  if (finding == nullptr) return {kSampleElements};
  const Pattern pattern = finding->pattern;
  const bool everywhere = pattern == Pattern::kScale || pattern == Pattern::kOffset || pattern == Pattern::kPrecision ||
                          pattern == Pattern::kTranspose;
  return {everywhere ? kSampleElements : UINT64_MAX, pattern == Pattern::kTranspose};
}

Array Numbers(const TensorPtr& tensor, Shape shape) {
  if (!IsComplex(tensor->dtype())) return Array::Of(tensor).Reshaped(std::move(shape));
  shape.push_back(2);
  // Blocks are even, so none parts an element.
  return {std::move(shape), [tensor](uint64_t first, size_t count, double* out) {
            const std::vector<double> numbers = ReadNumbers<double>(*tensor, first / 2, count / 2);
            std::copy(numbers.begin(), numbers.end(), out);
          }};
}

void ViewAgainstGolden(const MeasuredRuns& runs, const Choice& choice, Inside& inside) {
  if (runs.measurements.Get<Metrics>(choice.pair) == nullptr) return;
  const ValuePair& pair = runs.pairing.values[choice.pair];
  const TensorPtr target = OpenWritten(runs.target, *pair.target);
  const Shape& shape = pair.target->shape();
  inside.complex = IsComplex(target->dtype());
  inside.against_golden = view::TakeView(Numbers(target, shape), Numbers(OpenWritten(runs.golden, *pair.golden), shape),
                                         OptionsFor(choice.finding));
}

bool ShownByReplay(const Choice& choice) {
  const Finding* finding = choice.finding;
  return finding != nullptr && finding->replay && !finding->replay->on_golden_inputs;
}

void ViewAgainstReplay(const Replayer& replayer, const Value& output, const Finding& finding, Inside& inside) {
  const auto attempt = replayer.Prepare(output, {.variant = finding.replay->variant, .whole = true});
  if (!attempt || attempt->partial) return;
  if (attempt->computed.size() <= replay::kMaxHeld) attempt->computed.Whole();  // Once for both passes.
  inside.against_replay =
      view::TakeView(attempt->recorded.Reshaped(output.shape()), attempt->computed, OptionsFor(&finding));
}

// The diagnosis stands without its picture, as when a file has gone since it was measured.
void IfPossible(const std::function<void()>& look) {
  try {
    look();
  } catch (const replay::CannotReplay&) {
  } catch (const Error&) {
  }
}

}  // namespace

std::vector<Inside> GatherInsides(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool) {
  if (runs.measurements.basis != Detail::kElements) return {};
  std::vector<Choice> chosen = ChooseFindings(runs, diagnosis);
  ChooseOthers(runs, diagnosis, chosen);
  std::optional<Replayer> replayer;
  if (std::any_of(chosen.begin(), chosen.end(), ShownByReplay)) replayer.emplace(runs, diagnosis.evidence);

  std::vector<Inside> insides(chosen.size());
  pool.ForEach(chosen.size(), [&](size_t i) {
    const Choice& choice = chosen[i];
    insides[i].pair = choice.pair;
    IfPossible([&] { ViewAgainstGolden(runs, choice, insides[i]); });
    if (!ShownByReplay(choice)) return;
    const Value& output = *runs.pairing.values[choice.pair].target;
    IfPossible([&] { ViewAgainstReplay(*replayer, output, *choice.finding, insides[i]); });
  });
  std::erase_if(insides, [](const Inside& inside) { return !inside.against_golden && !inside.against_replay; });
  return insides;
}

}  // namespace opdiff
