"""EZyRB's or pyMOR's POD network: ``peer_pod_networks.py PEER DATA.npz RANK``.

Prints the mean relative test error and the seconds for POD and training. Both peers get
standardised inputs, centred snapshots of unit scale, and three hidden layers.
"""

import contextlib
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

Predictor = Callable[[np.ndarray], np.ndarray]


def ezyrb(inputs: np.ndarray, snapshots: np.ndarray, rank: int) -> Predictor:
    """Full-batch Adam, its default."""
    from ezyrb import ANN, POD

    pod, network = POD("svd", rank=rank), ANN([64] * 3, torch.nn.Tanh(), [6000, 1e-14], lr=3e-3)
    pod.fit(snapshots.T)
    network.fit(inputs, pod.transform(snapshots.T).T)
    return lambda x: pod.inverse_transform(network.predict(x).T).T


def pymor(inputs: np.ndarray, snapshots: np.ndarray, rank: int) -> Predictor:
    """L-BFGS with early stopping, its default, but without the ten restarts."""
    from pymor.algorithms.ml.nn import NeuralNetworkRegressor
    from pymor.algorithms.pod import pod
    from pymor.vectorarrays.numpy import NumpyVectorSpace

    # Its default and "qr_svd" take many minutes on 10,000 snapshots.
    vectors = NumpyVectorSpace.from_numpy(snapshots.T)
    modes = pod(vectors, modes=rank, method="scipy_svd")[0].to_numpy()
    network = NeuralNetworkRegressor(restarts=0, epochs=300).fit(inputs, snapshots @ modes)
    return lambda x: np.reshape(network.predict(x), (len(x), -1)) @ modes.T


def main(peer: str, data: str, rank: str) -> None:
    """Train and test."""
    inputs, snapshots, test_inputs, truth = map(np.load(data).get, ("x", "u", "test_x", "test_u"))
    centre, spread, mean = inputs.mean(axis=0), inputs.std(axis=0), snapshots.mean(axis=0)
    size = np.sqrt(((snapshots - mean) ** 2).sum(axis=1).mean())
    train = {"ezyrb": ezyrb, "pymor": pymor}[peer]
    __import__(peer)
    torch.manual_seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        started = time.perf_counter()
        predict = train((inputs - centre) / spread, (snapshots - mean) / size, int(rank))
        seconds = time.perf_counter() - started
    misses = mean + size * predict((test_inputs - centre) / spread) - truth
    print((np.linalg.norm(misses, axis=1) / np.linalg.norm(truth, axis=1)).mean(), seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
