"""Run a command on emulated devices: python tests/cuda/standin [OPTIONS] -- COMMAND..."""

import argparse
import os
import sys
from pathlib import Path


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from standin import environment

    parser = argparse.ArgumentParser(
        prog="standin",
        description=__doc__,
        epilog="README.md, beside this file, describes the options.",
        argument_default=argparse.SUPPRESS,
    )
    for number in ("driver", "devices", "memory", "seed", "optimize"):
        parser.add_argument(f"--{number}", type=int)
    for text in ("capability", "fail", "names", "schedule"):
        parser.add_argument(f"--{text}")
    parser.add_argument("--real-nvrtc", action="store_true")
    parser.add_argument("--no-libraries", dest="libraries", action="store_false")
    parser.add_argument("command", nargs="+")
    options = vars(parser.parse_args())
    command = options.pop("command")
    variables = {**os.environ, **environment(**options)}
    # Emulated images and devices must stay out of the cache that a real driver would be given.
    variables.setdefault("TENPLUG_CACHE_DIR", variables["TENPLUG_CUDA_LIBRARIES"] + "/tenplug")
    os.execvpe(command[0], command, variables)


main()
