#include "compat/msprobe/advisor.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace opdiff::msprobe {
namespace {

bool MayBeNondeterministic(const Operator& op) {
  constexpr std::string_view kTypes[] = {"conv2d", "conv3d", "matmul", "nll_loss", "layer_norm", "lstm"};
  return std::any_of(std::begin(kTypes), std::end(kTypes), [&](auto type) { return Contains(op.type, type); });
}

std::string_view Advice(const Operator& op, const Value& value) {
  if (op.kind == OpKind::kSaved)
    return "This saved value is the first to differ. Save values earlier to find its cause.";
  if (op.phase != Phase::kParameterGradient && value.role == Role::kParameter) {
    return "A parameter already differs. Check that both runs load the same weights and update them alike.";
  }
  if (op.phase == Phase::kForward && value.role == Role::kInput) {
    return "An input already differs, so the fault is upstream. Trace where it comes from, and suspect an in-place "
           "operator or corrupted memory.";
  }
  if (op.phase == Phase::kBackward && value.role == Role::kInput) {
    return "A gradient arrives wrong. Look at the forward pass that it belongs to.";
  }
  if (MayBeNondeterministic(op)) {
    return "This operator may be non-deterministic. Run both sides again in deterministic mode before you suspect it.";
  }
  return op.phase == Phase::kForward
             ? "No input fails but an output does. Check this operator's forward computation."
             : "No input fails but a gradient does. Check this operator's backward computation.";
}

}  // namespace

void Advisor::Note(const Row& row, uint64_t line) {
  not_compared_ += row.gap.empty() ? 0 : 1;
  if (!row.suspect || line > line_) return;
  line_ = line;
  suspect_ = row.pair->target;
}

void Advisor::Merge(const Advisor& other) {
  not_compared_ += other.not_compared_;
  if (other.line_ >= line_) return;
  line_ = other.line_;
  suspect_ = other.suspect_;
}

std::string Advisor::Text(const Run& target, Edition edition) const {
  const auto lines = [](std::string_view line, std::string_view name, std::string_view advice) {
    return Format("Line: {}\nSuspect Nodes: {}\nExpert Advice: {}\n", line, Printable(name), advice);
  };
  if (suspect_ != nullptr) {
    std::string scratch;
    return lines(std::to_string(line_), Side(suspect_).Name(target, edition, scratch),
                 Advice(target.OperatorOf(*suspect_), *suspect_));
  }
  if (not_compared_ == 0) return lines("NA", "NA", "Every row meets the accuracy rule.");
  return lines("NA", "NA",
               Format("No row fails, but {} could not be compared, so the runs may still differ. See the table.",
                      Counted(not_compared_, "row")));
}

}  // namespace opdiff::msprobe
