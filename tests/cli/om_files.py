"""Writes an .om or .om2 file from a graph in the form of atc's JSON."""

import json
import struct
import zipfile
from pathlib import Path

DTYPES = ["UNDEFINED", "FLOAT", "FLOAT16", "INT8", "UINT8", "INT16", "UINT16", "INT32", "INT64", "UINT32", "UINT64"]
DTYPE_NUMBERS = {f"DT_{name}": number for number, name in enumerate([*DTYPES, "BOOL", "DOUBLE"])} | {"DT_BF16": 27}


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(value)) + value


def repeated(tag, values):
    return b"".join(field(tag, value) for value in values)


def packed(tag, numbers):
    return field(tag, b"".join(map(varint, numbers))) if numbers else b""


class Encoder:
    """With `compress`, the keys and texts of operators' attributes become indices into tables, as in CANN 8."""

    def __init__(self, compress):
        self.compress = compress
        self.keys = {(f"unused{n}", False): n for n in range(120)}  # So that indices have one digit and two.
        self.texts = {}

    def value(self, value):
        if "list" in value:
            items = value["list"]
            return field(1, repeated(2, items.get("s", [])) + packed(3, items.get("i")) + packed(5, items.get("b")))
        if "list_list_int" in value:
            return field(14, repeated(1, (packed(1, row["list_i"]) for row in value["list_list_int"]["list_list_i"])))
        if "func" in value:
            return field(10, repeated(2, (self.entry(entry) for entry in value["func"]["attr"])))
        return b"".join(field(tag, value[key]) for key, tag in (("s", 2), ("i", 3), ("b", 5)) if key in value)

    def entry(self, entry):
        return field(1, entry["key"]) + field(2, self.value(entry["value"] or {}))

    def compressed(self, entry):
        value = entry["value"] or {}
        texts = [value["s"]] if "s" in value else value.get("list", {}).get("s", [])
        numbers = [self.texts.setdefault(text, len(self.texts)) for text in texts]
        index = self.keys.setdefault((entry["key"], bool(texts)), len(self.keys))
        digits = [index % 127, index // 127] if index >= 127 else [index]
        if texts:
            value = {"i": numbers[0]} if "s" in value else {"list": {"i": numbers}}
        return self.entry({"key": bytes([0, *(digit + 1 for digit in digits)]), "value": value})

    def attributes(self, tag, owner):
        return repeated(tag, map(self.compressed if self.compress else self.entry, owner.get("attr", [])))

    def tensor(self, tensor):
        shape = field(3, packed(1, tensor.get("shape", {}).get("dim")))
        dtype = field(2, DTYPE_NUMBERS[tensor["dtype"]]) if "dtype" in tensor else b""
        return dtype + shape + field(4, tensor.get("layout", "")) + self.attributes(5, tensor)

    def op(self, op):
        return b"".join(
            [
                field(1, op["name"]) + field(2, op["type"]) + repeated(5, op.get("input", [])),
                self.attributes(10, op) + field(21, op.get("id", 0)),
                repeated(33, map(self.tensor, op.get("input_desc", []))),
                repeated(34, map(self.tensor, op.get("output_desc", []))),
                repeated(35, op.get("subgraph_name", [])),
            ]
        )

    def model(self, model, graphs):
        body = repeated(7, [field(1, graph["name"]) + repeated(6, map(self.op, graph["op"])) for graph in graphs])
        tables = {
            "om_compress_version": {"i": 1},
            "attr_name_enum": {"list": {"s": [key for key, _ in self.keys]}},
            "attrs_use_string_value": {"list": {"b": [holds_text for _, holds_text in self.keys]}},
            "attr_value_enum": {"list": {"s": list(self.texts)}},
        }
        extra = [{"key": key, "value": value} for key, value in tables.items() if self.compress]
        return field(1, model.get("name", "")) + body + repeated(11, map(self.entry, model.get("attr", []) + extra))


def partitioned(model_def, wide, weights):
    """Weights come before the graph, which need not be the first partition."""
    entry = struct.Struct("<IxxxxQQ" if wide else "<III")
    table = struct.pack("<Ixxxx" if wide else "<I", 2)
    return table + entry.pack(1, 0, len(weights)) + entry.pack(0, len(weights), len(model_def)) + weights + model_def


def write_om(path, model, cann8=False, model_per_graph=False, weights=b"\x07" * 40):
    """`cann8` gives 64-bit tables and compressed attributes."""
    groups = [model["graph"], *([graph] for graph in model["graph"][1:] if model_per_graph)]
    body = b"".join(partitioned(Encoder(cann8).model(model, graphs), cann8, weights) for graphs in groups)
    header = bytearray(256)
    struct.pack_into("<4sII", header, 0, b"IMOD", 256, 0x20000000)
    struct.pack_into("32s", header, 84, model.get("name", "").encode()[:31])
    struct.pack_into("<I", header, 156, len(groups))
    struct.pack_into("<Q" if cann8 else "<I", header, 184 if cann8 else 76, len(body))
    Path(path).write_bytes(header + body)
    return Path(path)


def visual_value(value):
    (kind, content), *_ = (value or {"none": None}).items()
    if kind == "func":
        return {"type": "func", "value": visual(content)}
    if kind != "list":
        return content
    key = next((key for key in "sib" if key in content), "s")
    return {"type": {"s": "list_string", "i": "list_int", "b": "list_bool"}[key], "value": content.get(key, [])}


def visual(item):
    """The JSON of an .om2, where each map of attributes is an object."""
    if not isinstance(item, dict):
        return [visual(each) for each in item] if isinstance(item, list) else item
    return {
        key: {entry["key"]: visual_value(entry["value"]) for entry in value} if key == "attr" else visual(value)
        for key, value in item.items()
    }


def write_om2(path, model, weights=b"", graph="ge_visual_00000000_graph_0.json"):
    text = json.dumps({"format": "ge_visual_json", "format_version": 1, "model": visual(model)}, sort_keys=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("net/data/constants/constant_0", weights)
        archive.writestr(f"net/data/model_0/debug/{graph}", text, zipfile.ZIP_DEFLATED)
        archive.writestr("net/manifest.json", '{"model_num": 1}')
    return Path(path)
