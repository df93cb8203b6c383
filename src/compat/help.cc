#include "compat/flags.h"

namespace opdiff::msprobe {

std::string_view Help() {
  return R"(Write msprobe's comparison tables for two PyTorch or MindSpore dumps.

Usage: opdiff msprobe compare -tp TARGET -gp GOLDEN [OPTIONS]
       opdiff msprobe -f pytorch|mindspore compare -i compare.json [OPTIONS]
       opdiff msprobe merge_result -i DIR -o DIR -config FILE

compare:
  -tp, --target_path PATH      The dump under test: its root, a step, a rank folder or the JSON file
  -gp, --golden_path PATH      The dump that is trusted
  -o,  --output_path DIR       Where the tables go (default: output)
       --xlsx                  Write XLSX, not CSV; OPDIFF_MSPROBE_FORMAT=xlsx makes this the default
  -fm, --fuzzy_match           Pair operators whatever their call numbers
  -dm, --data_mapping FILE     Pair rows as the file lists them
  -cm, --cell_mapping [FILE]   Rename the target's modules
  -am, --api_mapping [FILE]    Rename the target's APIs, from MindSpore's to PyTorch's
  -lm, --layer_mapping [FILE]  Pair operators by their place in the model
  -da, --diff_analyze          Find the first difference within and across ranks; writes JSON
  -tensor_log                  Print each row's metrics
       --config FILE           Multiply the listed tensors by matrices first
  -m,  --mode auto             The only mode
       --threads N             Default: all cores

compare, as up to msprobe 8.x (always XLSX):
  -i,  --input_path FILE       {"npu_path": "TARGET", "bench_path": "GOLDEN"}
  -s,  --stack_mode            Show the call stacks
  -c,  --compare_only          Write no advisor's file
  -f                           The same as -fm
  -hl, --highlight             Colour suspect rows red or yellow
       --msprobe_version V     Whose tables: 1.1 or 8 (default: OPDIFF_MSPROBE_VERSION, else 8)

merge_result sets the tables of several ranks side by side:
  -i,  --input_dir DIR         Holds compare_result_rankN_TIME.csv or .xlsx
  -o,  --output_dir DIR        Where the workbook goes
  -config FILE                 YAML with the lists api and compare_index

Exit status: 0 if the command ran, whatever it found; 1 if any of it failed.

Example:
  opdiff msprobe compare -tp npu_dump/step0 -gp gpu_dump/step0 -o out

Started through a link named msprobe, opdiff acts as this command.
)";
}

}  // namespace opdiff::msprobe
