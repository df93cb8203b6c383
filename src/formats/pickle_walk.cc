#include "formats/pickle_walk.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/pickled_array.h"
#include "formats/torch_tensor.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

// Containers that share each other describe exponentially many keys in a few bytes. The walk is charged roughly the
// bytes that it makes, against an allowance that grows with the pickle.
constexpr uint64_t kVisitCost = 16;
constexpr uint64_t kItemCost = 256;
constexpr Expansion kAllowance = {16 << 20, 128};

bool IsPlainValue(const PickleValue& call) {
  constexpr std::string_view kBuiltins[] = {"set", "frozenset", "bytes", "bytearray", "complex", "range", "slice"};
  constexpr std::string_view kOthers[] = {"torch.Size", "torch.device", "torch.serialization._get_layout",
                                          "_codecs.encode"};
  if (call.text.starts_with("builtins.") || call.text.starts_with("__builtin__.")) {
    return std::ranges::count(kBuiltins, call.text.substr(call.text.find('.') + 1)) > 0;
  }
  return std::ranges::count(kOthers, call.text) > 0 || IsPlainNumpyValue(call);
}

bool RebuildsTensor(const PickleValue& call) {
  return call.text.starts_with("torch._tensor._rebuild") || call.text.starts_with("torch._utils._rebuild") ||
         call.text == "numpy.ma.core._mareconstruct";
}

std::string DescribeObject(const PickleValue& call) {
  // Protocol 1 makes instances through a helper, and a tensor's subclass may wrap a function that we do not know.
  const bool indirect = call.text.ends_with("reg._reconstructor") || call.text.starts_with("torch._tensor._rebuild");
  return "an object of class " + Excerpt(indirect ? call.argument(0).text : call.text);
}

// A key of any other kind, such as a tuple, is named by its place in the dict.
void AppendKey(std::string& out, const PickleValue& key, size_t place) {
  if ((key.kind == Kind::kString || key.kind == Kind::kBytes) && key.text.size() == key.size_bytes) {
    out += key.text;
  } else if (key.kind == Kind::kInteger) {
    AppendInteger(out, key.integer);
  } else if (key.kind == Kind::kFloat) {
    AppendFloat(out, key.real);
  } else if (key.kind == Kind::kBool) {
    out += key.integer != 0 ? "True" : "False";
  } else if (key.kind == Kind::kNone) {
    out += "None";
  } else {
    out += Format("#{}", place);
  }
}

class Walk {
 public:
  Walk(const Pickle& pickle, const Storages& storages)
      : pickle_(pickle),
        bytes_(pickle),
        rebuilder_(pickle, storages, bytes_),
        allowance_(kAllowance.Of(pickle.steps())) {}

  TensorFile Run() {
    Visit(pickle_.root(), 0);
    return std::move(file_);
  }

 private:
  void Charge(uint64_t cost) {
    if (cost > allowance_) {
      Fail("{}: its containers repeat each other too often to be listed, at {}; save the tensors in a flat dict",
           pickle_.range().source->name(), Printable(key_, 100));
    }
    allowance_ -= cost;
  }

  void Add(PickledItem item, bool is_data = true) {
    Charge(kItemCost + key_.size());
    if (item.tensor) {
      file_.tensors.push_back({key_, std::move(item.tensor), std::string(item.stored_dtype)});
    } else {
      file_.skipped.push_back({key_, std::move(item.reason), is_data});
    }
  }

  void Visit(const PickleValue& value, size_t depth) {
    Charge(kVisitCost);
    if (value.kind == Kind::kPersistentId) return Add(PickledItem::Declined("a storage without a tensor"));
    if (value.kind == Kind::kTuple || value.kind == Kind::kList || value.kind == Kind::kDict) {
      return Enter(value, depth);
    }
    if (value.kind != Kind::kCall) return;
    if (value.text == "collections.OrderedDict" || value.text == "collections.defaultdict" ||
        value.text.starts_with("torch.return_types.")) {
      return Enter(value, depth);
    }
    auto item = rebuilder_.Rebuild(value);
    if (!item) item = RebuildArray(value, bytes_);
    if (item) return Add(std::move(*item));
    if (!IsPlainValue(value)) Add(PickledItem::Declined(DescribeObject(value)), HoldsData(value));
  }

  // Whether a tensor or an array is anywhere in it, as in a named tuple or a whole module.
  bool HoldsData(const PickleValue& object) {
    searched_.resize(pickle_.steps());
    std::vector<const PickleValue*> found = {&object};
    for (size_t next = 0; next < found.size(); ++next) {
      const PickleValue& value = *found[next];
      if (value.kind == Kind::kPersistentId ||
          (value.kind == Kind::kCall && (RebuildsTensor(value) || MakesArray(value)))) {
        for (const PickleValue* each : found) searched_[each->id] = false;
        return true;
      }
      Charge(kVisitCost * (1 + value.items.size()));
      const auto add = [&](const PickleValue* part) {
        if (part == nullptr || searched_[part->id]) return;
        searched_[part->id] = true;
        found.push_back(part);
      };
      add(value.arguments);
      add(value.state);
      std::ranges::for_each(value.items, add);
    }
    return false;
  }

  void Enter(const PickleValue& container, size_t depth) {
    closed_.resize(pickle_.steps());
    if (closed_[container.id]) return;
    if (depth == kMaxNesting) return Add(PickledItem::Declined(Format("containers nested over {} deep", kMaxNesting)));
    const size_t items_before = file_.tensors.size() + file_.skipped.size();
    closed_[container.id] = true;
    VisitChildren(container, depth);
    closed_[container.id] = file_.tensors.size() + file_.skipped.size() == items_before;
  }

  void VisitChildren(const PickleValue& container, size_t depth) {
    const bool is_struct = container.kind == Kind::kCall && container.text.starts_with("torch.");
    if (is_struct || container.kind == Kind::kTuple || container.kind == Kind::kList) {
      const PickleValue& list = is_struct ? container.argument(0) : container;
      for (size_t i = 0; i < list.items.size(); ++i) {
        VisitChild({.kind = Kind::kInteger, .integer = static_cast<int64_t>(i)}, i, list[i], depth);
      }
      return;
    }
    // Python 2 passes an OrderedDict its items as a list of pairs.
    const PickleValue& pairs = container.argument(0);
    for (size_t i = 0; i < pairs.items.size(); ++i) VisitChild(pairs[i][0], i, pairs[i][1], depth);
    for (size_t i = 0; i < container.items.size(); i += 2) VisitChild(container[i], i / 2, container[i + 1], depth);
  }

  void VisitChild(const PickleValue& key, size_t place, const PickleValue& child, size_t depth) {
    const size_t parent_bytes = key_.size();
    if (depth > 0) key_ += '.';
    AppendKey(key_, key, place);
    Visit(child, depth + 1);
    key_.resize(parent_bytes);
  }

  const Pickle& pickle_;
  PickleBytes bytes_;
  TensorRebuilder rebuilder_;
  uint64_t allowance_;
  // By id: containers that are being walked, which cuts cycles, and those found to hold nothing of interest.
  std::vector<bool> closed_;
  std::vector<bool> searched_;  // By id: what HoldsData has found to hold none.
  std::string key_;
  TensorFile file_;
};

}  // namespace

TensorFile CollectTensors(const Pickle& pickle, const Storages& storages) { return Walk(pickle, storages).Run(); }

}  // namespace opdiff
