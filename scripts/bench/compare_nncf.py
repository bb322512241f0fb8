"""Quantizes an ONNX graph for OpenVINO, with NNCF's defaults."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def quantize(
    source: Path,
    samples: Iterable[Mapping[str, NDArray[np.generic]]],
    destination: Path,
    *,
    transformer: bool,
) -> None:
    """Writes the graph to `destination`, and its weights to the `.bin` file beside it."""
    # Both packages report their use from the moment they are imported, unless importing this one
    # fails. Opting out in the usual way would change the user's setting for every program.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import nncf
    import openvino
    from openvino._offline_transformations import apply_moc_transformations

    model = openvino.Core().read_model(source)
    # Until batch norms and constants are folded, NNCF adds quantizers and finds no bias to correct.
    apply_moc_transformations(model, cf=True)
    dataset = list(samples)
    quantized = nncf.quantize(
        model,
        nncf.Dataset(dataset),
        subset_size=len(dataset),
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
    )
    openvino.save_model(quantized, destination, compress_to_fp16=False)
