#include "diagnose/pattern/shapes.h"

#include <cmath>

#include "base/format.h"
#include "base/text.h"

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
  const Moments& bad = survey.bad;
  if (static_cast<double>(survey.masks_differ) > bad.count) return "masked on one side only";
  if (static_cast<double>(survey.bad_zeros) >= 0.95 * bad.count) return "zero";
  if (bad.ScaleShare() >= kExplained) return Format("{} times the right value", Factor(bad.Factor()));
  return bad.OffsetShare() >= kExplained ? Format("off by {:+.3g}", bad.Offset()) : "wrong";
}

}  // namespace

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

}  // namespace opdiff::pattern
