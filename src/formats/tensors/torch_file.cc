#include "formats/tensors/torch_file.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tensors/pickled_arrays.h"
#include "formats/zip/zip.h"

namespace opdiff {
namespace {

using Kind = PickleKind;
using enum PickleOpcode;

// Containers that share each other describe exponentially many keys in a few bytes. The walk is charged roughly the
// bytes that it makes, against an allowance that grows with the pickle.
constexpr uint64_t kVisitCost = 16;
constexpr uint64_t kNumberCost = 8;
constexpr uint64_t kItemCost = 256;
constexpr Expansion kAllowance = {16 << 20, 128};

// The "set" of builtins.set. Empty for a call of anything else.
std::string_view BuiltinOf(const PickleValue& call) {
  const bool builtin = call.text.starts_with("builtins.") || call.text.starts_with("__builtin__.");
  return builtin ? call.text.substr(call.text.find('.') + 1) : "";
}

// Devices, layouts and dtypes say where and how a run computed, so two runs are meant to differ in them.
bool IsPlacement(const PickleValue& value) {
  if (value.kind == Kind::kGlobal) return ParseDType(value.text).has_value();
  return value.kind == Kind::kCall && (value.text == "torch.device" || value.text == "numpy.dtype" ||
                                       value.text == "torch.serialization._get_layout");
}

bool IsPlainValue(const PickleValue& call) {
  constexpr std::string_view kBuiltins[] = {"set", "frozenset", "bytes", "bytearray", "complex", "range", "slice"};
  return std::ranges::count(kBuiltins, BuiltinOf(call)) > 0 || call.text == "torch.Size" ||
         call.text == "_codecs.encode" || IsPlacement(call) || MakesNumpyScalar(call);
}

bool IsDict(const PickleValue& call) {
  return call.text == "collections.OrderedDict" || call.text == "collections.defaultdict";
}

bool IsStruct(const PickleValue& call) { return call.text.starts_with("torch.return_types."); }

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

// Two tuples at one place may well be different keys, so a comparison spells them as Python does.
void AppendTupleKey(std::string& out, const PickleValue& key) {
  out += '(';
  for (size_t i = 0; i < key.items.size(); ++i) {
    const std::string_view quote = key[i].kind == Kind::kString ? "'" : "";
    AppendKey(out.append(i == 0 ? "" : ", ").append(quote), key[i], i);
    out += quote;
  }
  out += key.items.size() == 1 ? ",)" : ")";
}

class Walk {
 public:
  Walk(const Pickle& pickle, const Storages& storages, Depth depth)
      : pickle_(pickle),
        everything_(depth == Depth::kEverything),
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
    if (everything_ && AddPlainValue(value)) return;
    if (value.kind == Kind::kTuple || value.kind == Kind::kList || value.kind == Kind::kDict ||
        value.kind == Kind::kSet) {
      return Enter(value, depth);
    }
    if (value.kind != Kind::kCall) return;
    if (IsDict(value) || IsStruct(value) || ObjectsOfArray(value) != nullptr) return Enter(value, depth);
    auto item = rebuilder_.Rebuild(value);
    if (!item) item = RebuildArray(value, bytes_);
    if (item) {
      const bool shareable = everything_ && item->tensor;
      Add(std::move(*item));
      if (shareable) file_.tensors.back().storage = StorageOf(value);
      return;
    }
    if (!everything_ && IsPlainValue(value)) return;
    const bool holds_data = HoldsData(value);
    if (everything_ && !holds_data) return Enter(value, depth);
    Add(PickledItem::Declined(DescribeObject(value)), holds_data);
  }

  // False if `value` is a tensor, or has members that must be visited one by one.
  bool AddPlainValue(const PickleValue& value) {
    if (IsPlacement(value)) return true;
    TensorPtr tensor = MakesNumpyScalar(value) ? RebuildScalar(value, bytes_).tensor : nullptr;
    if (const auto bytes = bytes_.Open(value))
      tensor = MakeTensorIn(*bytes, {DType::kUInt8, {static_cast<int64_t>(bytes->size_bytes)}});
    const PickleValue& numbers = value.Is(Kind::kCall, "torch.Size") ? value.argument(0) : value;
    if (!tensor) tensor = AsArrayOfNumbers(numbers, bytes_, [&] { Charge(kNumberCost); });
    std::optional<std::string> text = tensor ? "" : TextOf(value);
    if (!text) return false;
    Charge(kItemCost + key_.size());
    const Sort sort = tensor ? Sort::kNumbers : value.kind == Kind::kString ? Sort::kString : Sort::kOther;
    file_.tensors.push_back({.key = key_, .tensor = std::move(tensor), .text = std::move(*text), .sort = sort});
    return true;
  }

  std::optional<std::string> TextOf(const PickleValue& value) {
    if (value.kind == Kind::kNone) return "None";
    if (value.kind == Kind::kGlobal) return std::string(value.text);
    if (value.kind == Kind::kSet) return TextOfSet(value);
    if (value.kind == Kind::kCall && BuiltinOf(value).ends_with("set")) return TextOfSet(value.argument(0));
    if (value.kind != Kind::kString && value.kind != Kind::kBigInteger) return std::nullopt;
    Charge(value.size_bytes);
    const std::string text = value.size_bytes > kMaxPickleTextBytes
                                 ? pickle_.range().source->ReadString(value.offset_bytes, value.size_bytes)
                                 : std::string(value.text);
    return value.kind == Kind::kString ? text : "the long integer " + Printable(text);
  }

  // The order of a set's items changes from one process to the next.
  std::optional<std::string> TextOfSet(const PickleValue& set) {
    std::vector<std::string> items;
    for (const PickleValue* item : set.items) {
      if (item->kind == Kind::kTuple || item->kind == Kind::kCall || item->kind == Kind::kSet) return std::nullopt;
      Charge(kVisitCost + item->text.size());
      AppendKey(items.emplace_back(), *item, 0);
    }
    std::ranges::sort(items);
    return "the set of " + Listed(items, items.size());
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
    if (container.kind != Kind::kCall) return VisitItems(container, depth);
    if (IsStruct(container)) return VisitItems(container.argument(0), depth);
    if (const PickleValue* objects = ObjectsOfArray(container)) {
      // np.save wraps a dict in an array without axes, which adds nothing to its keys.
      return container.state_item(1).items.empty() ? Visit((*objects)[0], depth + 1) : VisitItems(*objects, depth);
    }
    if (IsDict(container)) {
      // Python 2 passes an OrderedDict its items as a list of pairs.
      const PickleValue& pairs = container.argument(0);
      for (size_t i = 0; i < pairs.items.size(); ++i) VisitChild(pairs[i][0], i, pairs[i][1], depth);
    } else {
      // A named tuple's members are its arguments, and a dataclass's are its state.
      VisitItems(*container.arguments, depth);
      if (container.state != nullptr) Visit(*container.state, depth + 1);
    }
    VisitItems(container, depth);
  }

  void VisitItems(const PickleValue& container, size_t depth) {
    if (container.keyed) {
      for (size_t i = 0; i < container.items.size(); i += 2) VisitChild(container[i], i / 2, container[i + 1], depth);
      return;
    }
    for (size_t i = 0; i < container.items.size(); ++i)
      VisitChild({.kind = Kind::kInteger, .integer = static_cast<int64_t>(i)}, i, container[i], depth);
  }

  void VisitChild(const PickleValue& key, size_t place, const PickleValue& child, size_t depth) {
    const size_t parent_bytes = key_.size();
    if (key_parts_++ > 0) key_ += '.';
    if (everything_ && key.kind == Kind::kTuple && key.items.size() <= kMaxAxes) {
      AppendTupleKey(key_, key);
      Charge(key_.size());
    } else {
      AppendKey(key_, key, place);
    }
    Visit(child, depth + 1);
    key_.resize(parent_bytes);
    --key_parts_;
  }

  const Pickle& pickle_;
  bool everything_;
  PickleBytes bytes_;
  TensorRebuilder rebuilder_;
  uint64_t allowance_;
  // A container's id is set here while it is walked, which cuts cycles, and stays set if it held nothing of interest.
  std::vector<bool> closed_;
  std::vector<bool> searched_;  // A value's id is set once HoldsData has found no data in it.
  std::string key_;
  size_t key_parts_ = 0;
  TensorFile file_;
};

constexpr std::string_view kPickleName = "data.pkl";

bool IsBigEndian(const ZipArchive& archive, const ZipMember* record) {
  if (record == nullptr) return false;
  const ByteRange range = archive.Open(*record);
  const std::string order = range.source->ReadString(range.offset_bytes, std::min<uint64_t>(range.size_bytes, 8));
  if (order != "little" && order != "big") {
    FailDamaged(archive.source(), Format("member {} names no byte order", Printable(record->name)));
  }
  return order == "big";
}

// Protocol 2, with only the opcodes that torch.load accepts under weights_only.
class PickleWriter {
 public:
  PickleWriter() { Add(kProto).Little(2, 1); }

  const std::string& bytes() const { return bytes_; }

  PickleWriter& Add(PickleOpcode opcode) { return Little(static_cast<uint8_t>(opcode), 1); }
  PickleWriter& Integer(uint64_t value) { return Add(kLong1).Little(sizeof(value), 1).Little(value, sizeof(value)); }
  PickleWriter& Text(std::string_view text) { return Add(kBinUnicode).Little(text.size(), 4).Raw(text); }
  PickleWriter& Global(std::string_view module, std::string_view name) {
    return Add(kGlobal).Raw(module).Raw("\n").Raw(name).Raw("\n");
  }
  PickleWriter& Tuple(const std::vector<int64_t>& values) {
    Add(kMark);
    for (const int64_t value : values) Integer(static_cast<uint64_t>(value));
    return Add(kTuple);
  }

 private:
  PickleWriter& Raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }
  PickleWriter& Little(uint64_t value, size_t size_bytes) {
    return Raw({reinterpret_cast<const char*>(&value), size_bytes});
  }

  std::string bytes_;
};

// A dtype without a class of storage is named after the arguments, and its storage counts bytes.
std::string Pickled(const Tensor& tensor) {
  const std::optional<std::string_view> storage = StorageClassName(tensor.dtype());
  PickleWriter pickle;
  pickle.Global("torch._utils", storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3").Add(kMark);
  pickle.Add(kMark).Text("storage").Global(storage ? "torch" : "torch.storage", storage.value_or("UntypedStorage"));
  pickle.Text("0").Text("cpu").Integer(storage ? tensor.elements() : tensor.size_bytes()).Add(kTuple).Add(kBinPersId);
  pickle.Integer(0).Tuple(tensor.shape()).Tuple(RowMajorStrides(tensor.shape())).Add(kNewFalse);
  pickle.Global("collections", "OrderedDict").Add(kEmptyTuple).Add(kReduce);
  if (!storage) pickle.Global("torch", Name(tensor.dtype()));
  return pickle.Add(kTuple).Add(kReduce).Add(kStop).bytes();
}

}  // namespace

TensorFile CollectTensors(const Pickle& pickle, const Storages& storages, Depth depth) {
  return Walk(pickle, storages, depth).Run();
}

// A pickle's values take memory, so a deflated one may not be much larger than its file.
ByteRange OpenPickle(const ZipArchive& archive, const ZipMember& member) {
  ByteRange range = archive.Open(member);
  if (!range.source->sequential()) return range;
  if (range.size_bytes > std::min(kMaxPickleBytes.Of(archive.source().size_bytes()), kMaxHeaderBytes)) {
    Fail("{}: inflates to {} bytes, too many for a pickle; zip it again without compression", range.source->name(),
         range.size_bytes);
  }
  // Arrays inside the pickle are read later, and in any order.
  return WholeOf(std::make_shared<MemorySource>(range.source->name(), range.source->ReadString(0, range.size_bytes)));
}

std::optional<TensorFile> ReadTorchZip(const ZipArchive& archive, Depth depth) {
  const auto is_pickle = [](const ZipMember& candidate) {
    return candidate.name.substr(candidate.name.find('/') + 1) == kPickleName;
  };
  const auto member = std::ranges::find_if(archive.members(), is_pickle);
  if (member == archive.members().end()) return std::nullopt;
  if (std::any_of(member + 1, archive.members().end(), is_pickle))
    Fail("{}: holds several saved files in one archive; save each to a file of its own", archive.source().name());

  const size_t top_bytes = member->name.size() - kPickleName.size();
  std::string name;
  name.reserve(top_bytes + 32);
  const auto find = [&](std::string_view folder, std::string_view file) {
    return archive.Find(name.assign(member->name, 0, top_bytes).append(folder).append(file));
  };
  if (find("", "constants.pkl") != nullptr) {
    Fail("{}: is a TorchScript program, not saved tensors; save its state_dict() or its outputs with torch.save",
         archive.source().name());
  }
  // The views of a deflated storage share one source, so that each does not inflate all that lies before it.
  std::map<const ZipMember*, ByteRange> inflated;
  const auto open = [&](std::string_view key) {
    const ZipMember* storage = find("data/", key);
    if (storage == nullptr) FailMissingStorage(archive.source(), key);
    ByteRange range = archive.Open(*storage);
    return range.source->sequential() ? inflated.try_emplace(storage, range).first->second : range;
  };
  return CollectTensors(Pickle(OpenPickle(archive, *member)),
                        {open, archive.source().size_bytes(), IsBigEndian(archive, find("", "byteorder"))}, depth);
}

TensorFile ReadTorchPickle(const ByteRange& range, Depth depth) {
  const Pickle first(range);
  // Its shapes and offsets would pass for the checkpoint's values.
  if (first.root().Is(Kind::kCall, "torch.distributed.checkpoint.metadata.Metadata"))
    Fail("{}: is the metadata of a distributed checkpoint; give its folder", range.source->name());
  if (!IsLegacyMagic(first)) {
    const auto none = [&](std::string_view key) -> ByteRange { FailMissingStorage(*range.source, key); };
    TensorFile file = CollectTensors(first, {none, range.size_bytes}, depth);
    file.SkipRest(first.Rest());
    return file;
  }
  const LegacyTorchFile legacy(first.Rest());
  const auto open = [&](std::string_view key) { return legacy.Storage(key); };
  TensorFile file = CollectTensors(legacy.object(), {open, range.size_bytes}, depth);
  file.SkipRest(legacy.rest());
  return file;
}

void WriteTorchFile(const Tensor& tensor, const Path& path) {
  ZipWriter zip(path);
  const auto add = [&](const std::string& name, std::string_view bytes) {
    zip.BeginMember("archive/" + name, false);
    zip.Append(bytes);
    zip.EndMember();
  };
  add("data.pkl", Pickled(tensor));
  add("byteorder", "little");
  zip.BeginMember("archive/data/0", false);
  WriteElements(tensor, [&](std::string_view block) { zip.Append(block); });
  zip.EndMember();
  add("version", "3\n");
  zip.Commit();
}

}  // namespace opdiff
