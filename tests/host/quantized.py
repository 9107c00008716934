#!/usr/bin/env python3
"""Writes quantized.gguf beside this file, with the `gguf` package as the judge of what each type's bytes mean."""

from pathlib import Path

import gguf
import numpy as np

rng = np.random.default_rng(0)
out = gguf.GGUFWriter(Path(__file__).with_suffix(".gguf"), "test")
out.add_array("words", ["a", "naïve"])
out.add_float32("rate", 0.5)
out.add_bool("flag", True)
out.add_int16("small", -3)
floats = rng.standard_normal((2, 256), dtype=np.float32)
out.add_tensor("floats", floats)
out.add_tensor("bytes", np.array([[-128, 0, 127]], dtype=np.int8))
for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"):
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    # Any bytes will do, once no `f16` among them is infinite or NaN.
    blocks = rng.integers(0, 256, (2, 256 // elements * size), dtype=np.uint8)
    halves = blocks.view(np.float16)
    halves[~np.isfinite(halves)] = 1
    out.add_tensor(f"blocks.{name}", blocks, raw_dtype=kind)
    out.add_tensor(f"values.{name}", gguf.dequantize(blocks, kind))
    if elements == 32:
        out.add_tensor(f"quantized.{name}", gguf.quantize(floats, kind), raw_dtype=kind)
out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
