#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/byte_range.h"

namespace opdiff {

// Named as in Python's pickletools.
enum class PickleOpcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kLong = 'L',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

enum class PickleKind : uint8_t {
  kNone,
  kBool,
  kInteger,
  kBigInteger,  // Beyond 64 bits; `text` holds it as it was written.
  kFloat,
  kString,
  kBytes,
  kTuple,
  kList,
  kDict,
  kSet,
  kGlobal,        // The name of a class or function, as "module.name".
  kCall,          // `text` names what Python would call.
  kPersistentId,  // Stands for something stored outside the pickle; `arguments` is the id.
};

// A Python object, described but not built. Values refer to each other freely: they may be shared, and form cycles.
struct PickleValue {
  // Item `index`, or None if there is no such item. A chain of lookups thus needs one check, at its end.
  const PickleValue& operator[](size_t index) const;
  // These do the same for a call's arguments, and for the state that an object was given after it was made.
  const PickleValue& argument(size_t index) const;
  const PickleValue& state_item(size_t index) const;
  // An object's attribute, or None.
  const PickleValue& Member(std::string_view name) const;

  bool Is(PickleKind wanted, std::string_view wanted_text) const { return kind == wanted && text == wanted_text; }

  PickleKind kind = PickleKind::kNone;
  bool keyed = false;  // Its items were given as those of a dict.
  uint32_t id = 0;     // Below Pickle::steps(), and unique.
  int64_t integer = 0;
  double real = 0;
  std::string_view text;  // Empty for strings and bytes beyond kMaxPickleTextBytes: those stay in the source.
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
  const PickleValue* arguments = nullptr;
  const PickleValue* state = nullptr;
  std::pmr::vector<const PickleValue*> items;  // A dict's keys and values alternate. A call may be given items too.
};

// A pickle of protocol 1 to 5, read as data: nothing is imported, and calls are recorded rather than made.
class Pickle {
 public:
  // Reads the pickle that starts `range`; more may follow it. Throws if it is damaged.
  explicit Pickle(ByteRange range);

  const ByteRange& range() const { return range_; }
  const PickleValue& root() const { return *root_; }
  std::span<const PickleValue* const> persistent_ids() const { return persistent_ids_; }
  // How many opcodes it has.
  size_t steps() const { return steps_; }
  // The part of the range after the pickle.
  ByteRange Rest() const;

 private:
  class Machine;

  ByteRange range_;
  // Enough for a file of one tensor, which so needs no allocation.
  std::array<std::byte, 6 << 10> first_block_;
  std::pmr::monotonic_buffer_resource arena_{first_block_.data(), first_block_.size()};
  std::pmr::vector<const PickleValue*> persistent_ids_{&arena_};
  const PickleValue* root_ = nullptr;
  size_t steps_ = 0;
  uint64_t size_bytes_ = 0;
};

// An attribute in an object's state, which is a dict or, for a class with slots, a pair of them. None if it is not
// there.
const PickleValue& MemberOfState(const PickleValue& state, std::string_view name);

// The items of a tuple or list of at most kMaxAxes integers, or of a torch.Size; otherwise nothing.
std::optional<std::vector<int64_t>> AsIntegers(const PickleValue& value);

}  // namespace opdiff
