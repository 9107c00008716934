#!/usr/bin/env python3
"""Writes the folder `files` beside this script. Each `.safetensors` file holds what its namesakes should load as."""

import argparse
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

FOLDER = Path(__file__).with_name("files")


def expect(name: str, tensors: dict[str, torch.Tensor]) -> None:
    dense = {key: value.detach().contiguous().clone() for key, value in tensors.items()}
    # With this key, `i8` is read as itself.
    safetensors.torch.save_file(dense, FOLDER / f"{name}.safetensors", {"tensor_dsl_format": "1"})


def views() -> None:
    base = torch.arange(24.0).reshape(2, 3, 4)
    labelled = torch.ones(2)
    labelled.label = "with an attribute"
    tensors = {
        "base": base,
        "tied": base,
        "row": base[1, 2],
        "permuted": base.permute(2, 0, 1),
        "channels_last": base.reshape(1, 2, 3, 4).contiguous(memory_format=torch.channels_last),
        "stepped": base[:, 1:, ::2],
        "expanded": base[0, 1].expand(3, 4),
        "windows": base.flatten()[3:9].unfold(0, 3, 1),
        "scalar": base[1, 1, 1],
        "empty": base[2:],
        "parameter": torch.nn.Parameter(-base[0, 0]),
        "labelled": labelled,
        "naïve": base[0, 0] > 1,
    }
    for dtype in ["float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64"]:
        tensors[dtype] = torch.tensor([0, 1, 100]).to(getattr(torch, dtype))
    expect("views", tensors)
    torch.save(tensors, FOLDER / "views.pt")
    torch.save(tensors, FOLDER / "views.protocol_4.pt", pickle_protocol=4)
    torch.save(tensors, FOLDER / "views.old.pth", _use_new_zipfile_serialization=False)
    with (
        zipfile.ZipFile(FOLDER / "views.pt") as stored,
        zipfile.ZipFile(FOLDER / "views.deflated.pt", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in stored.namelist():
            deflated.writestr(name, stored.read(name))


def checkpoint() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.randn(4, 2)).exp().sum().backward()
    optimizer.step()
    history = [torch.tensor([7], dtype=torch.uint16), torch.tensor(0.5)]
    notes = {"seed": 2**70, "device": torch.device("cpu"), "type": torch.half, "shape": torch.Size([2]), (1, 2): {b"x"}}
    parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "schedule": schedule.state_dict()}
    torch.save({**parts, "history": history, "again": history, "notes": notes}, FOLDER / "checkpoint.pt")
    tensors = {f"model.{key}": value for key, value in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors[f"optimizer.state.{index}.momentum_buffer"] = state["momentum_buffer"]
    for index, value in enumerate(history):
        tensors[f"history.{index}"] = tensors[f"again.{index}"] = value
    expect("checkpoint", tensors)
    torch.save(torch.nn.ReLU(), FOLDER / "module.pt")


def others() -> None:
    torch.save(torch.arange(3.0), FOLDER / "tensor.pt")
    torch.save({"weight": torch.ones(1), "options": argparse.Namespace(rate=0.1)}, FOLDER / "namespace.pt")
    pair = torch.tensor([1 + 2j])
    odd = {"pair": pair, "negated": torch.tensor([3 + 4j]).conj().imag}
    torch.save({**odd, "tiny": torch.ones(1).to(torch.float8_e4m3fn), "plain": torch.ones(1)}, FOLDER / "odd.pt")


def arrays() -> None:
    base = np.arange(6, dtype=np.float32).reshape(2, 3)
    plain: dict[str, np.ndarray] = {"layer/kernel": base, "none": base[:0]}
    plain |= {"bytes": np.array([-1, 2], np.int8), "flag": np.array(True)}
    stored: dict[str, np.ndarray] = {**plain, "columns": np.asfortranarray(base), "big": base.astype(">f8")}
    expect("arrays", {key: torch.tensor(value) for key, value in {**plain, "columns": base, "big": base}.items()})
    np.savez(FOLDER / "arrays.npz", allow_pickle=False, **stored)
    np.savez_compressed(FOLDER / "arrays.compressed.npz", allow_pickle=False, **stored)
    np.savez(FOLDER / "odd.npz", words=np.array(["a"]), objects=np.array([{}]), plain=np.ones(1, np.float32))


if __name__ == "__main__":
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    for write in (views, checkpoint, others, arrays):
        write()
