#include "port/sketch.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "tensor/decode.h"
#include "tensor/mask.h"

namespace opdiff::port {
namespace {

constexpr int64_t kMostColumns = 64 << 10;
// An error beyond this says no more than that two rows are unrelated.
constexpr float kFarthestSquare = 2;
// A row's spread is its variance, and this share of its squares, so that a constant row has one too.
constexpr float kLeastSpread = 0.01F;
// By chance, n numbers come within a distance d about once in d^-n times. This is the logarithm of enough times.
constexpr double kLeastEvidence = 24;
// A few columns tell a distance only roughly.
constexpr double kProbeMargin = 1.5;

// The last tokens of texts are among them, since some tensors have no others.
std::array<uint32_t, kSampledRows> ChooseTokens(const Tokens& tokens) {
  const auto count = static_cast<uint32_t>(tokens.size());
  std::vector<uint32_t> ends;
  for (uint32_t token = 0; token < count; ++token) {
    if (tokens.sides[kTarget].paired[token].end != kNoIndex && tokens.sides[kGolden].paired[token].end != kNoIndex)
      ends.push_back(token);
  }
  std::array<uint32_t, kSampledRows> chosen{};
  for (uint32_t row = 0; row < kSampledRows; ++row)
    chosen[row] = static_cast<uint32_t>((uint64_t{count} - 1) * row / (kSampledRows - 1));
  if (!ends.empty()) std::tie(chosen[kSampledRows / 2], chosen.back()) = std::pair(ends.front(), ends.back());
  return chosen;
}

Sketch MakeSketch(const Side& side, const Track& track, const std::array<uint32_t, kSampledRows>& tokens) {
  Sketch sketch{.is_cut = track.width() > kMostColumns};
  const auto width = static_cast<size_t>(std::min(track.width(), kMostColumns));
  const auto inner = static_cast<uint64_t>(track.inner());
  const Track::Block* open = nullptr;
  TensorPtr matrix;
  for (size_t row = 0; row < kSampledRows; ++row) {
    const std::optional<RowPlace> place = side.Find(track, track.IsWhole() ? 0 : tokens[row]);
    const bool repeats =
        inner == 1 && std::find(tokens.begin(), tokens.begin() + row, tokens[row]) != tokens.begin() + row;
    if (!place || repeats) continue;
    if (std::exchange(open, place->block) != place->block) matrix = OpenMatrix(*open);
    const uint64_t first = (place->row + RandomBits(0, row) % inner) * static_cast<uint64_t>(track.width());
    const std::vector<float> numbers = ReadNumbers<float>(*matrix, first, width);
    sketch.columns.resize(width);
    for (size_t column = 0; column < width; ++column) {
      constexpr float kLargest = 1e15F;
      const float x = numbers[column];
      sketch.columns[column][row] = x > static_cast<float>(kPossiblyMask) && x < kLargest ? x : 0;
    }
  }
  for (const Lanes& column : sketch.columns) {
    for (size_t row = 0; row < kSampledRows; ++row) {
      sketch.sums[row] += column[row];
      sketch.squares[row] += column[row] * column[row];
    }
  }
  for (size_t row = 0; row < kSampledRows; ++row) {
    const float variance = sketch.squares[row] - sketch.sums[row] * sketch.sums[row] / static_cast<float>(width);
    const float spread = std::max(variance, 0.0F) + kLeastSpread * sketch.squares[row];
    sketch.weights[row] = std::isnormal(spread) ? 1 / spread : 0;
  }
  return sketch;
}

void AddDifferences(const Lanes& a, const Lanes& b, Lanes& differences) {
  for (size_t row = 0; row < kSampledRows; ++row) differences[row] += (a[row] - b[row]) * (a[row] - b[row]);
}

// The order of its columns does not change the size of a row.
bool HaveLikeSizes(const Sketch& a, const Sketch& b) {
  constexpr float kMostRatio = 4;
  for (size_t row = 0; row < kSampledRows; ++row) {
    if (a.squares[row] < kMostRatio * b.squares[row] && b.squares[row] < kMostRatio * a.squares[row]) return true;
  }
  return false;
}

}  // namespace

std::array<std::vector<Sketch>, 2> MakeSketches(const Port& port, WorkerPool& pool,
                                                std::vector<std::string>& unreadable) {
  const std::array<uint32_t, kSampledRows> tokens = ChooseTokens(port.tokens);
  std::array<std::vector<Sketch>, 2> sketches;
  for (const size_t side : {kTarget, kGolden}) {
    const std::vector<Track>& tracks = port.sides[side].tracks;
    sketches[side].resize(tracks.size());
    ForEachReadable(pool, tracks.size(), unreadable,
                    [&](size_t track) { sketches[side][track] = MakeSketch(port.sides[side], tracks[track], tokens); });
  }
  return sketches;
}

double RowErrors::Distance() const {
  double product = 1;
  double count = 0;
  for (const float square : squares) {
    product *= square > 0 ? square : 1;
    count += square > 0 ? 2 : 0;
  }
  return count > 0 ? std::pow(product, 1 / count) : kFarthestSquare;
}

std::optional<double> RowErrors::Over(const RowErrors& other) const {
  RowErrors ratios;
  for (size_t row = 0; row < kSampledRows; ++row)
    ratios.squares[row] = other.squares[row] > 0 ? squares[row] / other.squares[row] : 0;
  return ratios.squares == Lanes{} ? std::nullopt : std::optional(ratios.Distance());
}

bool RowErrors::IsMostlyFar() const {
  return std::ranges::count_if(squares, [](float square) { return square > kFarSquare; }) >
         std::ranges::count_if(squares, [](float square) { return square > 0; }) / 2;
}

bool RowErrors::HasRowBeyond(const RowErrors& other) const {
  return !std::ranges::equal(squares, other.squares, [](float own, float theirs) { return own == 0 || theirs > 0; });
}

SketchMatcher::SketchMatcher(double floor) : least_(static_cast<float>(floor * floor / 16)) {}

RowErrors SketchMatcher::Finish(const Lanes& differences, const Lanes& weights, const Sketch& a,
                                const Sketch& b) const {
  RowErrors errors;
  for (size_t row = 0; row < kSampledRows; ++row) {
    const float square = std::min(kFarthestSquare, differences[row] * weights[row] + least_);
    errors.squares[row] = a.weights[row] > 0 && b.weights[row] > 0 ? square : 0;
  }
  return errors;
}

RowErrors SketchMatcher::Compare(const Sketch& a, const Columns& of_a, const Sketch& b, const Columns& of_b) const {
  Lanes differences{};
  if (of_a.IsRange() && of_b.IsRange()) {
    const int64_t count =
        std::min({of_a.size(), std::ssize(a.columns) - of_a.start, std::ssize(b.columns) - of_b.start});
    for (int64_t at = 0; at < count; ++at)
      AddDifferences(a.columns[of_a.start + at], b.columns[of_b.start + at], differences);
  } else {
    const std::vector<uint32_t> in_a = of_a.List();
    const std::vector<uint32_t> in_b = of_b.List();
    for (size_t at = 0; at < in_a.size() && in_a[at] < a.columns.size() && in_b[at] < b.columns.size(); ++at)
      AddDifferences(a.columns[in_a[at]], b.columns[in_b[at]], differences);
  }
  return Finish(differences, (a.columns.size() <= b.columns.size() ? a : b).weights, a, b);
}

// The columns may be large or small for their rows, so they are set against their own size and the rows' together.
double SketchMatcher::Probe(const Sketch& narrow, const Probes& of_narrow, const Sketch& wide, const Probes& of_wide,
                            size_t count) const {
  Lanes differences{};
  Lanes squares{};
  for (size_t probe = 0; probe < count; ++probe) {
    AddDifferences(narrow.columns[of_narrow[probe]], wide.columns[of_wide[probe]], differences);
    AddDifferences(narrow.columns[of_narrow[probe]], {}, squares);
  }
  constexpr float kShareOfUsual = 0.05F;
  const float share = kShareOfUsual * static_cast<float>(count) / static_cast<float>(narrow.columns.size());
  for (size_t row = 0; row < kSampledRows; ++row) squares[row] += share * narrow.squares[row];
  // Nearly all probes end here, with no row that is near.
  int near_rows = 0;
  for (size_t row = 0; row < kSampledRows; ++row) near_rows += differences[row] < kFarSquare * squares[row] ? 1 : 0;
  if (near_rows == 0) return kFarthestSquare;
  Lanes weights;
  for (size_t row = 0; row < kSampledRows; ++row) weights[row] = 1 / squares[row];
  return Finish(differences, weights, narrow, wide).Distance();
}

const SketchMatcher::Layouts& SketchMatcher::LayoutsFor(size_t narrow, size_t wide) {
  const auto [found, is_new] = layouts_.try_emplace({narrow, wide});
  Layouts& layouts = found->second;
  if (!is_new) return layouts;
  // The first two are the ends, which no rotated layout moves.
  for (size_t probe = 0; probe < kProbes; ++probe)
    layouts.narrow[probe] = static_cast<uint32_t>(probe < 2 ? probe * (narrow - 1) : RandomBits(1, probe) % narrow);
  for (Layout& layout : LayoutsOf(static_cast<int64_t>(narrow), static_cast<int64_t>(wide))) {
    std::vector<Probed>& forms = layouts.wide.emplace_back();
    layout.rotated.insert(layout.rotated.begin(), layout.plain);
    for (const Columns& columns : layout.rotated) {
      Probed& form = forms.emplace_back(Probed{columns});
      std::ranges::transform(layouts.narrow, form.probes.begin(),
                             [&](uint32_t column) { return static_cast<uint32_t>(columns.At(column)); });
    }
  }
  return layouts;
}

std::vector<SketchMatcher::Fit> SketchMatcher::Search(const Sketch& narrow, const Sketch& wide) {
  const bool are_equal = narrow.columns.size() == wide.columns.size();
  if (narrow.columns.empty() || wide.columns.empty() || (are_equal ? !HaveLikeSizes(narrow, wide) : wide.is_cut))
    return {};
  const Layouts& layouts = LayoutsFor(narrow.columns.size(), wide.columns.size());
  const Columns all = Columns::Range(0, std::ssize(narrow.columns));
  std::vector<Fit> fits;
  for (const std::vector<Probed>& forms : layouts.wide) {
    const auto probe = [&](const Probed& form, size_t count) {
      return Probe(narrow, layouts.narrow, wide, form.probes, count);
    };
    // Two columns rule most layouts out.
    const bool ends_agree = probe(forms[0], 2) < kProbeMargin * kRelated;
    if (!ends_agree && !are_equal) continue;
    const Probed* best = forms.data();
    double least = probe(*best, kProbes);
    for (size_t form = 1; form < forms.size() && ends_agree && !wide.is_cut && least > kRelated / 4; ++form) {
      if (const double distance = probe(forms[form], kProbes); distance < least)
        std::tie(best, least) = std::pair(&forms[form], distance);
    }
    if (least >= kProbeMargin * kRelated) continue;
    const RowErrors errors = Compare(narrow, all, wide, best->columns);
    // Among so many layouts, some part is near by chance in a row or two.
    const auto numbers =
        static_cast<double>(narrow.columns.size()) *
        static_cast<double>(std::ranges::count_if(errors.squares, [](float square) { return square > 0; }));
    const bool is_by_chance =
        -numbers * std::log(errors.Distance()) < kLeastEvidence || (!are_equal && errors.IsMostlyFar());
    if (errors.Distance() < kRelated && !is_by_chance) fits.push_back({best->columns, errors});
  }
  return fits;
}

}  // namespace opdiff::port
