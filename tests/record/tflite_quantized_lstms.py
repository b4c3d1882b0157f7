"""The integer LSTMs that only LiteRT runs."""

import numpy as np
from tflite_graph import ABSENT, TANH, options
from tflite_quantized_graph import Format, Quantized, Tensor


def lstm(q: Quantized, parts: str, lead: list[int], cell_power: int, time_major: bool | None = None) -> None:
    """`parts` names what it has. With `time_major` it is the sequence operator."""
    has = set(parts.split())
    units, depth, batch = 6, 7, lead[-1 if time_major is not False else 0]
    outputs = 4 if "projection" in has else units
    x, hidden = q.input([*lead, depth], q.centered(4)), q.centered(4 if "projection" in has else 2)
    gated = q.centered(2) if "projection" in has else hidden
    gates = range("coupled" in has, 4)
    operands: list[Tensor | int] = [x, *[ABSENT] * 23]
    for gate in gates:
        operands[1 + gate], scales = q.weights([units, depth])
        operands[5 + gate], _ = q.weights([units, outputs])
        if "peepholes" in has and gate != 2:
            operands[9 + min(gate, 2)] = q.constant([units], q.format(2, "int16"))
        if "norm" in has:
            operands[20 + gate] = norm = q.constant([units], q.format(4 + 30 * (gate == 0), "int16"))
            operands[12 + gate] = q.bias(units, np.array([norm.format.scale / 1024], np.float32))
        else:
            operands[12 + gate] = q.bias(units, scales * np.float32(x.format.scale))
    if "projection" in has:
        operands[16], scales = q.weights([outputs, units])
        operands[17] = q.bias(outputs, scales * np.float32(gated.scale)) if "bias" in has else ABSENT
    operands[18] = q.variable([batch, outputs], hidden)
    operands[19] = q.variable([batch, units], Format("int16", 2.0**cell_power))
    fields = {"fusedActivationFunction": TANH, "cellClip": 0.8 * ("clips" in has), "projClip": 0.7 * ("clips" in has)}
    if time_major is None:
        q.show("LSTM", operands, options("LSTM", **fields), [*lead, outputs], hidden)
    else:
        settings = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **fields)
        q.show("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, settings, [*lead, outputs], hidden)
    inner = [*(q.format(12, "int16") for _ in range(4)), gated]
    q.g.table.operators[-1].intermediates = [
        q.describe(q.g.tensor("intermediate", stated.dtype), [], stated).index for stated in inner
    ]


def lstms(q: Quantized) -> None:
    lstm(q, "", [2], -11)
    lstm(q, "coupled norm projection bias", [3], -9)
    lstm(q, "peepholes clips", [2, 3], -15, time_major=False)
    lstm(q, "peepholes norm projection clips", [3, 2], -12, time_major=True)
