#include "diagnose/pattern/shapes.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/replay/products.h"
#include "tensor/mask.h"

namespace opdiff::pattern {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const Subject& subject) : subject_(subject), shape_(subject.actual.shape()) {
    for (const int64_t length : shape_) {
      survey_.bad_positions.emplace_back(static_cast<uint64_t>(length) <= replay::kMaxHeld ? static_cast<size_t>(length)
                                                                                           : 0);
    }
  }

  void Add(const Element& element) {
    const double actual = element.actual;
    const double reference = element.reference;
    if (actual <= kPossiblyMask && reference <= kPossiblyMask) return;
    if (std::min(actual, reference) <= kPossiblyMask && subject_.rms < -kPossiblyMask / 100) {
      ++survey_.masks_differ;
      return MarkPosition(element.index);
    }
    if (!std::isfinite(actual) || !std::isfinite(reference)) {
      if (actual == reference || (std::isnan(actual) && std::isnan(reference))) return;
      if (survey_.nonfinite++ == 0) survey_.first_nonfinite = element;
      return;
    }
    const double difference = actual - reference;
    mantissas_ |= std::bit_cast<uint64_t>(actual);
    survey_.all.Add(difference, reference);
    if (std::abs(difference) <= subject_.noise * (std::abs(reference) + 2 * subject_.rms)) return;
    survey_.bad.Add(difference, reference);
    survey_.bad_zeros += actual == 0 ? 1 : 0;
    MarkPosition(element.index);
    std::vector<Element>& worst = survey_.worst;
    if (worst.size() == Survey::kWorstKept && element.SquaredError() <= worst.back().SquaredError()) return;
    const auto worse = [](const Element& a, const Element& b) { return a.SquaredError() > b.SquaredError(); };
    worst.insert(std::upper_bound(worst.begin(), worst.end(), element, worse), element);
    if (worst.size() > Survey::kWorstKept) worst.pop_back();
  }

  Survey Finish() && {
    constexpr int kMantissaBits = 52;
    survey_.mantissa_bits = kMantissaBits - std::min(std::countr_zero(mantissas_), kMantissaBits);
    return std::move(survey_);
  }

 private:
  void MarkPosition(uint64_t index) {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      const auto length = static_cast<uint64_t>(shape_[axis]);
      if (!survey_.bad_positions[axis].empty()) survey_.bad_positions[axis][index % length] = true;
      index /= length;
    }
  }

  const Subject& subject_;
  const Shape& shape_;
  Survey survey_;
  uint64_t mantissas_ = 0;
};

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
  const Moments& bad = survey.bad;
  if (static_cast<double>(survey.masks_differ) > bad.count) return "masked on one side only";
  if (static_cast<double>(survey.bad_zeros) >= 0.95 * bad.count) return "zero";
  if (bad.ScaleShare() >= kExplained) return Format("{} times the right value", Factor(bad.Factor()));
  return bad.OffsetShare() >= kExplained ? Format("off by {:+.3g}", bad.Offset()) : "wrong";
}

// Errors that put the right values in the wrong places.

using replay::Array;

// Moving elements leaves the sum of their squares as it was.
bool CouldBeRearranged(const Subject& subject, const Survey& survey) {
  const Moments& all = survey.all;
  return subject.actual.size() <= replay::kMaxHeld &&
         std::abs(2 * all.correlation + all.error_squared) <
             0.2 * all.error_squared + 2 * subject.noise * all.reference_squared;
}

double SquaredDistance(const double* a, const double* b, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::isfinite(a[i] - b[i]) ? (a[i] - b[i]) * (a[i] - b[i]) : 0;
  return sum;
}

bool Explains(const Subject& subject, const Survey& survey, const Array& rearranged) {
  const std::vector<double>& actual = subject.actual.Whole();
  return SquaredDistance(actual.data(), rearranged.Whole().data(), actual.size()) <
         (1 - kExplained) * survey.all.error_squared;
}

// For each slice of the actual tensor, the reference's that it is; empty unless they match one to one. Slices are
// told apart by short random projections.
std::vector<size_t> MatchSlices(const Array& actual, const Array& reference) {
  constexpr int64_t kSketchWidth = 16;
  const Array sketches[] = {Fold(actual, 1, kSketchWidth), Fold(reference, 1, kSketchWidth)};
  const auto width = static_cast<size_t>(sketches[0].Length(1));
  const auto count = static_cast<size_t>(actual.Length(0));
  std::vector<size_t> sources(count);
  std::vector<bool> taken(count);
  for (size_t i = 0; i < count; ++i) {
    const auto distance = [&](size_t j) {
      return SquaredDistance(&sketches[0].Whole()[i * width], &sketches[1].Whole()[j * width], width);
    };
    size_t best = taken[i] ? count : i;
    double least = taken[i] ? INFINITY : distance(i);
    for (size_t j = 0; j < count; ++j) {
      if (const double own = taken[j] ? INFINITY : distance(j); own < least) {
        best = j;
        least = own;
      }
    }
    if (best == count) return {};
    sources[i] = best;
    taken[best] = true;
  }
  return sources;
}

}  // namespace

void Moments::Add(double difference, double reference) {
  count += 1;
  error += difference;
  error_squared += difference * difference;
  correlation += difference * reference;
  reference_squared += reference * reference;
}

Survey TakeSurvey(const Subject& subject) {
  Surveyor surveyor(subject);
  std::vector<double> actual(replay::kBlock);
  std::vector<double> reference(replay::kBlock);
  for (uint64_t first = 0; first < subject.actual.size(); first += replay::kBlock) {
    const size_t count = std::min<uint64_t>(replay::kBlock, subject.actual.size() - first);
    subject.actual.Fill(first, count, actual.data());
    subject.reference.Fill(first, count, reference.data());
    for (size_t i = 0; i < count; ++i) surveyor.Add({first + i, actual[i], reference[i]});
  }
  return std::move(surveyor).Finish();
}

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

Found ScaleOrOffset(const Moments& moments) {
  const double scale = moments.ScaleShare();
  const double offset = moments.OffsetShare();
  if (offset >= kExplained && !(scale > offset))
    return Description{Pattern::kOffset, Format("an offset: every element is off by {:+.3g}", moments.Offset())};
  if (!(scale >= kExplained)) return std::nullopt;
  if (std::abs(moments.Factor()) < 1e-6)
    return Description{Pattern::kScale, "a scale: every element is zero", Symptom::kAllZero};
  return Description{Pattern::kScale,
                     Format("a scale: every element is {} times the right value", Factor(moments.Factor()))};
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
  Moments extremes;
  for (const Statistic which : {kMax, kMin, kMean}) {
    const std::optional<double> t = target.statistics[which].Number();
    const std::optional<double> g = golden.statistics[which].Number();
    if (!t || !g) return std::nullopt;
    extremes.Add(*t - *g, *g);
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
    if (moved.shape() != shape || !Explains(subject, survey, moved)) continue;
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
      if (Explains(subject, survey, swapped)) {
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
    const double left = SquaredDistance(sliced.actual.Whole().data(), moved.Whole().data(), moved.size());
    if (!Explains(sliced, survey, moved) ||
        (width < 4 && left > subject.noise * subject.noise * survey.all.reference_squared))
      continue;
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
