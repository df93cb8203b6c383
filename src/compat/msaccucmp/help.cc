#include "compat/msaccucmp/flags.h"

namespace opdiff::msaccucmp {

std::string_view Help() {
  return R"(Do what msaccucmp.py does with Ascend operator dumps, without CANN.

Usage: opdiff msaccucmp compare -m TARGET -g GOLDEN [OPTIONS]
       opdiff msaccucmp convert -d PATH [OPTIONS]
       opdiff msaccucmp overflow -d DIR -out DIR [-n COUNT]
       opdiff msaccucmp file_compare -m TARGET.npy -g GOLDEN.npy -out DIR

  -out, --output DIR                   Where the results go (default: .)
        --threads N                    Default: all cores

compare takes two folders of dumps, two .npy files, or two PyTorch .h5 dumps:
  -m,   --my_dump_path PATH            The side under test
  -g,   --golden_dump_path PATH        The side that is trusted
  -f,   --fusion_rule_file PATH        The target's .om file or atc's JSON; a folder for a batch
  -q,   --quant_fusion_rule_file FILE  Maps a quantized model to its original
  -cf,  --close_fusion_rule_file FILE  The graph of a golden built with fusion off
  -alg, --algorithm LIST               all (the default), or numbers and names:
          0 CosineSimilarity           4 KullbackLeiblerDivergence  7 RootMeanSquareError
          1 MaxAbsoluteError           5 StandardDeviation          8 MaxRelativeError
          2 AccumulatedRelativeError   6 MeanAbsoluteError          9 MeanRelativeError
          3 RelativeEuclideanDistance
  -c,   --custom_script_path DIR       Run DIR/algorithm/alg_NAME.py, and layout scripts as convert does
  -a,   --algorithm_options TEXT       For those scripts: "NAME:key=value,key=value;OTHER:..."
  -max, --max_cmp_size N               Compare only each tensor's first N elements
  -r,   --range START,END,STEP         Only the operators with these ids
  -s,   --select ID,ID,...             Or with these
  -map, --mapping                      Only list which files pair
  -overflow_detection                  Add a column for float16 overflow
  -advisor                             Add that column, and write advisor_summary.txt
  -ffts                                Do not join manual FFTS+ slices
  -p,   --post_process 0|1             For .h5: set the rows with a cosine up to 0.95 apart
  -op,  --op_name NAME                 List the errors of one tensor of this operator:
    -o, --output_tensor K              This output (default: 0)
    -i, --input_tensor K               Or this input
    -n, --topn N                       How many of the largest, up to 10000 (default: 20)
    -ml, --max_line N                  Rows in each file, 10000 to 1000000 (the default)
    --ignore_single_op_result          Do not list every element

convert writes a dump's tensors as files:
  -d,   --dump_file PATH               A file, files between commas, or a folder
  -t,   --type npy|bin|msnpy|pt        Default: npy
  -f,   --format LAYOUT                Change the layout, as to NCHW; with it:
    -s, --shape 1,3,224,224            The shape in that layout
    -o K, -i K                         Only this output or input
    -c, --custom_script_path DIR       Run DIR/format_convert/convert_FROM_to_TO.py

overflow explains the earliest overflow records:
  -d,   --dump_path DIR                Searched at any depth
  -n,   --top_n COUNT                  From 1 (the default) to 5

Exit status: 0 if the command ran, whatever it found; 1 if it failed or compared nothing.

Example:
  opdiff msaccucmp compare -m npu_dump -g onnx_dump -f model.om -out out

Started through a link named msaccucmp or msaccucmp.py, opdiff acts as this command.
)";
}

}  // namespace opdiff::msaccucmp
