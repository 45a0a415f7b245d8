"""A stand-alone program, in the place of any simulator: ``pumping_test.py DECK``.

It reads a deck, solves radial flow to a well in a confined aquifer, and writes ``drawdown.out``.
"""

import math
import sys
from pathlib import Path

CELLS, STEPS_PER_DOUBLING = 120, 40
WELL, EDGE = 0.1, 1e5


def drawdowns(transmissivity: float, storativity: float, rate: float, times: list[float]) -> list:
    """Each cell's drawdown at each time, by implicit finite volumes that widen outwards."""
    width = math.log(EDGE / WELL) / CELLS
    edges = [WELL * math.exp(width * cell) for cell in range(CELLS + 1)]
    volumes = [storativity * math.pi * (edges[i + 1] ** 2 - edges[i] ** 2) for i in range(CELLS)]
    link, now, state, states = 2 * math.pi * transmissivity / width, 0.0, [0.0] * CELLS, []
    for time in times:
        while now < time:
            step = min(max(now, 1.0) * (2 ** (1 / STEPS_PER_DOUBLING) - 1), time - now)
            gains, offsets = [1.0], [rate / link]  # the Thomas algorithm, from the well outwards
            for volume, old in zip(volumes, state, strict=True):
                pivot = volume / step / link + 2 - gains[-1]
                offsets.append((volume / step / link * old + offsets[-1]) / pivot)
                gains.append(1 / pivot)
            outer = 0.0
            for cell in reversed(range(CELLS)):
                state[cell] = outer = offsets[cell + 1] + gains[cell + 1] * outer
            now += step
        states.append(list(state))
    return states


def main(path: str) -> None:
    """Report the drawdown at the observation well."""
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    deck = {words[0]: [float(word) for word in words[1:]] for words in lines if words}
    aquifer = (deck[key][0] for key in ("TRANSMISSIVITY", "STORATIVITY", "RATE"))
    states = drawdowns(*aquifer, [60 * minutes for minutes in deck["MINUTES"]])
    cell, share = divmod(math.log(deck["DISTANCE"][0] / WELL, EDGE / WELL) * CELLS - 0.5, 1)
    with Path("drawdown.out").open("w") as out:
        for minutes, state in zip(deck["MINUTES"], states, strict=True):
            value = (1 - share) * state[int(cell)] + share * state[int(cell) + 1]
            print(f"after_{minutes:g}_min = {value:.8e}", file=out)


if __name__ == "__main__":
    main(sys.argv[1])
