# Every key of format 1, for two tensor-parallel ranks of tests/cli/sharded_nets.py.
steps: 0-3
ranks: [0, 1]
include: [embed, layers.1, head]
ignore: layers.1.attn_norm
precision: bfloat16
quantized: none
exact: false
rel_l2: 20%
cosine: 0.9
rtol: 0.5
atol: 0.5
tolerance:
  "*.mlp_norm": {rel_l2: 0.01, cosine: 0.999}
  embed: exact
layouts:
  target: {tp: 2, pp: 1, dp: 1}
shards:
  qkv.*.weight: {axis: 0, sections: [16, 8, 8]}
  head.*.output: {axis: -1}
  mlp_norm: replica
  Functional.linear.7.forward.output: sum
