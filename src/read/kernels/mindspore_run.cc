#include "read/kernels/mindspore_run.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/format.h"
#include "base/text.h"
#include "run/saved.h"
#include "tensor/blocks.h"

namespace opdiff::kernels {
namespace {

bool HoldSame(const KernelTensor& a, const KernelTensor& b) try {
  if (a.file.empty() || b.file.empty()) return a.statistics == b.statistics;
  return SameBytes(*OpenKernelTensor(a.file, a.dtype, a.shape, true),
                   *OpenKernelTensor(b.file, b.dtype, b.shape, true));
} catch (const Error&) {
  return false;  // Comparing opens it again, and reports it.
}

// Inputs are dumped after their kernel ran. So an optimizer's output is among its inputs, and all of that shape, such
// as the moments, already hold the step's results. Returns null for any other kernel.
const KernelTensor* UpdatedInPlace(const Execution& kernel) {
  const KernelTensor& first = *kernel.front();
  const auto is_first = [&](const KernelTensor* tensor) {
    return tensor->role == Role::kOutput && tensor->fingerprint == first.fingerprint && tensor->shape == first.shape &&
           HoldSame(*tensor, first);
  };
  return first.role == Role::kInput && std::ranges::any_of(kernel, is_first) ? &first : nullptr;
}

class RunMaker {
 public:
  explicit RunMaker(const KernelListing& listing) : run_(StartRun(listing, true)) {}

  // A parameter goes before the first kernel that reads it, so that the error starts there. One that the step has
  // changed goes before the last kernel, because the end of a run vouches for what precedes it.
  Run Make(const std::vector<Execution>& executions) && {
    std::vector<const Execution*> kernels;
    for (const Execution& execution : executions) {
      if (execution[0]->type != kGraphParameter) {
        kernels.push_back(&execution);
        continue;
      }
      unread_.insert(&execution);
      by_fingerprint_.emplace(execution[0]->fingerprint, &execution);
    }
    for (const Execution* kernel : kernels) {
      const KernelTensor* updated = UpdatedInPlace(*kernel);
      for (const KernelTensor* tensor : *kernel) {
        if (updated == nullptr || tensor->shape != updated->shape) AddParameterIn(*tensor);
      }
      if (kernel == kernels.back()) AddUnread();
      Add(*kernel, std::nullopt);
    }
    AddUnread();
    if (!problems_.empty()) {
      run_.gaps.push_back(problems_.size() == 1 ? problems_[0]
                                                : Format("{} (and {} not compared)", problems_[0],
                                                         Counted(problems_.size() - 1, "more tensor")));
    }
    return std::move(run_);
  }

 private:
  void AddParameterIn(const KernelTensor& input) {
    if (input.role != Role::kInput || !input.problem.empty()) return;
    // Of equal ones, such as biases that are still zero, each reader takes the next.
    const auto found = by_fingerprint_.lower_bound(input.fingerprint);
    if (found == by_fingerprint_.end() || found->first != input.fingerprint) return;
    const Execution& parameter = *found->second;
    if (!HoldSame(input, *parameter[0])) return;
    by_fingerprint_.erase(found);
    unread_.erase(&parameter);
    Add(parameter, NamesWeight(parameter[0]->op) ? Role::kParameter : Role::kInput);
  }

  void AddUnread() {
    for (const Execution* parameter : std::exchange(unread_, {})) Add(*parameter, Role::kInput);
  }

  void Add(const Execution& execution, std::optional<Role> role) {
    const KernelTensor& first = *execution[0];
    Operator op{.stem = run_.Keep(first.op), .type = run_.Keep(first.type), .call = calls_[first.op]++};
    op.name = op.call == 0 ? op.stem : run_.Keep(Format("{}#{}", op.stem, op.call + 1));
    std::vector<Value> values;
    for (const KernelTensor* tensor : execution) {
      if (!tensor->problem.empty()) {
        op.damaged = true;
        problems_.push_back(tensor->problem);
        continue;
      }
      values.push_back(ValueOf(*tensor, run_));
      values.back().role = role.value_or(tensor->role);
      if (tensor->setting) MakeSetting(*tensor, *tensor->setting, values.back());
    }
    run_.Add(op, values);
  }

  void MakeSetting(const KernelTensor& tensor, const std::vector<int64_t>& numbers, Value& value) {
    const bool is_list = !tensor.shape.empty();
    const bool is_flag = value.dtype() == DType::kBool;
    value.signature = run_.Intern(ValueKind::kOther, is_list ? "list" : is_flag ? "bool" : "int", "", {});
    value.scalar = is_list   ? Scalar::Text(run_.Keep(ShapeText(numbers)), Scalar::Type::kList)
                   : is_flag ? Scalar::Bool(numbers[0] != 0)
                             : Scalar::Integer(numbers[0]);
    value.file = {};
  }

  Run run_;
  std::set<const Execution*> unread_;
  std::multimap<uint64_t, const Execution*> by_fingerprint_;
  std::unordered_map<std::string_view, int64_t> calls_;
  std::vector<std::string> problems_;
};

}  // namespace

// A kernel has run again when one of its slots comes again.
std::vector<Execution> FindExecutions(const KernelListing& listing) {
  struct Latest {
    size_t index = 0;
    std::set<std::pair<Role, int64_t>> slots;
  };
  std::vector<Execution> executions;
  std::unordered_map<std::string_view, Latest> latest;
  for (const KernelTensor& tensor : listing.tensors) {
    Latest& own = latest[tensor.op];
    if (own.slots.empty() || !own.slots.emplace(tensor.role, tensor.slot).second) {
      own = {executions.size(), {{tensor.role, tensor.slot}}};
      executions.emplace_back();
    }
    executions[own.index].push_back(&tensor);
  }
  std::ranges::stable_sort(executions, {}, [](const Execution& execution) { return execution.back()->time; });
  for (Execution& execution : executions)
    std::ranges::sort(execution, {}, [](const KernelTensor* tensor) { return std::pair(tensor->role, tensor->slot); });
  return executions;
}

Run MakeKernelRun(const KernelListing& listing, const std::vector<Execution>& executions) {
  return RunMaker(listing).Make(executions);
}

}  // namespace opdiff::kernels
