"""Writes what SGLang's two dumpers write. `./dev bench sglang` runs the real ones."""

from pathlib import Path

from tensor_files import save


class Dumper:
    """One rank. `groups` are such as tp=(rank, size)."""

    def __init__(self, folder, rank=0, ranks=1, **groups):
        self.folder, self.rank, self.step, self._index = Path(folder), rank, 0, 0
        info = {
            f"{axis}_{key}": n for axis, pair in groups.items() for key, n in zip(("rank", "size"), pair, strict=True)
        }
        self._meta = {"world_rank": rank, "world_size": ranks} | ({"megatron_parallel_info": info} if info else {})

    def dump(self, name, value, dims=None, **tags):
        self._index += 1
        tags = {"step": self.step, "rank": self.rank, "dump_index": self._index, "name": name, **tags}
        tags.setdefault("recompute_status", "disabled")
        path = self.folder / ("___".join(f"{key}={tag}" for key, tag in tags.items()) + ".pt")
        save(path, {"value": value, "meta": tags | self._meta | ({"dims": dims} if dims else {})})
        return value

    def call(self, path, function, *inputs):
        """As the hooks do it. A dict is not saved."""
        prefix = f"non_intrusive__{path}." if path else "non_intrusive__"
        for i, value in enumerate(inputs):
            self.dump(f"{prefix}inputs.{i}", value)
        output = function(*inputs)
        return output if isinstance(output, dict) else self.dump(f"{prefix}output", output)


def write_passes(folder, passes, tp=0, pp=0, rank=0, pid=7):
    """A pass is a dict of outputs. Those from "model" on are saved with the next one."""
    late = {}
    for step, outputs in enumerate(passes):
        names = list(outputs)
        cut = names.index("model")
        save(
            Path(folder, f"TP{tp}_PP{pp}_Rank{rank}_pid{pid}", f"Pass{step:05}.pt"),
            late | {name: outputs[name] for name in names[:cut]},
        )
        late = {name: outputs[name] for name in names[cut:]}
