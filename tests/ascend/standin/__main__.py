"""Run a command on emulated NPUs: python tests/ascend/standin [OPTIONS] -- COMMAND..."""

import argparse
import os
import sys
from pathlib import Path


def main() -> None:
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from standin import environment

    parser = argparse.ArgumentParser(
        prog="standin",
        description=__doc__,
        epilog="README.md, beside this file, describes the options.",
        argument_default=argparse.SUPPRESS,
    )
    for number in ("devices", "memory"):
        parser.add_argument(f"--{number}", type=int)
    for text in ("layout", "missing", "soc", "fail", "fault", "schedule", "unpromised", "leaks"):
        parser.add_argument(f"--{text}")
    for switch in ("driver", "set_env", "float32_convolution"):
        parser.add_argument(f"--no-{switch.replace('_', '-')}", dest=switch, action="store_false")
    parser.add_argument("command", nargs="+")
    options = vars(parser.parse_args())
    command = options.pop("command")
    try:
        variables = {**os.environ, **environment(**options)}
    except ValueError as error:
        parser.error(str(error))
    # Emulated devices must stay out of the cache that real ones would be given.
    variables.setdefault("TENPLUG_CACHE_DIR", variables["ASCEND_HOME_PATH"] + "/tenplug")
    os.execvpe(command[0], command, variables)


main()
