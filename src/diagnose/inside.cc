#include "diagnose/inside.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "diagnose/difference.h"
#include "diagnose/replay/replayer.h"
#include "measure/rows.h"
#include "opdiff/error.h"
#include "tensor/decode.h"
#include "tensor/mask.h"

namespace opdiff::view {
namespace {

using replay::Array;
using replay::kBlock;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Block {
  uint64_t first = 0;
  size_t count = 0;
  std::vector<double> actual = std::vector<double>(kBlock);
  std::vector<double> reference = std::vector<double>(kBlock);
};

// Masked places become NaN on both sides, which nothing counts.
void HideMasks(Block& block) {
  for (size_t i = 0; i < block.count; ++i) {
    const double a = block.actual[i];
    const double r = block.reference[i];
    if (a <= kPossiblyMask && (BothMasks(a, r) || (a == r && a == -kLargestFloat16))) {
      block.actual[i] = block.reference[i] = std::numeric_limits<double>::quiet_NaN();
    }
  }
}

template <typename Pass>
void Scan(const Array& actual, const Array& reference, uint64_t most_elements, Pass& pass) {
  const uint64_t blocks = (actual.size() + kBlock - 1) / kBlock;
  const uint64_t stride = (actual.size() - 1) / most_elements + 1;
  Block block;
  for (uint64_t start = 0; start < blocks; start += stride) {
    // A fixed stride could fall in step with the rows, and never meet some columns.
    const uint64_t scrambled = (start * 0x9e3779b97f4a7c15) >> 32;
    block.first = (start + scrambled % std::min(stride, blocks - start)) * kBlock;
    block.count = std::min<uint64_t>(kBlock, actual.size() - block.first);
    actual.Fill(block.first, block.count, block.actual.data());
    reference.Fill(block.first, block.count, block.reference.data());
    HideMasks(block);
    pass.Add(block);
  }
}

// Finds the cells of a block's elements along one axis, without a division for each.
class Cells {
 public:
  Cells() = default;
  Cells(const Shape& shape, size_t axis) : stride_(static_cast<uint64_t>(RowMajorStrides(shape)[axis])) {
    const auto length = static_cast<uint64_t>(shape[axis]);
    axis_ = {static_cast<int>(axis), length, (length - 1) / TensorView::kMaxCells + 1};
  }

  const GridAxis& axis() const { return axis_; }

  const std::vector<uint8_t>& Of(const Block& block) {
    if (axis_.length == 1) return cells_;
    const uint64_t period = axis_.length * stride_;
    const uint64_t width = axis_.step * stride_;
    uint64_t at = block.first % period;
    uint64_t cell = at / width;
    for (size_t i = 0; i < block.count; ++cell) {
      if (at == period) at = cell = 0;
      const size_t count = std::min<uint64_t>(block.count - i, std::min((cell + 1) * width, period) - at);
      std::fill_n(&cells_[i], count, static_cast<uint8_t>(cell));
      i += count;
      at += count;
    }
    return cells_;
  }

 private:
  GridAxis axis_;
  uint64_t stride_ = 1;
  std::vector<uint8_t> cells_ = std::vector<uint8_t>(kBlock);
};

// Infinite if the sides are not finite alike, and else 0 where they are not finite.
inline double Distance(double actual, double reference) {
  if (const double distance = std::abs(actual - reference); distance < kInfinity) return distance;
  if (std::isfinite(actual) && std::isfinite(reference)) return std::numeric_limits<double>::max();
  return actual == reference || (std::isnan(actual) && std::isnan(reference)) ? 0 : kInfinity;
}

// The error along one axis.
struct Profile {
  Cells cells;
  std::array<double, TensorView::kMaxCells> counts{};
  std::array<double, TensorView::kMaxCells> errors{};

  // The variance of the cells' mean errors, over the square of the mean of all.
  double Unevenness() const {
    const double count = std::accumulate(counts.begin(), counts.end(), 0.0);
    const double mean = std::accumulate(errors.begin(), errors.end(), 0.0) / count;
    double variance = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] > 0) variance += counts[i] / count * std::pow(errors[i] / counts[i] / mean - 1, 2);
    }
    return std::isfinite(variance) && variance > 1e-12 ? variance : 0;
  }
};

// The first pass: the range, the worst elements, and which axes tell most.
class Outline {
 public:
  explicit Outline(TensorView& view) : view_(view) {
    for (size_t axis = view.shape.size(); axis-- > 0;) {
      if (view.shape[axis] > 1) profiles_.push_back({Cells(view.shape, axis)});
    }
  }

  void Add(const Block& block) {
    const bool all_finite = view_.nonfinite == 0;
    view_.elements_read += block.count;
    Range actual = actual_;
    Range reference = reference_;
    for (size_t i = 0; i < block.count; ++i) {
      const double a = block.actual[i];
      const double r = block.reference[i];
      actual.Widen(a);
      reference.Widen(r);
      const double distance = distances_[i] = Distance(a, r);
      if (distance == kInfinity) ++view_.nonfinite;
      if (distance > least_kept_) Keep({block.first + i, a, r});
    }
    actual_ = actual;
    reference_ = reference;
    if (profiles_.size() <= 2) return;
    for (Profile& profile : profiles_) {
      // From the first NaN on, only where those lie matters.
      if (all_finite && view_.nonfinite > 0) profile.errors = {};
      const std::vector<uint8_t>& cells = profile.cells.Of(block);
      for (size_t i = 0; i < block.count; ++i) {
        profile.counts[cells[i]] += 1;
        profile.errors[cells[i]] +=
            view_.nonfinite > 0 ? static_cast<double>(distances_[i] == kInfinity) : distances_[i] * distances_[i];
      }
    }
  }

  // Returns the largest size of a finite element of the reference.
  double magnitude() const { return std::max({0.0, -reference_.low, reference_.high}); }

  // Gives the rows and the columns, in the tensor's order.
  std::pair<Cells, Cells> Finish(bool transposed) {
    actual_.Widen(reference_.low);
    actual_.Widen(reference_.high);
    if (actual_.low <= actual_.high) std::tie(view_.low, view_.high) = std::pair(actual_.low, actual_.high);
    for (size_t a = 0; transposed && a < profiles_.size(); ++a) {
      for (size_t b = a + 1; b < profiles_.size(); ++b) {
        if (profiles_[a].cells.axis().length == profiles_[b].cells.axis().length)
          return {profiles_[b].cells, profiles_[a].cells};
      }
    }
    std::stable_sort(profiles_.begin(), profiles_.end(),
                     [](const Profile& a, const Profile& b) { return a.Unevenness() > b.Unevenness(); });
    profiles_.resize(2);
    const bool in_order = profiles_[0].cells.axis().axis < profiles_[1].cells.axis().axis;
    return {profiles_[in_order ? 0 : 1].cells, profiles_[in_order ? 1 : 0].cells};
  }

 private:
  // A range takes in only finite numbers.
  struct Range {
    double low = kInfinity;
    double high = -kInfinity;

    void Widen(double number) {
      if (number < low && std::isfinite(number)) low = number;
      if (number > high && std::isfinite(number)) high = number;
    }
  };

  void Keep(const pattern::Element& element) {
    const auto worse = [](const pattern::Element& a, const pattern::Element& b) {
      return Distance(a.actual, a.reference) > Distance(b.actual, b.reference);
    };
    std::vector<pattern::Element>& worst = view_.worst;
    worst.insert(std::upper_bound(worst.begin(), worst.end(), element, worse), element);
    if (worst.size() > TensorView::kWorstKept) worst.pop_back();
    if (worst.size() == TensorView::kWorstKept) least_kept_ = Distance(worst.back().actual, worst.back().reference);
  }

  TensorView& view_;
  std::vector<Profile> profiles_;  // The last axis first, so that it wins a tie.
  std::vector<double> distances_ = std::vector<double>(kBlock);
  Range actual_;
  Range reference_;
  double least_kept_ = 0;
};

// The second pass: the grid and the histograms.
class Counter {
 public:
  Counter(TensorView& view, std::pair<Cells, Cells> axes, double magnitude)
      : view_(view),
        rows_(std::move(axes.first)),
        columns_(std::move(axes.second)),
        unit_(std::isnormal(magnitude) ? magnitude : 1),
        counts_(rows_.axis().cells() * columns_.axis().cells()) {
    view.rows = rows_.axis();
    view.columns = columns_.axis();
    view.heat.resize(counts_.size());
    view.joint_counts.resize(TensorView::kBins * TensorView::kBins);
    // Halves, since the whole range of float64 overflows.
    const double bins = TensorView::kBins / (view.high / 2 - view.low / 2);
    bins_per_half_ = std::isfinite(bins) ? bins : 0;
  }

  void Add(const Block& block) {
    const std::vector<uint8_t>& rows = rows_.Of(block);
    const std::vector<uint8_t>& columns = columns_.Of(block);
    const size_t width = view_.columns.cells();
    const double scale = 1 / unit_;
    double squares = 0;
    for (size_t i = 0; i < block.count; ++i) {
      const double a = block.actual[i];
      const double r = block.reference[i];
      const size_t cell = rows[i] * width + columns[i];
      const double error = Distance(a, r) * scale;
      view_.heat[cell] += error * error;
      if (std::isfinite(r)) squares += (r * scale) * (r * scale);
      if (std::isfinite(a) && std::isfinite(r)) {
        ++view_.joint_counts[Bin(a) * TensorView::kBins + Bin(r)];
        ++counts_[cell];
      } else if (std::isfinite(a) || std::isfinite(r)) {
        ++(std::isfinite(a) ? view_.actual_counts[Bin(a)] : view_.reference_counts[Bin(r)]);
      }
    }
    reference_squares_ += squares;
  }

  void Finish() {
    for (size_t bins = 0; bins < view_.joint_counts.size(); ++bins) {
      view_.actual_counts[bins / TensorView::kBins] += view_.joint_counts[bins];
      view_.reference_counts[bins % TensorView::kBins] += view_.joint_counts[bins];
    }
    for (size_t cell = 0; cell < counts_.size(); ++cell) {
      view_.heat[cell] = unit_ * std::sqrt(view_.heat[cell] / static_cast<double>(counts_[cell]));
    }
    const uint64_t count = std::accumulate(view_.reference_counts.begin(), view_.reference_counts.end(), uint64_t{0});
    if (count > 0) view_.reference_rms = unit_ * std::sqrt(reference_squares_ / static_cast<double>(count));
  }

 private:
  size_t Bin(double number) const {
    // Clamped as a float, since a file may have changed between the passes.
    return static_cast<uint32_t>(
        std::clamp((number / 2 - view_.low / 2) * bins_per_half_, 0.0, double{TensorView::kBins - 1}));
  }

  TensorView& view_;
  Cells rows_;
  Cells columns_;
  double unit_;  // Squares are taken in it, lest they overflow or vanish.
  double bins_per_half_ = 0;
  double reference_squares_ = 0;
  std::vector<uint64_t> counts_;
};

}  // namespace

TensorView TakeView(const Array& actual, const Array& reference, const ViewOptions& options) {
  replay::Require(actual.size() > 0 && actual.size() == reference.size());
  TensorView view{.shape = actual.shape()};
  Outline outline(view);
  Scan(actual, reference, options.most_elements, outline);
  Counter counter(view, outline.Finish(options.transposed), outline.magnitude());
  Scan(actual, reference, options.most_elements, counter);
  counter.Finish();
  return view;
}

}  // namespace opdiff::view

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

// A sample could miss a fault that lies in few places. `metrics` are of the two tensors in the picture, if known.
view::ViewOptions OptionsFor(const Finding* finding, const Metrics* metrics) {
  if (finding == nullptr) return {kSampleElements};
  const Pattern pattern = finding->pattern;
  const bool in_most_rows = pattern != Pattern::kOutliers && pattern != Pattern::kRegion && metrics != nullptr &&
                            metrics->nonfinite_mismatches == 0 && metrics->far_rows > 0.5F &&
                            metrics->RelativeError() > kFarRow;
  const bool everywhere = in_most_rows || pattern == Pattern::kScale || pattern == Pattern::kOffset ||
                          pattern == Pattern::kPrecision || pattern == Pattern::kTranspose;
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
                                         OptionsFor(choice.finding, runs.measurements.Get<Metrics>(choice.pair)));
}

bool ShownByReplay(const Choice& choice) {
  const Finding* finding = choice.finding;
  return finding != nullptr && finding->replay && finding->replay->ByFormula();
}

void ViewAgainstReplay(const Replayer& replayer, const Value& output, const Finding& finding, Inside& inside) {
  const auto attempt = replayer.Prepare(output, {.variant = finding.replay->variant, .whole = true});
  if (!attempt || attempt->partial) return;
  if (attempt->computed.size() <= replay::kMaxHeld) attempt->computed.Whole();  // Once for both passes.
  inside.against_replay =
      view::TakeView(attempt->recorded.Reshaped(output.shape()), attempt->computed, OptionsFor(&finding, nullptr));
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
