"""Engines that earlier releases wrote. Where one of these fails, mend the code: the files are never written again."""

import platform

import numpy as np
import pytest
from support import PLAIN, ROOT, ZOO, floats, run

import ferrule

FOLDER = ROOT / "tests/engines/1"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds code for x86-64")


def results(name, inputs, **options):
    return [each.tolist() for each in ferrule.load(FOLDER / f"{name}.fer", **options).run(inputs).values()]


def test_plugin_nodes_keep_their_fields_constants_and_range_of_shapes():
    assert results("plugin_nodes", {"x": [1, 2]}, plugins=ZOO) == [[33, 34], [-3, 0.25, ord("a"), 4, 5, 6, 1.5, 2.5]]
    with pytest.raises(ferrule.InvalidArgumentError, match=r"built for \[1\] to \[4\]"):
        results("plugin_nodes", {"x": [0] * 5}, plugins=ZOO)


def test_a_delegated_part_has_its_guest_and_its_weights():
    assert results("delegated", {"x": [3, -1, 1]}, plugins=ZOO) == [[2, 2, 0], 4 * 16384]


def test_a_size_depends_on_the_data():
    inputs = {"boxes": [[[0, 0, 2, 2], [0, 0, 2, 1.5], [5, 5, 6, 6]]], "scores": [[[0.8, 0.9, 0.7]]]}
    assert results("data_dependent", inputs) == [[[0, 0, 1], [0, 0, 2]]]


def test_the_standard_operators_keep_their_names_fields_and_tactics():
    image = (np.arange(12, dtype=np.uint8) * 10).reshape(1, 2, 2, 3)
    sampled, pooled, convolved = results("standard_operators", {"image": image})
    means = floats(45, 55, 65) / 255
    np.testing.assert_allclose(np.concatenate([sampled, pooled, convolved], None), [*means, *means, 660 / 255], 1e-5)


def test_each_of_several_targets_runs(device):
    assert results("several_targets", {"x": [1, 2]}, plugins=PLAIN, device=device) == [[6, 7]]


@pytest.mark.parametrize("uri", [pytest.param("cpu://", marks=on_x86), "opencl://0-0"])
def test_embedded_kernels_run_without_their_plugin(uri):
    assert results("embedded_kernels", {"x": [[1, 2, 3], [4, 6, 5]]}, device=uri, allow_code=True) == [
        [[6, 3], [15, 6]]
    ]


@on_x86
def test_a_library_of_the_first_abi_runs():
    assert results("embedded_library", {"x": [1, 2]}, allow_code=True) == [[6, 7]]


def test_a_freestanding_engine_runs_and_exports(tmp_path):
    assert results("freestanding", {"x": [[1, 1]]}) == [[[4, 0]]]
    assert "model.c" in ferrule.export(FOLDER / "freestanding.fer", tmp_path)["files"]


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def test_each_can_be_inspected(path):
    assert "format version 1" in run("ferrule", "inspect", path).stdout
