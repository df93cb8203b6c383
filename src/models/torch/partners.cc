#include "models/torch/partners.h"

namespace opdiff {

Partners::Partners(const Run& target, const Course& course, Run& golden)
    : target_(target),
      course_(course),
      golden_(golden),
      same_calls_(target.ops.size()),
      types_(target.ops.size()),
      paths_(target.ops.size()) {}

void Partners::Begin(size_t entry, bool settles, bool is_free) {
  if (entry == 0) {
    taken_.assign(target_.ops.size(), false);
    calls_seen_.assign(target_.ops.size(), 0);
  }
  entry_ = &course_.entries().at(entry);
  settles_ = settles;
  is_free_ = is_free;
  frames_.clear();
}

uint32_t Partners::Enter(std::string_view path, std::string_view target_path, std::string_view type) {
  const uint32_t around = Innermost();
  const uint32_t op = frames_.empty()      ? entry_->op
                      : around == kNoIndex ? course_.FindModule(target_path, entry_->begin, entry_->last, taken_)
                                           : course_.FindModule(target_path, course_.BeginOf(around), around, taken_);
  if (op != kNoIndex) taken_[op] = true;
  if (op != kNoIndex && settles_) {
    types_[op] = golden_.Keep(type);
    paths_[op] = golden_.Keep(path);
  }
  if (settles_ && op == kNoIndex && around == kNoIndex && taken_[entry_->last] && after_end_.empty())
    after_end_ = golden_.Keep(path);
  const bool pairs = op != kNoIndex && (is_free_ || Has(op));
  frames_.push_back({pairs ? op : around, pairs});
  return pairs ? op : kNoIndex;
}

uint32_t Partners::Call(std::string_view type) {
  const std::string plain = PlainType(type);
  if (!course_.Records(plain)) return kNoIndex;
  const std::vector<uint32_t>& calls = course_.CallsOf(Innermost());
  uint32_t& seen = calls_seen_[Innermost()];
  if (seen < calls.size() && target_.ops[calls[seen]].traits->type == plain) return calls[seen++];
  if (settles_) seen = kNoIndex;
  return kNoIndex;
}

uint32_t Partners::Leave() {
  const Frame frame = frames_.back();
  frames_.pop_back();
  if (!frame.own || !settles_) return kNoIndex;
  const std::vector<uint32_t>& calls = course_.CallsOf(frame.op);
  same_calls_[frame.op] = !calls.empty() && calls_seen_[frame.op] == calls.size();
  return same_calls_[frame.op] ? kNoIndex : frame.op;
}

uint32_t Partners::Abandon() {
  const uint32_t module = Innermost();
  types_[module] = {};
  frames_.back() = {frames_[frames_.size() - 2].op, false};
  return module;
}

// What goes into a module was computed around it, and so was the gradient of what comes out.
uint32_t Partners::RegionOf(const Value& value) const {
  const std::vector<Operator>& ops = target_.ops;
  uint32_t region = course_.ForwardOf(value.op);
  if (region == kNoIndex || (ops[region].kind == OpKind::kModule && value.role != Role::kInput)) return region;
  do {
    region = ops[region].parent;
  } while (region != kNoIndex && !Has(region));
  return region;
}

}  // namespace opdiff
