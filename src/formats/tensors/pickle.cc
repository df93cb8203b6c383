#include "formats/tensors/pickle.h"

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "base/limits.h"
#include "formats/byte_range.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

using Op = PickleOpcode;

// Bounds the copy that one STACK_GLOBAL byte can cause.
constexpr size_t kMaxNameBytes = 256;

const PickleValue& None() {
  static const PickleValue kNone;
  return kNone;
}

}  // namespace

// Python's unpickler is a stack machine. This one has no recursion, and each step allocates a bounded amount.
class Pickle::Machine {
 public:
  explicit Machine(Pickle& pickle) : pickle_(pickle), cursor_(pickle.range_) {
    stack_.reserve(32);
    memo_.reserve(32);
  }

  void Run() {
    for (;;) {
      opcode_offset_ = cursor_.offset();
      const auto opcode = static_cast<Op>(cursor_.Byte());
      if (opcode == Op::kStop) break;
      if (++pickle_.steps_ >= kMaxPickleSteps) {
        Fail("{}: its pickle has over {} opcodes; save long lists as tensors", source().name(), kMaxPickleSteps);
      }
      Step(opcode);
    }
    ++pickle_.steps_;
    pickle_.root_ = &Pop();
    pickle_.size_bytes_ = cursor_.offset() - pickle_.range_.offset_bytes;
  }

 private:
  void Step(Op opcode) {
    // clang-format off
    switch (opcode) {
      case Op::kProto:           return cursor_.Skip(1);
      case Op::kFrame:           return cursor_.Skip(8);
      case Op::kMark:            return marks_.push_back(stack_.size());
      case Op::kPop:             return Discard();
      case Op::kPopMark:         return stack_.resize(stack_.size() - CountToMark());

      case Op::kNone:            return PushInteger(0, Kind::kNone);
      case Op::kNewFalse:        return PushInteger(0, Kind::kBool);
      case Op::kNewTrue:         return PushInteger(1, Kind::kBool);
      case Op::kBinInt:          return PushInteger(static_cast<int32_t>(cursor_.Little(4)));
      case Op::kBinInt1:         return PushInteger(cursor_.Byte());
      case Op::kBinInt2:         return PushInteger(static_cast<int64_t>(cursor_.Little(2)));
      case Op::kLong1:           return PushLong(1);
      case Op::kLong4:           return PushLong(4);
      case Op::kInt:
      case Op::kLong:            return PushDecimal();
      case Op::kBinFloat:        return PushFloat();

      case Op::kShortBinString:
      case Op::kShortBinBytes:   return PushText(Kind::kBytes, 1);
      case Op::kBinString:
      case Op::kBinBytes:        return PushText(Kind::kBytes, 4);
      case Op::kBinBytes8:
      case Op::kByteArray8:      return PushText(Kind::kBytes, 8);
      case Op::kShortBinUnicode: return PushText(Kind::kString, 1);
      case Op::kBinUnicode:      return PushText(Kind::kString, 4);
      case Op::kBinUnicode8:     return PushText(Kind::kString, 8);

      case Op::kEmptyTuple:      return Collect(Kind::kTuple, 0);
      case Op::kTuple1:          return Collect(Kind::kTuple, 1);
      case Op::kTuple2:          return Collect(Kind::kTuple, 2);
      case Op::kTuple3:          return Collect(Kind::kTuple, 3);
      case Op::kTuple:           return Collect(Kind::kTuple, CountToMark());
      case Op::kEmptyList:       return Collect(Kind::kList, 0);
      case Op::kEmptyDict:       return Collect(Kind::kDict, 0);
      case Op::kEmptySet:        return Collect(Kind::kSet, 0);
      case Op::kFrozenSet:       return Collect(Kind::kSet, CountToMark());
      case Op::kAppend:          return Extend(Kind::kList, 1);
      case Op::kAppends:         return Extend(Kind::kList, CountToMark());
      case Op::kSetItem:         return Extend(Kind::kDict, 2);
      case Op::kSetItems:        return Extend(Kind::kDict, CountToMark());
      case Op::kAddItems:        return Extend(Kind::kSet, CountToMark());

      case Op::kBinPut:          return Remember(cursor_.Byte());
      case Op::kLongBinPut:      return Remember(cursor_.Little(4));
      case Op::kMemoize:         return Remember(memo_.size());
      case Op::kBinGet:          return Recall(cursor_.Byte());
      case Op::kLongBinGet:      return Recall(cursor_.Little(4));

      case Op::kGlobal:          return PushWrittenGlobal();
      case Op::kStackGlobal:     return PushStackGlobal();
      case Op::kReduce:
      case Op::kNewObj:          return PushCall();
      case Op::kNewObjEx:        Pop(); return PushCall();
      case Op::kBuild:           return SetState();
      case Op::kBinPersId:       return PushPersistentId();
      case Op::kStop:            return;
    }
    // clang-format on
    Fail("{}: has the unsupported pickle opcode 0x{:02x} at byte {}; save it again, with pickle protocol 2 to 5",
         source().name(), static_cast<uint8_t>(opcode), opcode_offset_);
  }

  const ByteSource& source() const { return *pickle_.range_.source; }

  [[noreturn]] void Reject(std::string_view what) const {
    FailDamaged(source(), Format("the pickle {} at byte {}", what, opcode_offset_));
  }

  // Values are never destroyed: all that they own is in the arena.
  PickleValue& New(Kind kind) {
    void* memory = pickle_.arena_.allocate(sizeof(PickleValue), alignof(PickleValue));
    return *new (memory) PickleValue{.kind = kind,
                                     .id = static_cast<uint32_t>(pickle_.steps_),
                                     .items = std::pmr::vector<const PickleValue*>(&pickle_.arena_)};
  }

  PickleValue& Push(Kind kind) { return *stack_.emplace_back(&New(kind)); }

  char* Allocate(size_t size_bytes) { return static_cast<char*>(pickle_.arena_.allocate(size_bytes + 1, 1)); }

  // The values above the newest mark.
  size_t Available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  std::span<PickleValue*> Top(size_t count) {
    if (count > Available()) Reject("takes a value that is not there");
    return std::span(stack_).last(count);
  }

  PickleValue& Pop() {
    PickleValue& top = *Top(1)[0];
    stack_.pop_back();
    return top;
  }

  // Removes the newest mark.
  size_t CountToMark() {
    if (marks_.empty()) Reject("lacks a mark");
    const size_t count = Available();
    marks_.pop_back();
    return count;
  }

  void Discard() {
    if (Available() == 0) {
      CountToMark();
    } else {
      Pop();
    }
  }

  void PushInteger(int64_t value, Kind kind = Kind::kInteger) { Push(kind).integer = value; }

  void PushFloat() { Push(Kind::kFloat).real = std::bit_cast<double>(__builtin_bswap64(cursor_.Little(8))); }

  void PushText(Kind kind, size_t length_bytes) {
    PickleValue& value = Push(kind);
    value.size_bytes = cursor_.Little(length_bytes);
    value.offset_bytes = cursor_.offset();
    if (value.size_bytes > kMaxPickleTextBytes) return cursor_.Skip(value.size_bytes);
    char* text = Allocate(value.size_bytes);
    cursor_.Read(value.size_bytes, text);
    value.text = {text, value.size_bytes};
  }

  // Little-endian two's complement, of any length.
  void PushLong(size_t length_bytes) {
    PushText(Kind::kBigInteger, length_bytes);
    PickleValue& value = *stack_.back();
    if (value.size_bytes > sizeof(int64_t)) return;
    value.kind = Kind::kInteger;
    if (value.text.empty()) return;
    value.integer = static_cast<int8_t>(value.text.back()) < 0 ? -1 : 0;
    std::memcpy(&value.integer, value.text.data(), value.text.size());
    value.text = {};
  }

  // Appends a line, without its end, to the first `used` characters of `line_`. Returns the new length.
  size_t ReadLine(size_t used) {
    for (uint8_t byte = cursor_.Byte(); byte != '\n'; byte = cursor_.Byte()) {
      if (used + 1 >= line_.size()) Reject("has a line without an end");
      line_[used++] = static_cast<char>(byte);
    }
    return used;
  }

  void PushLine(Kind kind, size_t size_bytes) {
    char* text = Allocate(size_bytes);
    std::memcpy(text, line_.data(), size_bytes);
    Push(kind).text = {text, size_bytes};
  }

  // Protocol 1 writes bools and long integers as text.
  void PushDecimal() {
    const std::string_view digits(line_.data(), ReadLine(0));
    int64_t value = 0;
    const std::errc error = std::from_chars(digits.begin(), digits.end(), value).ec;
    if (error == std::errc::invalid_argument) Reject("has an invalid number");
    if (error == std::errc::result_out_of_range) return PushLine(Kind::kBigInteger, digits.size());
    PushInteger(value, digits == "00" || digits == "01" ? Kind::kBool : Kind::kInteger);
  }

  void PushWrittenGlobal() {
    const size_t module_bytes = ReadLine(0);
    line_[module_bytes] = '.';
    PushLine(Kind::kGlobal, ReadLine(module_bytes + 1));
  }

  void PushStackGlobal() {
    const PickleValue& name = Pop();
    const PickleValue& module = Pop();
    if (name.kind != Kind::kString || module.kind != Kind::kString) Reject("names a class by what is not a string");
    const size_t module_bytes = module.text.copy(line_.data(), kMaxNameBytes);
    line_[module_bytes] = '.';
    PushLine(Kind::kGlobal, module_bytes + 1 + name.text.copy(&line_[module_bytes + 1], kMaxNameBytes));
  }

  void MoveInto(PickleValue& container, size_t count) {
    const auto values = Top(count);
    container.items.insert(container.items.end(), values.begin(), values.end());
    stack_.resize(stack_.size() - count);
  }

  void Collect(Kind kind, size_t count) {
    PickleValue& container = New(kind);
    MoveInto(container, count);
    stack_.push_back(&container);
  }

  // An instance of a container's subclass is filled in the same way as the container.
  void Extend(Kind kind, size_t count) {
    PickleValue& container = *Top(count + 1)[0];
    if (container.kind != kind && container.kind != Kind::kCall) Reject("adds items to what cannot hold them");
    if (kind == Kind::kDict && count % 2 != 0) Reject("has a key without a value");
    container.keyed = kind == Kind::kDict;
    MoveInto(container, count);
  }

  void Remember(uint64_t slot) {
    // Python numbers the slots in order, so the memo cannot outgrow the pickle.
    if (slot > pickle_.steps_) Reject("uses a memo slot out of turn");
    if (slot >= memo_.size()) memo_.resize(slot + 1);
    memo_[slot] = Top(1)[0];
  }

  void Recall(uint64_t slot) {
    if (slot >= memo_.size() || memo_[slot] == nullptr) Reject("refers to a value that it has not stored");
    stack_.push_back(memo_[slot]);
  }

  void PushCall() {
    const PickleValue& arguments = Pop();
    const PickleValue& callable = Pop();
    if (arguments.kind != Kind::kTuple) Reject("has a call without arguments");
    PickleValue& call = Push(Kind::kCall);
    call.text = callable.kind == Kind::kGlobal ? callable.text : "(unnamed)";
    call.arguments = &arguments;
  }

  void SetState() {
    const PickleValue& state = Pop();
    Top(1)[0]->state = &state;
  }

  void PushPersistentId() {
    const PickleValue& id = Pop();
    Push(Kind::kPersistentId).arguments = &id;
    pickle_.persistent_ids_.push_back(stack_.back());
  }

  Pickle& pickle_;
  ByteCursor cursor_;
  uint64_t opcode_offset_ = 0;
  std::pmr::vector<PickleValue*> stack_{&pickle_.arena_};
  std::pmr::vector<PickleValue*> memo_{&pickle_.arena_};
  std::pmr::vector<size_t> marks_{&pickle_.arena_};
  std::array<char, 2 * kMaxNameBytes + 1> line_{};
};

const PickleValue& PickleValue::operator[](size_t index) const { return index < items.size() ? *items[index] : None(); }

const PickleValue& PickleValue::argument(size_t index) const {
  return arguments != nullptr ? (*arguments)[index] : None();
}

const PickleValue& PickleValue::state_item(size_t index) const { return state != nullptr ? (*state)[index] : None(); }

const PickleValue& PickleValue::Member(std::string_view name) const {
  return state != nullptr ? MemberOfState(*state, name) : None();
}

const PickleValue& MemberOfState(const PickleValue& state, std::string_view name) {
  // Any number of objects may share one long dict, so only its start is searched.
  constexpr size_t kMostItems = 128;
  for (const PickleValue* dict : {&state, &state[0], &state[1]}) {
    if (dict->kind != Kind::kDict) continue;
    for (size_t i = 0; i < std::min(dict->items.size(), kMostItems); i += 2) {
      if ((*dict)[i].Is(Kind::kString, name)) return (*dict)[i + 1];
    }
    if (dict == &state) break;
  }
  return None();
}

Pickle::Pickle(ByteRange range) : range_(std::move(range)) { Machine(*this).Run(); }

ByteRange Pickle::Rest() const { return After(range_, size_bytes_); }

std::optional<std::vector<int64_t>> AsIntegers(const PickleValue& value) {
  const PickleValue& list = value.Is(Kind::kCall, "torch.Size") ? value.argument(0) : value;
  if ((list.kind != Kind::kTuple && list.kind != Kind::kList) || list.items.size() > kMaxAxes) return std::nullopt;
  std::vector<int64_t> integers(list.items.size());
  for (size_t i = 0; i < integers.size(); ++i) {
    if (list[i].kind != Kind::kInteger) return std::nullopt;
    integers[i] = list[i].integer;
  }
  return integers;
}

}  // namespace opdiff
