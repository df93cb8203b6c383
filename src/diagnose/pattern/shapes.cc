#include "diagnose/pattern/shapes.h"

#include <cmath>
#include <numeric>
#include <tuple>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/replay/products.h"

namespace opdiff::pattern {
namespace {

std::string Describe(const Subject& subject, const Element& element) {
  return Format("at {} is {:.6g} instead of {:.6g}", Coordinates(subject.actual.shape(), element.index), element.actual,
                element.reference);
}

// With enough digits to show how far it is from 1.
std::string Factor(double factor) {
  return Format("{:.{}g}", factor,
                std::clamp(3 - static_cast<int>(std::floor(std::log10(std::abs(factor - 1) + 1e-12))), 3, 12));
}

// "3", "120-127", "0, 4-5", or "17 of 64".
std::string Ranges(const std::vector<bool>& marked) {
  std::vector<std::string> ranges;
  for (size_t first = 0; first < marked.size(); ++first) {
    if (!marked[first]) continue;
    size_t last = first;
    while (last + 1 < marked.size() && marked[last + 1]) ++last;
    ranges.push_back(first == last ? std::to_string(first) : Format("{}-{}", first, last));
    first = last;
  }
  if (ranges.size() <= 4) return Listed(ranges);
  const auto first = std::find(marked.begin(), marked.end(), true) - marked.begin();
  const auto last = marked.rend() - std::find(marked.rbegin(), marked.rend(), true) - 1;
  return Format("{}-{} ({} of them)", first, last, std::count(marked.begin(), marked.end(), true));
}

// The positions that hold the bad elements, along each axis where many hold none.
std::vector<std::string> Confines(const Survey& survey) {
  std::vector<std::string> confines;
  const size_t axes = survey.bad_positions.size();
  for (size_t axis = 0; axis < axes; ++axis) {
    const std::vector<bool>& marked = survey.bad_positions[axis];
    const auto count = static_cast<size_t>(std::count(marked.begin(), marked.end(), true));
    if (marked.empty() || 4 * count > 3 * marked.size()) continue;
    const std::string_view plural = count == 1 ? "" : "s";
    if (axes >= 2 && axis + 2 >= axes) {
      confines.push_back(Format("{}{} {}", axis + 1 == axes ? "column" : "row", plural, Ranges(marked)));
    } else {
      confines.push_back(Format("{} {}{}", count == 1 ? "index" : "indices", Ranges(marked),
                                axes == 1 ? "" : Format(" along axis {}", axis)));
    }
  }
  return confines;
}

std::string WhatTheyHold(const Survey& survey) {
  const FitSums& bad = survey.bad;
  if (static_cast<double>(survey.masks_differ) > bad.count) return "masked on one side only";
  if (static_cast<double>(survey.bad_zeros) >= 0.95 * bad.count) return "zero";
  if (bad.ScaleShare() >= kExplained) return Format("{} times the right value", Factor(bad.Factor()));
  return bad.OffsetShare() >= kExplained ? Format("off by {:+.3g}", bad.Offset()) : "wrong";
}

// Errors that put the right values in the wrong places.

using replay::Array;

// Moving elements leaves the sum of their squares as it was.
bool CouldBeRearranged(const Subject& subject, const Survey& survey) {
  const FitSums& all = survey.all;
  return subject.actual.size() <= replay::kMaxHeld &&
         std::abs(2 * all.correlation + all.error_squared) <
             0.2 * all.error_squared + 2 * subject.noise * all.reference_squared;
}

double SquaredDistance(const double* a, const double* b, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::isfinite(a[i] - b[i]) ? (a[i] - b[i]) * (a[i] - b[i]) : 0;
  return sum;
}

// A wrong guess is given up after about a sixth of the elements.
bool Explains(const Array& actual, const Array& rearranged, double most_squares) {
  std::vector<double> own(replay::kBlock);
  std::vector<double> moved(replay::kBlock);
  for (uint64_t first = 0; first < actual.size() && most_squares > 0; first += replay::kBlock) {
    const size_t count = std::min<uint64_t>(replay::kBlock, actual.size() - first);
    actual.Fill(first, count, own.data());
    rearranged.Fill(first, count, moved.data());
    most_squares -= SquaredDistance(own.data(), moved.data(), count);
  }
  return most_squares > 0;
}

double MostLeft(const Survey& survey) { return (1 - kExplained) * survey.all.error_squared; }

// For each slice of the actual tensor, the reference's that it is; empty unless they match one to one. Slices are
// told apart by short random projections. The search for the nearest goes outwards from where a slice's first number
// lies among the others', and ends where that number alone is too far.
std::vector<size_t> MatchSlices(const Array& actual, const Array& reference) {
  constexpr int64_t kSketchWidth = 16;
  const Array sketches[] = {Fold(actual, 1, kSketchWidth), Fold(reference, 1, kSketchWidth)};
  const auto width = static_cast<size_t>(sketches[0].Length(1));
  const auto count = static_cast<size_t>(actual.Length(0));
  const std::vector<double>& own = sketches[0].Whole();
  const std::vector<double>& other = sketches[1].Whole();
  const auto finite = [](double number) { return std::isfinite(number) ? number : 0; };
  std::vector<std::pair<double, size_t>> free;
  for (size_t j = 0; j < count; ++j) free.emplace_back(finite(other[j * width]), j);
  std::ranges::sort(free);
  std::vector<size_t> sources;
  for (size_t i = 0; i < count; ++i) {
    const double first = finite(own[i * width]);
    auto best = free.end();
    // Of equally near slices, the one in its own place wins, and then the first.
    std::tuple<double, bool, size_t> least(INFINITY, false, 0);
    const auto consider = [&](auto candidate) {
      if (std::pow(candidate->first - first, 2) > std::get<0>(least)) return false;
      const size_t j = candidate->second;
      const std::tuple score(SquaredDistance(&own[i * width], &other[j * width], width), j != i, j);
      if (score < least) std::tie(best, least) = std::pair(candidate, score);
      return true;
    };
    const auto middle = std::ranges::lower_bound(free, std::pair(first, size_t{0}));
    for (auto up = middle, down = middle; up != free.end() || down != free.begin();) {
      if (up != free.end()) up = consider(up) ? up + 1 : free.end();
      if (down != free.begin()) down = consider(down - 1) ? down - 1 : free.begin();
    }
    if (best == free.end()) return {};
    sources.push_back(best->second);
    free.erase(best);
  }
  return sources;
}

}  // namespace

std::string Coordinates(const Shape& shape, uint64_t index) {
  Shape place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= static_cast<uint64_t>(shape[axis])) {
    place[axis] = static_cast<int64_t>(index % static_cast<uint64_t>(shape[axis]));
  }
  return ShapeText(place);
}

Found NonFinite(const Subject& subject, const Survey& survey) {
  if (!survey.first_nonfinite) return std::nullopt;
  return Description{Pattern::kNonFinite,
                     Format("NaN or infinity on one side in {} of {}; the first, {}", Grouped(survey.nonfinite),
                            Counted(subject.actual.size(), "element"), Describe(subject, *survey.first_nonfinite))};
}

// A few elements stand far above the next worst. A short row of them is a region instead.
Found Outliers(const Subject& subject, const Survey& survey) {
  const std::vector<Element>& worst = survey.worst;
  for (size_t count = 1; count < Survey::kWorstKept && count <= worst.size() && survey.masks_differ == 0; ++count) {
    const double next = count < worst.size() ? worst[count].SquaredError() : 0;
    double held = 0;
    for (size_t i = 0; i < count; ++i) held += worst[i].SquaredError();
    if (worst[count - 1].SquaredError() < 9 * next || held < kExplained * survey.bad.error_squared ||
        16 * count > subject.actual.size())
      continue;
    const auto [low, high] = std::minmax_element(worst.begin(), worst.begin() + static_cast<ptrdiff_t>(count),
                                                 [](const Element& a, const Element& b) { return a.index < b.index; });
    if (count >= 4 && high->index - low->index < count + 2) return std::nullopt;
    return Description{Pattern::kOutliers,
                       count == 1 ? "one element, " + Describe(subject, worst[0])
                                  : Format("{} elements; the worst, {}", count, Describe(subject, worst[0]))};
  }
  return std::nullopt;
}

Found ScaleOrOffset(const FitSums& fit) {
  const double scale = fit.ScaleShare();
  const double offset = fit.OffsetShare();
  if (offset >= kExplained && !(scale > offset))
    return Description{Pattern::kOffset, Format("an offset: every element is off by {:+.3g}", fit.Offset())};
  if (!(scale >= kExplained)) return std::nullopt;
  if (std::abs(fit.Factor()) < 1e-6)
    return Description{Pattern::kScale, "a scale: every element is zero", Symptom::kAllZero};
  return Description{Pattern::kScale,
                     Format("a scale: every element is {} times the right value", Factor(fit.Factor()))};
}

std::string FormatWithBits(int mantissa_bits) {
  if (mantissa_bits == 10) return "float16 or TF32";
  return mantissa_bits == 7 ? "bfloat16"
                            : "a float with " + Counted(static_cast<uint64_t>(mantissa_bits), "mantissa bit");
}

Found Narrowed(const Survey& survey, DType dtype) {
  const double error = std::sqrt(survey.all.error_squared / survey.all.reference_squared);
  // The error must be about what so few bits cause: a wrong tensor of small whole numbers has few bits too.
  if (survey.mantissa_bits + 4 > Info(dtype).precision_bits || survey.all.count < 16 || survey.mantissa_bits == 0 ||
      !(error < std::ldexp(8.0, -survey.mantissa_bits)) || error > 0.25) {
    return std::nullopt;
  }
  return Description{Pattern::kPrecision, Format("lower precision: every element fits {}, although the tensor is {}",
                                                 FormatWithBits(survey.mantissa_bits), Name(dtype))};
}

Found Region(const Subject& subject, const Survey& survey) {
  const double bad = survey.bad.count + static_cast<double>(survey.masks_differ);
  const double good = survey.all.count - survey.bad.count;
  if (bad == 0 || bad > 1.05 * good) return std::nullopt;
  // The tail of a widespread error also lies in few elements, but it has no edge: the others are nearly as bad.
  const double contrast =
      survey.bad.error_squared / bad / ((survey.all.error_squared - survey.bad.error_squared) / good);
  const std::vector<std::string> confines = Confines(survey);
  if (survey.masks_differ == 0 && !(contrast > (confines.empty() ? 400 : 25))) return std::nullopt;
  std::string where;
  for (const std::string& confine : confines) where += (where.empty() ? "" : ", ") + confine;
  if (where.empty()) where = Format("{} elements", Grouped(static_cast<uint64_t>(bad)));
  const bool singular = where.starts_with("row ") || where.starts_with("column ") || where.starts_with("index ");
  std::string text = Format("one region: {} of {} {} {}", where, ShapeText(subject.actual.shape()),
                            singular ? "is" : "are", WhatTheyHold(survey));
  if (text.ends_with("wrong")) text += "; the worst, " + Describe(subject, survey.worst[0]);
  return Description{Pattern::kRegion, text};
}

Description Unshaped(const Subject& subject, const Survey& survey) {
  const std::string start = survey.bad.count == 1 ? "one element, " : "no simple one; the worst element, ";
  return {Pattern::kOther, survey.worst.empty() ? "" : start + Describe(subject, survey.worst[0])};
}

Found FromStatistics(const Value& target, const Value& golden) {
  FitSums extremes;
  for (const Statistic which : {kMax, kMin, kMean}) {
    const std::optional<double> t = target.statistics[which].Number();
    const std::optional<double> g = golden.statistics[which].Number();
    if (!t || !g) return std::nullopt;
    extremes.Add(FitSums::Of(*t, *g));
  }
  const double norms = target.statistics[kNorm].Number().value_or(0) / golden.statistics[kNorm].Number().value_or(0);
  Found found = ScaleOrOffset(extremes);
  const bool norm_agrees = std::abs(norms - std::abs(extremes.Factor())) < 0.3 * std::abs(extremes.Factor() - 1);
  if (!found || (found->pattern == Pattern::kScale && !norm_agrees)) return std::nullopt;
  found->particulars =
      found->pattern == Pattern::kScale
          ? Format("a scale, it seems: all four statistics are {} times the golden's", Factor(extremes.Factor()))
          : Format("an offset, it seems: Max, Min and Mean are off by {:+.3g}", extremes.Offset());
  return found;
}

Found OtherAxes(const Subject& subject, const Survey& survey, const Shape& reference_shape) {
  constexpr size_t kMostAxes = 6;
  const Shape& shape = subject.actual.shape();
  if (SameSqueezed(shape, reference_shape) || shape.size() != reference_shape.size() || shape.size() > kMostAxes ||
      !CouldBeRearranged(subject, survey))
    return std::nullopt;
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  while (std::next_permutation(order.begin(), order.end())) {
    const Array moved = Permute(subject.reference.Reshaped(reference_shape), order);
    if (moved.shape() != shape || !Explains(subject.actual, moved, MostLeft(survey))) continue;
    return Description{Pattern::kTranspose,
                       Format("a transpose: it is {}, which is the golden's {} with its axes in the order {}",
                              ShapeText(shape), ShapeText(reference_shape), ShapeText({order.begin(), order.end()}))};
  }
  return std::nullopt;
}

Found Transposed(const Subject& subject, const Survey& survey) {
  if (!CouldBeRearranged(subject, survey)) return std::nullopt;
  const Shape& shape = subject.actual.shape();
  for (size_t second = shape.size(); second-- > 1;) {
    for (size_t first = second; first-- > 0;) {
      if (shape[first] == 1 || shape[second] == 1) continue;
      const Array swapped = SwapAxes(subject.reference, static_cast<int64_t>(first), static_cast<int64_t>(second));
      if (Explains(subject.actual, swapped, MostLeft(survey))) {
        return Description{Pattern::kTranspose,
                           Format("a transpose: axes {} and {} of {} are swapped", first, second, ShapeText(shape))};
      }
    }
  }
  return std::nullopt;
}

Found Permuted(const Subject& subject, const Survey& survey) {
  constexpr int64_t kLongestAxis = 4096;
  if (!CouldBeRearranged(subject, survey)) return std::nullopt;
  const Shape& shape = subject.actual.shape();
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t length = shape[axis];
    if (length == 1 || length > kLongestAxis) continue;
    const auto slices = [&](const Array& array) {
      return SwapAxes(array, 0, static_cast<int64_t>(axis)).Reshaped({length, -1});
    };
    const Subject sliced{slices(subject.actual), slices(subject.reference)};
    const std::vector<size_t> sources = MatchSlices(sliced.actual, sliced.reference);
    if (sources.empty()) continue;
    const auto width = static_cast<uint64_t>(sliced.actual.Length(1));
    const Array moved =
        GatherRows(sliced.reference, sliced.actual.shape(), 1, [&](uint64_t row) { return sources[row] * width; });
    // Single numbers can be matched to any others of like spread, so they must agree closely.
    const double closely = width < 4 ? subject.noise * subject.noise * survey.all.reference_squared : INFINITY;
    if (!Explains(sliced.actual, moved, std::min(MostLeft(survey), std::nextafter(closely, INFINITY)))) continue;
    size_t first = 0;
    while (first + 1 < sources.size() && sources[first] == first) ++first;
    std::string held;
    for (size_t i = first; i < std::min(sources.size(), first + 6); ++i)
      held += Format("{}{}", i == first ? "" : ", ", sources[i]);
    return Description{Pattern::kPermutation,
                       Format("a permutation along axis {} of {}: from index {} on it holds the right slices {}{}",
                              axis, ShapeText(shape), first, held, first + 6 < sources.size() ? ", ..." : "")};
  }
  return std::nullopt;
}

}  // namespace opdiff::pattern
