#pragma once

#include "read/source.h"

namespace opdiff::sglang {

// SGLang's dumper, which Megatron's users borrow too, writes one flat folder for all steps and ranks. Each file is a
// torch.save of {"value": ..., "meta": {...}}, and its name lists its tags:
//
//   step=0___rank=0___dump_index=4___name=non_intrusive__layers.0.mlp.output___layer_id=0.pt
std::shared_ptr<const Reader> DumperReader();

// --debug-tensor-dump-output-folder writes TP<t>_PP<p>_Rank<r>_pid<n>/Pass<step>.pt, which is a dict from the paths of
// modules to their outputs.
std::shared_ptr<const Reader> PassReader();

}  // namespace opdiff::sglang
