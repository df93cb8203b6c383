#include "shard/choice.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "diagnose/difference.h"
#include "shard/assemble.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

constexpr int32_t kNoAxis = -1;
constexpr int32_t kMostSections = 64;
constexpr int32_t kMostQueriesForAKey = 32;

// Whether the first or the last `copies` ranks hold the same, so that one wrong copy does not hide the layout.
bool HeldBySeveral(const Cell& cell, size_t copies) {
  const auto alike = [&](size_t first) {
    const auto group = std::span(cell.held).subspan(first, copies);
    return std::ranges::all_of(
        group, [&](const Value* value) { return value != nullptr && value->statistics == group[0]->statistics; });
  };
  return alike(0) || alike(cell.side->grid.tensor - copies);
}

// An expert has its weights whole and takes rows. That leaves a choice only for a call's gradient on several ranks,
// which may be a weight's.
bool FitsExpert(const Cell& cell, int32_t axis) {
  if (cell.is_weight || cell.of_weight) return axis == kNoAxis;
  const size_t holders = cell.held.size() - static_cast<size_t>(std::ranges::count(cell.held, nullptr));
  return axis == 0 || (axis == kNoAxis && cell.is_gradient && holders > cell.side->grid.tensor);
}

std::vector<Cut> CutsAlong(const Cell& cell, Level level, int32_t axis) {
  const Side& other = *cell.partner->side;
  const size_t width = cell.side->Width(level);
  if (InStep(*cell.side, other, level))
    return axis == kNoAxis ? std::vector{Cut{.kind = Kind::kPaired}} : std::vector<Cut>();
  if (cell.dealt && level == Level::kData && !FitsExpert(cell, axis)) return {};
  if (axis == kNoAxis || width == 1) return {Cut{}};
  std::vector<Cut> cuts = {{.axis = axis, .kind = Kind::kSlice}};
  for (size_t copies = 2; level == Level::kTensor && copies < width; ++copies) {
    if (width % copies == 0 && (cell.is_gradient || HeldBySeveral(cell, copies)))
      cuts.push_back({.axis = axis, .copies = static_cast<int32_t>(copies), .kind = Kind::kSlice});
  }
  if (other.Width(level) > 1 && cell.Alike(level)) cuts.emplace_back();
  // Of what is whole on each rank, the gradient is a sum, though the other side may have it in slices.
  if (level == Level::kData && other.Width(level) > 1 && cell.is_gradient && !cell.Alike(level))
    cuts.push_back({.kind = Kind::kSum});
  return cuts;
}

struct Shaped {
  Form form;
  Shape shape;
};

std::vector<Shaped> ShapesAlong(const Cell& cell, int32_t tensor_axis, int32_t data_axis) {
  std::vector<Shaped> found;
  for (const Cut& tensor : CutsAlong(cell, Level::kTensor, tensor_axis)) {
    for (const Cut& data : CutsAlong(cell, Level::kData, data_axis)) {
      const Form form{.placement = {tensor, data},
                      .adds_copies = tensor.copies > 1 && !HeldBySeveral(cell, static_cast<size_t>(tensor.copies))};
      if (std::optional<Shape> shape = ShapeOf(cell, form)) found.push_back({form, std::move(*shape)});
    }
  }
  return found;
}

// Runs may fold axes differently, as [tokens, width] and [batch, sequence, width].
bool SameSize(const Shaped& a, const Shaped& b) {
  const bool whole = !a.form.Divided() && !b.form.Divided();
  return a.shape.size() == b.shape.size() && !whole ? a.shape == b.shape
                                                    : CountElements(a.shape) == CountElements(b.shape);
}

// A vocabulary is padded to a multiple of the ranks, by less than its size. Copies of a shorter batch are no such
// slices.
bool CutPadding(const Cell& cell, Shaped& longer, const Shaped& shorter) {
  if (cell.Alike(Level::kTensor) && cell.lead->statistics[kMax] != cell.lead->statistics[kMin]) return false;
  const Cut& cut = longer.form.placement.tensor;
  if (cut.kind != Kind::kSlice || cut.copies > 1 || longer.shape.size() != shorter.shape.size()) return false;
  Shape shape = longer.shape;
  const int64_t kept = shape[cut.axis] = shorter.shape[cut.axis];
  if (shape != shorter.shape || longer.shape[cut.axis] <= kept || longer.shape[cut.axis] >= 2 * kept) return false;
  longer.form.placement.padded = true;
  longer.form.kept = kept;
  return true;
}

// `data_axes` has one for each side, as one may divide the batch and the other the sequence.
void AddFits(const Cell& target, const Cell& golden, int32_t tensor_axis, std::array<int32_t, 2> data_axes,
             std::vector<Forms>& exact, std::vector<Forms>& padded) {
  const int32_t data_axis = data_axes[0];
  const std::vector<Shaped> golden_shapes = ShapesAlong(golden, tensor_axis, data_axes[1]);
  for (const Shaped& target_shape : ShapesAlong(target, tensor_axis, data_axis)) {
    for (Shaped b : golden_shapes) {
      Shaped a = target_shape;
      const auto slices = [&](Level level) { return a.form.Is(level, Kind::kSlice) || b.form.Is(level, Kind::kSlice); };
      if (slices(Level::kTensor) != (tensor_axis != kNoAxis) || slices(Level::kData) != (data_axis != kNoAxis))
        continue;
      if (data_axis != data_axes[1] &&
          !(a.form.Is(Level::kData, Kind::kSlice) && b.form.Is(Level::kData, Kind::kSlice)))
        continue;
      if (SameSize(a, b)) {
        exact.push_back({a.form, b.form});
      } else if (CutPadding(target, a, b) || CutPadding(golden, b, a)) {
        padded.push_back({a.form, b.form});
      }
    }
  }
}

// A form this near needs no rival.
constexpr double kNear = 0.1;
constexpr size_t kCopiesProbed = 8;

struct Tried {
  Forms slicing;  // As the shapes and sections make it.
  Forms forms;
  Averaging averaging = Averaging::kNone;
  double error = 0;
  double score = std::numeric_limits<double>::infinity();
};

bool HasSections(const Form& form) {
  return !form.placement.tensor.sections.empty() || !form.placement.data.sections.empty();
}

// The trials of one pair of tensors.
class Contest {
 public:
  Contest(const Cell& target, const Cell& golden, const Clues& clues, std::optional<Averaging> averaging)
      : cells_{&target, &golden}, clues_(clues), averaging_(averaging), probe_(target, golden) {}

  // The level that the settings speak of.
  Level StatedLevel() const { return Divides(Level::kTensor) ? Level::kTensor : Level::kData; }
  bool by_elements() const { return probe_.by_elements(); }

  // The best way to finish a slicing with sums, divisors and a bias.
  Tried Try(const Forms& slicing) {
    Tried best{slicing};
    for (const Forms& by_tensor : WithSums(slicing, Level::kTensor)) {
      for (const Forms& summed : WithSums(by_tensor, Level::kData)) {
        for (const Averaging averaging : Averagings(summed)) {
          for (const Forms& forms : WithBiases(Averaged(summed, averaging))) {
            const double error = NearestCopy(forms);
            const double score = Score(forms, averaging, error);
            if (score < best.score) best = {slicing, forms, averaging, error, score};
          }
        }
      }
    }
    return best;
  }

 private:
  bool Divides(Level level) const { return cells_[0]->side->Width(level) > 1 || cells_[1]->side->Width(level) > 1; }
  // What one rank alone holds is no copy of a whole.
  static bool Alike(const Cell& cell, Level level) {
    return cell.Alike(level) && !(cell.dealt && level == Level::kData);
  }
  bool Alike(Level level) const { return Alike(*cells_[0], level) && Alike(*cells_[1], level); }
  Odds OddsAt(Level level) const { return clues_.sum[static_cast<size_t>(level)]; }

  std::vector<Forms> WithSums(const Forms& forms, Level level) const {
    const bool stated = clues_.stated != nullptr && level == StatedLevel();
    const Odds odds = !stated ? OddsAt(level) : clues_.stated->kind == Kind::kSum ? Odds::kEvenIfAlike : Odds::kNever;
    // Statistics cannot refute a sum, so something must speak for it.
    const bool unfounded = odds == Odds::kIfUnlike && (Alike(level) || (!by_elements() && level == Level::kTensor));
    if (odds == Odds::kNever || unfounded || Either(forms, level, Kind::kSlice) || Either(forms, level, Kind::kPaired))
      return {forms};
    Forms summed = forms;
    for (size_t side = 0; side < 2; ++side) {
      // One side may have reduced it already.
      const bool whole = Alike(*cells_[side], level) && !Alike(level);
      if (cells_[side]->side->Width(level) > 1 && !whole) CutAt(summed[side].placement, level).kind = Kind::kSum;
      if (!ShapeOf(*cells_[side], summed[side])) return {forms};
    }
    if (!Either(summed, level, Kind::kSum)) return {forms};
    std::vector<Forms> found = stated ? std::vector{summed} : std::vector{forms, summed};
    if (level == Level::kData && clues_.of_weights) {
      for (size_t side = 0; side < 2; ++side)
        summed[side].accumulated = cells_[side]->side->passes > 1 && summed[side].Is(level, Kind::kSum);
      if (summed != found.back() && ShapeOf(*cells_[0], summed[0]) && ShapeOf(*cells_[1], summed[1]))
        found.push_back(summed);
    }
    return found;
  }

  std::vector<Averaging> Averagings(const Forms& forms) const {
    const bool summed = Either(forms, Level::kData, Kind::kSum);
    if (!summed && !(clues_.gradient && Either(forms, Level::kData, Kind::kSlice))) return {Averaging::kNone};
    if (clues_.gradient && averaging_) return {*averaging_};
    return {Averaging::kNone, Averaging::kOverMembers, Averaging::kOverRanks};
  }

  Forms Averaged(Forms forms, Averaging averaging) const {
    for (size_t side = 0; side < 2 && averaging != Averaging::kNone; ++side) {
      const Side& own = *cells_[side]->side;
      const size_t divisor = averaging == Averaging::kOverRanks ? own.grid.data : own.Width(Level::kData);
      Cut& cut = forms[side].placement.data;
      if (cut.kind != Kind::kReplica) cut.divisor = static_cast<int32_t>(divisor);
    }
    return forms;
  }

  std::vector<Forms> WithBiases(const Forms& forms) const {
    for (size_t side = 0; side < 2; ++side) {
      const LateBias& bias = clues_.bias[side];
      if (bias.cell == nullptr || !forms[side].Is(Level::kTensor, Kind::kSum)) continue;
      const Shape shape = ShapeOf(*cells_[side], forms[side]).value();
      if (shape.empty() || shape.back() != bias.cell->lead->shape()[0]) continue;
      Forms biased = forms;
      biased[side].placement.with_bias = true;
      biased[side].bias = bias.cell;
      return bias.lacking ? std::vector{biased} : std::vector{forms, biased};
    }
    return {forms};
  }

  // One right copy shows that it is a replica, however wrong the others are.
  double NearestCopy(Forms forms) {
    double nearest = probe_.Error(forms[0], forms[1]);
    if (Either(forms, Level::kTensor, Kind::kPaired) || Either(forms, Level::kData, Kind::kPaired)) return nearest;
    for (size_t side = 0; side < 2; ++side) {
      const Cell& cell = *cells_[side];
      if (cell.Alike(Level::kTensor) && cell.Alike(Level::kData)) continue;
      const std::optional<Shape> shape = ShapeOf(cell, forms[side]);
      const std::vector<size_t> picks = Picks(cell, forms[side]);
      for (size_t i = 1; i < std::min(picks.size(), kCopiesProbed); ++i) {
        forms[side].pick = picks[i];
        if (ShapeOf(cell, forms[side]) == shape) nearest = std::min(nearest, probe_.Error(forms[0], forms[1]));
      }
      forms[side].pick = 0;
    }
    return nearest;
  }

  // The error, weighted so that the simpler form wins a tie, and a likely sum wins even where a fault spoils it.
  double Score(const Forms& forms, Averaging averaging, double error) const {
    constexpr double kTie = 1.001;
    constexpr double kLoses = 10;
    double score = error + 1e-9;
    if (HasSections(forms[0]) || HasSections(forms[1])) score *= error < kFits ? kTie : 1.25;
    // A zigzag binds the operator's other inputs, so noise must not choose it.
    if (forms[0].placement.data.zigzag || forms[1].placement.data.zigzag) score *= 2;
    if (averaging != Averaging::kNone) score *= kTie;
    if (forms[0].bias != nullptr || forms[1].bias != nullptr) score *= kTie;
    for (const Level level : kLevels) {
      const bool likely = OddsAt(level) == Odds::kLikely && !Alike(level);
      if (Either(forms, level, Kind::kSum)) {
        score *= likely ? 0.9 : 2;
      } else if (likely && !Either(forms, level, Kind::kSlice) && (error > kFits || level == Level::kData)) {
        score += kLoses;
      } else if (!Either(forms, level, Kind::kSlice) && !cells_[0]->Alike(level) && !cells_[1]->Alike(level)) {
        score += kNear;  // That the first ranks agree says little where the others differ on both sides.
      }
    }
    // Among equally many ranks, slices have the shapes of terms and of copies too. Their sum would average their noise
    // away, and indices may have equal statistics by chance.
    const size_t width = cells_[0]->side->Width(Level::kData);
    if (width == 1 || width != cells_[1]->side->Width(Level::kData) || Either(forms, Level::kData, Kind::kSlice))
      return score;
    if (Either(forms, Level::kData, Kind::kSum)) return score * 4 * std::sqrt(static_cast<double>(width));
    return score + (HoldsIntegers(*cells_[0]->lead) && Either(forms, Level::kData, Kind::kReplica) ? kLoses : 0);
  }

  std::array<const Cell*, 2> cells_;
  const Clues& clues_;
  std::optional<Averaging> averaging_;
  Probe probe_;
};

// The same with these sections, if the shapes allow.
std::optional<Forms> WithSections(const Cell& target, const Cell& golden, Forms forms, Level level,
                                  const std::vector<int32_t>& sections) {
  for (Form& form : forms) {
    if (form.Is(level, Kind::kSlice)) CutAt(form.placement, level).sections = sections;
  }
  return ShapeOf(target, forms[0]) && ShapeOf(golden, forms[1]) ? std::optional(forms) : std::nullopt;
}

// Keeps the slicings that agree with the settings.
std::vector<Forms> AsStated(const Cell& target, const Cell& golden, const std::vector<Forms>& slicings, const Cut& cut,
                            Level level) {
  std::vector<Forms> kept;
  for (const Forms& forms : slicings) {
    if (Either(forms, level, Kind::kSlice) != (cut.kind == Kind::kSlice) && !Either(forms, level, Kind::kPaired))
      continue;
    const size_t side = forms[0].Is(level, Kind::kSlice) ? 0 : 1;
    const auto axes = static_cast<int32_t>((side == 0 ? target : golden).lead->shape().size());
    const Cut& found = CutAt(forms[side].placement, level);
    if (found.kind == Kind::kSlice && found.axis != (cut.axis < 0 ? cut.axis + axes : cut.axis)) continue;
    if (std::optional<Forms> sectioned = WithSections(target, golden, forms, level, cut.sections))
      kept.push_back(std::move(*sectioned));
  }
  return kept;
}

// The best of some slicings, and the error of the next best.
struct Ranking {
  Tried best;
  double runner_up = std::numeric_limits<double>::infinity();

  bool Any() const { return best.score < std::numeric_limits<double>::infinity(); }

  void Add(const Tried& tried) {
    const bool wins = tried.score < best.score;
    if (Any()) runner_up = std::min(runner_up, wins ? best.error : tried.error);
    if (wins) best = tried;
  }
};

// The ways to slice two partners, or neither, so that their shapes agree. Failing any, those that need padding cut off.
std::vector<Forms> FittingShapes(const Cell& target, const Cell& golden) {
  const auto axes = [&](Level level) {
    const bool divides = target.side->Width(level) > 1 || golden.side->Width(level) > 1;
    return divides ? static_cast<int32_t>(std::max(target.lead->shape().size(), golden.lead->shape().size())) : 0;
  };
  const bool both_divide = target.side->Width(Level::kData) > 1 && golden.side->Width(Level::kData) > 1;
  std::vector<Forms> exact;
  std::vector<Forms> padded;
  for (int32_t tensor_axis = kNoAxis; tensor_axis < axes(Level::kTensor); ++tensor_axis) {
    for (int32_t data_axis = kNoAxis; data_axis < axes(Level::kData); ++data_axis) {
      AddFits(target, golden, tensor_axis, {data_axis, data_axis}, exact, padded);
      for (int32_t other = 0; both_divide && data_axis != kNoAxis && other < axes(Level::kData); ++other) {
        if (other != data_axis) AddFits(target, golden, tensor_axis, {data_axis, other}, exact, padded);
      }
    }
  }
  return exact.empty() ? padded : exact;
}

// The same with its slices of the data in other orders. Where a batch and its sequences are folded into one axis, a
// rank that has a part of each sequence has that many sections, or twice as many in a zigzag.
std::vector<Forms> InOtherOrders(const Cell& target, const Cell& golden, const Forms& plain) {
  const auto orders = [&](const Cell& cell, const Form& form, int32_t count) {
    std::vector<Form> found = {form};
    for (const int32_t sections : {count, 2 * count}) {
      if (sections == 1 || cell.dealt || !form.Is(Level::kData, Kind::kSlice)) continue;
      Form other = form;
      other.placement.data.sections.assign(sections, 1);
      other.placement.data.zigzag = sections != count;
      if (ShapeOf(cell, other)) found.push_back(std::move(other));
    }
    return found;
  };
  std::vector<Forms> found;
  for (int32_t count = 1; count <= kMostSections; ++count) {
    for (const Form& a : orders(target, plain[0], count)) {
      for (const Form& b : orders(golden, plain[1], count)) {
        // Equally many parts in one order fit as well in any other.
        const bool alike = a.placement.data == b.placement.data &&
                           target.side->Width(Level::kData) == golden.side->Width(Level::kData);
        if ((HasSections(a) || HasSections(b)) && !alike) found.push_back({a, b});
      }
    }
  }
  return found;
}

Order OrderOf(const Forms& forms) {
  const Cut& a = forms[0].placement.data;
  const Cut& b = forms[1].placement.data;
  return {a.sections.size(), a.zigzag, b.sections.size(), b.zigzag};
}

// The same with its slices in sections, in each way that fused tensors or folded axes usually have. Both levels have
// sections only in one of the `known` orders of the data, which keeps the trials few.
std::vector<Forms> InSections(const Cell& target, const Cell& golden, const Forms& plain,
                              const std::set<Order>& known) {
  std::vector<Forms> found = InOtherOrders(target, golden, plain);
  if (!Either(plain, Level::kTensor, Kind::kSlice) || plain[0].placement.padded || plain[1].placement.padded)
    return found;
  std::vector<Forms> orders = {plain};
  std::ranges::copy_if(found, std::back_inserter(orders),
                       [&](const Forms& forms) { return known.contains(OrderOf(forms)); });
  const auto add = [&](const std::vector<int32_t>& sections) {
    for (const Forms& order : orders) {
      if (std::optional<Forms> forms = WithSections(target, golden, order, Level::kTensor, sections))
        found.push_back(std::move(*forms));
    }
  };
  for (int32_t count = 2; count <= kMostSections; ++count) add(std::vector<int32_t>(count, 1));
  for (int32_t queries = 2; queries <= kMostQueriesForAKey; ++queries) add({queries, 1, 1});
  return found;
}

}  // namespace

std::optional<Choice> Chooser::Choose(const Cell& target, const Cell& golden, const Clues& clues) {
  Contest contest(target, golden, clues, averaging_);
  std::vector<Forms> slicings = FittingShapes(target, golden);
  if (clues.stated != nullptr) slicings = AsStated(target, golden, slicings, *clues.stated, contest.StatedLevel());
  if (slicings.empty()) return std::nullopt;

  const bool sliced = slicings.back()[0].Divided() || slicings.back()[1].Divided();
  const bool searches = sliced && (clues.stated == nullptr || clues.claimed) && contest.by_elements();
  std::vector<Forms>& proven = proven_[{target.lead->shape(), golden.lead->shape(), clues.gradient}];
  Ranking known;
  for (const Forms& slicing : searches ? proven : std::vector<Forms>()) {
    const auto shape = ShapeOf(target, slicing[0]);
    const auto other = ShapeOf(golden, slicing[1]);
    if (shape && other && CountElements(*shape) == CountElements(*other)) known.Add(contest.Try(slicing));
  }
  const double noise = 4 * (level_ + std::max(Floor(target.lead->dtype()), Floor(golden.lead->dtype())));
  Tried best = known.best;
  bool sure = known.Any() && (best.error < noise || proven.size() == 1);
  if (!known.Any() || best.error > std::min(noise, kNear)) {
    Ranking all;
    for (const Forms& slicing : slicings) {
      all.Add(contest.Try(slicing));
      for (const Forms& sectioned : searches ? InSections(target, golden, slicing, orders_) : std::vector<Forms>())
        all.Add(contest.Try(sectioned));
    }
    // After a fault, some other slicing may fit a little better by chance.
    if (!known.Any() || all.best.error < std::max(noise, best.error / 10)) {
      best = all.best;
      const bool decisive = best.error < kFits && all.runner_up > 2 * best.error;
      sure = !sliced || decisive || best.error < noise;
      if (searches && decisive && std::ranges::count(proven, best.slicing) == 0) proven.push_back(best.slicing);
      if (decisive) orders_.insert(OrderOf(best.slicing));
    }
  }
  if (best.error < std::min(noise, kNear)) level_ = std::max(level_, best.error);
  if (clues.gradient && Either(best.forms, Level::kData, Kind::kSlice) && best.error < kFits &&
      target.lead->statistics[kNorm].Number().value_or(1) > 0)
    averaging_ = best.averaging;
  const bool summed = best.forms[0].Has(Kind::kSum) || best.forms[1].Has(Kind::kSum);
  return Choice{best.forms, best.error, sure && (!summed || best.error < kFits)};
}

}  // namespace opdiff::shard
