#include "base/format.h"
#include "compat/msprobe/editions.h"
#include "compat/msprobe/flags.h"
#include "opdiff/version.h"

namespace opdiff::msprobe {

// Scripts take the second word for the version.
std::string VersionText() { return Format("msprobe {} (imitated by opdiff {})\n", kNewestRelease, Version()); }

std::string_view Help() {
  return R"(Write msprobe's comparison tables for two dumps or two models.

Usage: opdiff msprobe compare -tp TARGET -gp GOLDEN [OPTIONS]
       opdiff msprobe -f pytorch|mindspore compare -i compare.json [OPTIONS]
       opdiff msprobe merge_result -i DIR -o DIR -config FILE
       opdiff msprobe compare -m offline_data|offline_model -tp TARGET -gp GOLDEN [OPTIONS]
       opdiff msprobe parse -d PATH [-t npy|pt] [-o DIR]
       opdiff msprobe offline_dump --model_path MODEL [OPTIONS]
       opdiff msprobe -V|--version

compare, for PyTorch and MindSpore dumps:
  -tp, --target_path PATH      The dump under test: its root, a step, a rank folder or the JSON file
  -gp, --golden_path PATH      The dump that is trusted
  -o,  --output_path [DIR]     Where the tables go (default: output)
       --xlsx                  Write XLSX, not CSV; OPDIFF_MSPROBE_FORMAT=xlsx makes this the default
  -fm, --fuzzy_match           Pair operators whatever their call numbers
  -dm, --data_mapping FILE     Pair rows as the file lists them
  -cm, --cell_mapping [FILE]   Rename the target's modules
  -am, --api_mapping [FILE]    Rename the target's APIs, from MindSpore's to PyTorch's
  -lm, --layer_mapping [FILE]  Pair operators by their place in the model
  -da, --diff_analyze          Find the first difference within and across ranks; writes JSON
  -tensor_log                  Print each row's metrics
       --config FILE           Multiply the listed tensors by matrices first
  -m,  --mode MODE             auto (the default), or one of the two below
       --threads N             Default: all cores

compare, as up to msprobe 8.x (always XLSX):
  -i,  --input_path FILE       {"npu_path": "TARGET", "bench_path": "GOLDEN"}
  -s,  --stack_mode            Show the call stacks
  -c,  --compare_only          Write no advisor's file
  -f                           The same as -fm
  -hl, --highlight             Colour suspect rows red or yellow
       --msprobe_version V     Whose tables: 1.1, or 8 for 8.2 and 8.3 (default: OPDIFF_MSPROBE_VERSION, else 8)

merge_result sets the tables of several ranks side by side:
  -i,  --input_dir DIR         Holds compare_result_rankN_TIME.csv or .xlsx
  -o,  --output_dir DIR        Where the workbook goes
  -config FILE                 YAML with the lists api and compare_index

compare -m offline_data, for folders of Ascend operator dumps (opdiff msaccucmp has more):
  -fr,  --fusion_rule_file FILE        The target's graph: its .om file, or atc's JSON
  -qfr, --quant_fusion_rule_file FILE  Maps a quantized model to its original
  -cfr, --close_fusion_rule_file FILE  The graph of a golden built with fusion off

compare -m offline_model runs two models, and offline_dump one:
       --input_data FILES      Inputs, between commas (default: random ones)
       --input_shape SHAPES    Such as "x:1,3,224,224;mask:1,128"
       --dym_shape_range R     Compare at each shape of a range
       --output_size SIZES     In bytes, for an .om with dynamic outputs
  -ofs, --onnx_fusion_switch   True or False: whether ONNX Runtime may fuse
       --rank N                The device that runs an .om
       --seed N                For the random inputs

parse writes the tensors of Ascend operator dumps as files:
  -d,  --dump_path PATH        A dump file, or a folder of them
  -t,  --type npy|pt           Default: pt
  -o,  --output_path [DIR]     Default: output

Exit status: 0 if the command ran, whatever it found; 1 if any of it failed.

Example:
  opdiff msprobe compare -tp npu_dump/step0 -gp gpu_dump/step0 -o out

Started through a link named msprobe, opdiff acts as this command.
)";
}

}  // namespace opdiff::msprobe
