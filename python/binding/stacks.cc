// Reads Python's stack for the recorder, which needs it at every call of an operator.

#include <unordered_map>

#include "binding/binding.h"

namespace opdiff::python {
namespace {

class Stacks {
 public:
  // `is_shown(code)` is asked once for each code object, and `describe(frame)` once for each of its instructions.
  Stacks(nb::object is_shown, nb::object describe, size_t most_frames)
      : is_shown_(std::move(is_shown)), describe_(std::move(describe)), most_frames_(most_frames) {}

  // The description of each frame that is shown, from `innermost` outwards.
  nb::tuple From(nb::object innermost) {
    nb::list stack;
    size_t count = 0;
    for (nb::object frame = std::move(innermost); !frame.is_none() && count < most_frames_; frame = frame.attr(back_)) {
      Code& code = Known(frame.attr(code_));
      if (!code.is_shown) continue;
      const auto offset = nb::cast<int>(frame.attr(offset_));
      auto found = code.descriptions.find(offset);
      if (found == code.descriptions.end()) found = code.descriptions.emplace(offset, describe_(frame)).first;
      stack.append(found->second);
      ++count;
    }
    return nb::tuple(stack);
  }

 private:
  struct Code {
    nb::object object;  // It is held, so that no other gets its address.
    bool is_shown;
    std::unordered_map<int, nb::object> descriptions;
  };

  Code& Known(const nb::object& code) {
    if (const auto found = codes_.find(code.ptr()); found != codes_.end()) return found->second;
    return codes_.emplace(code.ptr(), Code{code, nb::cast<bool>(is_shown_(code))}).first->second;
  }

  nb::object is_shown_;
  nb::object describe_;
  size_t most_frames_;
  nb::object back_ = nb::steal(PyUnicode_InternFromString("f_back"));
  nb::object code_ = nb::steal(PyUnicode_InternFromString("f_code"));
  nb::object offset_ = nb::steal(PyUnicode_InternFromString("f_lasti"));
  std::unordered_map<const PyObject*, Code> codes_;
};

}  // namespace

void DefineStacks(nb::module_& module) {
  nb::class_<Stacks>(module, "Stacks").def(nb::init<nb::object, nb::object, size_t>()).def("read", &Stacks::From);
}

}  // namespace opdiff::python
