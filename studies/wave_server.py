"""A small UM-Bridge server to try `from_umbridge` on: ``wave_server.py PORT``."""

import functools
import math
import sys

import umbridge


class Wave(umbridge.Model):
    """When a long wave arrives, from the depth and the distance."""

    def get_input_sizes(self, config: dict) -> list[int]:
        return [2]

    def get_output_sizes(self, config: dict) -> list[int]:
        return [1]

    def supports_evaluate(self) -> bool:
        return True

    def __call__(self, inputs: list[list[float]], config: dict) -> list[list[float]]:
        ((depth, distance),) = inputs
        return [[distance / math.sqrt(config.get("gravity", 9.81) * depth)]]


if __name__ == "__main__":
    # By default UM-Bridge would answer the whole network.
    umbridge.um.web.run_app = functools.partial(umbridge.um.web.run_app, host="127.0.0.1")
    umbridge.serve_models([Wave("wave")], int(sys.argv[1]))
