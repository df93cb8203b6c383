#include "shard/assemble.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff::shard {
namespace {

constexpr size_t kBlockElements = 64 << 10;

void AddBlock(const std::vector<TensorPtr>& terms, double divisor, DType dtype, uint64_t first, size_t count,
              std::byte* out) {
  std::vector<double> sum = ReadNumbers<double>(*terms[0], first, count);
  for (size_t term = 1; term < terms.size(); ++term) {
    const std::vector<double> more = ReadNumbers<double>(*terms[term], first, count);
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += more[i];
  }
  for (double& number : sum) number /= divisor;
  if (dtype == DType::kFloat32) {
    const std::vector<float> narrow(sum.begin(), sum.end());
    std::memcpy(out, narrow.data(), narrow.size() * sizeof(float));
  } else {
    std::memcpy(out, sum.data(), sum.size() * sizeof(double));
  }
}

// Whether they are complex.
bool RequireOneKind(const std::vector<TensorPtr>& tensors) {
  for (const TensorPtr& tensor : tensors) {
    if (IsComplex(tensor->dtype()) == IsComplex(tensors[0]->dtype())) continue;
    Fail("one rank holds {} where another holds {}; dump all ranks from one run", Name(tensor->dtype()),
         Name(tensors[0]->dtype()));
  }
  return IsComplex(tensors[0]->dtype());
}

using Kind = Cut::Kind;

// `get` gives what a place of the group holds, or nothing. `join` makes one from the slices or the terms. Slices need
// every place, unless they are `dealt` out.
template <typename T, typename Get, typename Join>
std::optional<T> FoldGroup(const Cut& cut, size_t width, size_t pick, bool dealt, const Get& get, const Join& join) {
  if (cut.kind != Kind::kSlice && cut.kind != Kind::kSum) {
    for (size_t i = 0; i < width; ++i) {
      if (std::optional<T> copy = get((pick + i) % width)) return copy;
    }
    return std::nullopt;
  }
  const auto copies = static_cast<size_t>(cut.copies);
  std::vector<T> parts;
  for (size_t place = pick % copies; place < width; place += copies) {
    std::optional<T> part = get(place);
    if (!part && cut.kind == Kind::kSlice && !dealt) return std::nullopt;
    if (part) parts.push_back(std::move(*part));
  }
  return parts.empty() ? std::nullopt : join(std::move(parts), cut);
}

template <typename T, typename Leaf, typename Join>
std::optional<T> Fold(const Cell& cell, const Form& form, const Leaf& leaf, const Join& join) {
  const auto group = [&](Level level, const auto& get) {
    return FoldGroup<T>(CutAt(form.placement, level), cell.side->Width(level), cell.side->PlaceOf(form.pick, level),
                        cell.dealt && level == Level::kData, get, join);
  };
  const auto own = [&](size_t member) {
    return cell.held[member] == nullptr ? std::nullopt : std::optional<T>(leaf(member));
  };
  const auto copies = static_cast<size_t>(form.placement.tensor.copies);
  return group(Level::kData, [&](size_t batch) -> std::optional<T> {
    if (form.accumulated && (batch + 1) % cell.side->passes != 0) return std::nullopt;
    return group(Level::kTensor, [&](size_t place) {
      const size_t first = batch * cell.side->grid.tensor + place;
      if (!form.adds_copies) return own(first);
      return FoldGroup<T>(
          {.kind = Kind::kSum}, copies, 0, false, [&](size_t copy) { return own(first - place % copies + copy); },
          join);
    });
  });
}

int64_t Units(const Cut& cut) {
  return std::max(std::accumulate(cut.sections.begin(), cut.sections.end(), int64_t{0}), int64_t{1});
}

std::optional<Shape> JoinShapes(std::vector<Shape> parts, const Cut& cut) {
  Shape whole = parts[0];
  if (cut.kind == Kind::kSum) {
    return std::ranges::all_of(parts, [&](const Shape& part) { return part == whole; }) ? std::optional(whole)
                                                                                        : std::nullopt;
  }
  const auto axis = static_cast<size_t>(cut.axis);
  int64_t size = 0;
  for (const Shape& part : parts) {
    if (axis >= part.size() || part.size() != whole.size()) return std::nullopt;
    whole[axis] = part[axis];
    if (part != whole || part[axis] % Units(cut) != 0) return std::nullopt;
    size += part[axis];
  }
  whole[axis] = size;
  return CountElements(whole) ? std::optional(whole) : std::nullopt;
}

Statistics Scaled(Statistics statistics, double factor) {
  for (std::optional<double>& number : statistics.numbers) {
    if (number) *number *= factor;
  }
  return statistics;
}

Statistics Added(const std::vector<Statistics>& parts) {
  const auto same = [&](const Statistics& part) { return part.numbers == parts[0].numbers; };
  if (std::ranges::all_of(parts, same)) return Scaled(parts[0], static_cast<double>(parts.size()));
  const bool single = parts[0].elements == 1;
  double mean = 0;
  double size = 0;
  for (const Statistics& part : parts) {
    size = std::fmax(size, std::max(part.term_size, part.numbers[kNorm].value_or(0) / std::sqrt(part.elements)));
    const std::optional<double> term = part.numbers[single ? kMax : kMean];
    if (!term) return {.elements = part.elements};
    mean += *term;
  }
  // One element tells all, and a NaN hides all.
  if (single || std::isnan(mean)) return {{mean, mean, mean, std::abs(mean)}, parts[0].elements};
  return {{std::nullopt, std::nullopt, mean, std::nullopt}, parts[0].elements, size};
}

std::optional<Statistics> JoinStatistics(const std::vector<Statistics>& parts, const Cut& cut) {
  return Scaled(cut.kind == Kind::kSum ? Added(parts) : Pooled(parts), 1.0 / cut.divisor);
}

// Equal sections become an axis of their own, so that any number of them costs one read of each part.
TensorPtr JoinEqualSections(std::vector<TensorPtr> parts, size_t axis, int64_t sections, bool zigzag) {
  Shape whole = parts[0]->shape();
  whole[axis] = 0;
  for (TensorPtr& part : parts) {
    const Shape& own = part->shape();
    whole[axis] += own[axis];
    const auto outer = static_cast<int64_t>(CountElements({own.begin(), own.begin() + axis}).value_or(0)) * sections;
    part = Reshaped(part, {outer, outer == 0 ? 0 : static_cast<int64_t>(part->elements()) / outer});
  }
  // A zigzag takes each part's first half on the way there, and its second on the way back.
  for (size_t part = zigzag ? parts.size() : 0; part-- > 0;) {
    const int64_t half = parts[part]->shape()[1] / 2;
    parts.push_back(Sliced(parts[part], 1, half, half));
    parts[part] = Sliced(parts[part], 1, 0, half);
  }
  return Reshaped(Concatenated(std::move(parts), 1), whole);
}

TensorPtr JoinSlices(std::vector<TensorPtr> parts, const Cut& cut) {
  const auto axis = static_cast<size_t>(cut.axis);
  const int64_t units = Units(cut);
  if (cut.sections.empty() || units == std::ssize(cut.sections))
    return JoinEqualSections(std::move(parts), axis, cut.zigzag ? units / 2 : units, cut.zigzag);
  std::vector<TensorPtr> pieces;
  int64_t start = 0;
  for (const int32_t section : cut.sections) {
    for (const TensorPtr& part : parts) {
      const int64_t unit = part->shape()[axis] / units;
      pieces.push_back(Sliced(part, axis, start * unit, section * unit));
    }
    start += section;
  }
  return Concatenated(std::move(pieces), axis);
}

// The sum of tensors of one size, over `divisor`. It is worked out in float64, and kept as float32 if no term is wider.
TensorPtr Summed(std::vector<TensorPtr> terms, double divisor) {
  DType dtype = DType::kFloat32;
  Access access = Access::kRandom;
  for (const TensorPtr& term : terms) {
    if (IsExact(term->dtype()) || term->dtype() == DType::kFloat64) dtype = DType::kFloat64;
    access = std::max(access, term->access());
  }
  if (RequireOneKind(terms)) dtype = DType::kComplex128;
  Shape shape = terms[0]->shape();
  return Computed(dtype, std::move(shape), access,
                  [=, terms = std::move(terms)](uint64_t first, size_t count, std::byte* out) {
                    for (size_t done = 0; done < count; done += kBlockElements) {
                      AddBlock(terms, divisor, dtype, first + done, std::min(kBlockElements, count - done),
                               out + done * SizeOf(dtype));
                    }
                  });
}

// The same tensors, as float64 if their dtypes differ.
std::vector<TensorPtr> OfOneType(std::vector<TensorPtr> tensors) {
  RequireOneKind(tensors);
  if (std::ranges::any_of(tensors, [&](const TensorPtr& tensor) { return tensor->dtype() != tensors[0]->dtype(); })) {
    for (TensorPtr& tensor : tensors) tensor = AsFloat64(tensor);
  }
  return tensors;
}

std::optional<TensorPtr> JoinTensors(std::vector<TensorPtr> parts, const Cut& cut) {
  if (cut.kind == Kind::kSum) return Summed(std::move(parts), cut.divisor);
  const TensorPtr whole = JoinSlices(OfOneType(std::move(parts)), cut);
  return cut.divisor == 1 ? whole : Summed({whole}, cut.divisor);
}

// A vector in each row of a tensor, whose last axis is as long.
TensorPtr Repeated(const TensorPtr& row, const Shape& shape) {
  return Computed(row->dtype(), shape, Access::kRandom, [=](uint64_t first, size_t count, std::byte* out) {
    const size_t size = SizeOf(row->dtype());
    const uint64_t start = first % row->elements();
    const size_t period = std::min<uint64_t>(count, row->elements());
    const size_t head = std::min<uint64_t>(period, row->elements() - start);
    row->Read(start, head, out);
    if (head < period) row->Read(0, period - head, out + head * size);
    for (size_t done = period; done < count; done += period)
      std::memcpy(out + done * size, out, std::min(period, count - done) * size);
  });
}

}  // namespace

std::optional<Shape> ShapeOf(const Cell& cell, const Form& form) {
  std::optional<Shape> shape = Fold<Shape>(
      cell, form, [&](size_t member) { return cell.held[member]->shape(); }, JoinShapes);
  if (!shape || !form.placement.padded) return shape;
  int64_t& size = (*shape)[form.placement.tensor.axis];
  size = std::min(size, form.kept);
  return shape;
}

Statistics StatisticsOf(const Value& value) {
  Statistics own{.elements = static_cast<double>(value.elements())};
  for (size_t i = 0; i < kStatisticCount; ++i) own.numbers[i] = value.statistics[i].Number();
  return own;
}

Statistics Pooled(const std::vector<Statistics>& parts) {
  Statistics whole;
  for (const Statistics& part : parts) {
    if (part.elements == 0) continue;
    const double share = part.elements / (whole.elements + part.elements);
    for (size_t i = 0; i < kStatisticCount; ++i) {
      std::optional<double>& known = whole.numbers[i];
      const std::optional<double> more = part.numbers[i];
      if (whole.elements == 0 || !more || std::isnan(*more)) {
        known = more;
      } else if (known && !std::isnan(*known)) {
        const double joined[] = {std::max(*known, *more), std::min(*known, *more), *known * (1 - share) + *more * share,
                                 std::hypot(*known, *more)};
        known = joined[i];
      }
    }
    whole.elements += part.elements;
    whole.term_size = std::max(whole.term_size, part.term_size);
  }
  return whole;
}

Statistics StatisticsOf(const Cell& cell, const Form& form) {
  const auto own = [&](size_t member) { return StatisticsOf(*cell.held[member]); };
  Statistics whole = Fold<Statistics>(cell, form, own, JoinStatistics).value_or(Statistics{});
  if (form.placement.padded) return {.elements = whole.elements};
  if (form.bias == nullptr) return whole;
  const std::optional<double> offset = StatisticsOf(*form.bias, form.bias->form).numbers[kMean];
  const std::optional<double> mean = whole.numbers[kMean];
  whole.numbers = {};
  if (mean && offset) whole.numbers[kMean] = *mean + *offset;
  return whole;
}

Statistics PooledStatistics(const Cell& cell) {
  std::vector<Statistics> parts;
  for (const Value* value : cell.held) {
    if (value != nullptr) parts.push_back(StatisticsOf(*value));
  }
  return Pooled(parts);
}

TensorPtr OpenMember(const Cell& cell, size_t member) {
  return Reshaped(cell.RankOf(member).run.open(*cell.held[member]), cell.held[member]->shape());
}

TensorPtr Assembled(const Cell& cell, const Form& form, const Opener& open) {
  TensorPtr whole = Fold<TensorPtr>(cell, form, open, JoinTensors).value();
  if (form.placement.padded) whole = Cropped(whole, ShapeOf(cell, form).value());
  if (form.bias == nullptr) return whole;
  return Summed({whole, Repeated(Assembled(*form.bias, form.bias->form), whole->shape())}, 1);
}

TensorPtr Assembled(const Cell& cell, const Form& form) {
  return Assembled(cell, form, [&](size_t member) { return OpenMember(cell, member); });
}

bool HasElements(const Cell& cell) {
  return cell.side->detail == Detail::kElements &&
         std::ranges::none_of(cell.held, [](const Value* value) { return value != nullptr && value->file.empty(); });
}

std::vector<size_t> Picks(const Cell& cell, const Form& form) {
  const auto copies = [&](Level level) {
    const Cut& cut = CutAt(form.placement, level);
    if (form.adds_copies && level == Level::kTensor) return size_t{1};
    return cut.kind == Kind::kSlice || cut.kind == Kind::kSum ? static_cast<size_t>(cut.copies)
                                                              : cell.side->Width(level);
  };
  std::vector<size_t> picks;
  for (size_t batch = 0; batch < copies(Level::kData); ++batch) {
    for (size_t place = 0; place < copies(Level::kTensor); ++place)
      picks.push_back(batch * cell.side->grid.tensor + place);
  }
  // A rank without the expert would only stand for one that has it.
  const auto lacks = [&](size_t pick) { return cell.held[pick] == nullptr; };
  if (cell.dealt && !std::ranges::all_of(picks, lacks)) std::erase_if(picks, lacks);
  return picks;
}

std::string ShapesText(const Cell& cell) {
  std::vector<std::pair<std::string, std::vector<std::string>>> groups;
  for (size_t member = 0; member < cell.held.size(); ++member) {
    const std::string shape = cell.held[member] == nullptr ? "nothing" : ShapeText(cell.held[member]->shape());
    if (groups.empty() || groups.back().first != shape) groups.push_back({shape, {}});
    const std::string rank = std::to_string(cell.RankOf(member).number.value_or(0));
    if (std::ranges::count(groups.back().second, rank) == 0) groups.back().second.push_back(rank);
  }
  if (!cell.side->Joined()) return groups[0].first;
  std::vector<std::string> texts;
  texts.reserve(groups.size());
  for (const auto& [shape, ranks] : groups)
    texts.push_back(Format("{} on rank{} {}", shape, ranks.size() > 1 ? "s" : "", Listed(ranks)));
  return Listed(texts);
}

}  // namespace opdiff::shard
