// dump.json, stack.json and construct.json; or a recording's index and its tensors.
#include "fuzz/target.h"
#include "read/msprobe/dump.h"
#include "read/recording/recording.h"

namespace opdiff::fuzz {
namespace {

void Use(const Run& run) {
  for (const Operator& op : run.ops) {
    if (op.parent != kNoIndex) static_cast<void>(run.ops.at(op.parent));
    if (op.call_site != kNoIndex) static_cast<void>(run.call_sites.at(op.call_site));
    for (const Value& value : op.values) {
      std::string text = run.NameOf(value);
      value.scalar.AppendTo(text);
      if (run.open && !value.file.empty() && value.id < 32) Attempt([&] { Sample(*run.open(value)); });
    }
  }
}

void Parse(std::string_view input) {
  std::vector<std::string_view> pieces = Pieces(input);
  pieces.resize(3, "{}");
  if (input.starts_with(R"({"format")")) {
    WriteScratch("recording/step0/rank0/tensors-3b721d71-0.safetensors", pieces[1]);
    return Use(ReadRecording(WriteScratch("recording/step0/rank0/recording.json", pieces[0])));
  }
  WriteScratch("dump/stack.json", pieces[1]);
  WriteScratch("dump/construct.json", pieces[2]);
  static WorkerPool pool(1);
  Use(ReadFrameworkDump(WriteScratch("dump/dump.json", pieces[0]), {}, pool));
}

const bool kRegistered = Register("dump_json", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
