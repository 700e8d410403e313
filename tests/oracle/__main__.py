"""Hold a backend against the interpreter on many random stencils. Run it in `tests/`.

Seeds run in a child process, so that one which crashes is reported and the others still run.
"""

import argparse
import os
import pkgutil
import subprocess
import sys

from crowding import poison_scratch
from oracle.generator import generate
from oracle.harness import Fault, find_fault, report

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m oracle", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many stencils")
    parser.add_argument("--calls", type=int, default=6, help="calls of each stencil")
    parser.add_argument("--shrink", type=float, default=30, metavar="SECONDS", help="per fault")
    parser.add_argument("--faults", type=int, default=5, help="stop after so many")
    parser.add_argument("--sanitize", action="store_true", help="AddressSanitizer and UBSan")
    parser.add_argument("--show", action="store_true", help="only print the stencils")
    parser.add_argument(
        "--backend",
        default="oracle.harness:native_cpu",
        metavar="MODULE:NAME",
        help="a function from a stencil's options to an oracle.harness.Backend",
    )
    parser.add_argument("--child-from", type=int, help=argparse.SUPPRESS)
    return parser.parse_args()


def child(arguments, stop):
    """Says on standard output how each seed ended, and reports faults on standard error."""
    from oracle.shrink import shrink

    os.environ.pop("LD_PRELOAD", None)  # compilers and workers would only be slowed by it
    options = {"compiler_options": SANITIZERS} if arguments.sanitize else {}
    poison_scratch()
    backend = pkgutil.resolve_name(arguments.backend)(**options)
    for seed in range(arguments.child_from, stop):
        case = backend.generate(seed, backend.to_the_bit)
        fault = find_fault(case, backend, arguments.calls)
        if fault:
            print(report(*shrink(case, fault, backend, arguments.shrink)), file=sys.stderr)
        print("fault" if fault else "right", flush=True)


def outcomes(arguments, stop):
    """Each seed, and whether it is right."""
    # Teams have more threads than there are cores, so none may spin while it waits.
    environment = {"OMP_WAIT_POLICY": "passive", **os.environ}
    if arguments.sanitize:
        ask = [os.environ.get("CC", "cc"), "-print-file-name=libasan.so"]
        environment["LD_PRELOAD"] = subprocess.check_output(ask, text=True).strip()
        environment["ASAN_OPTIONS"] = "detect_leaks=0"
    seed = arguments.first
    while seed < stop:
        command = [sys.executable, "-m", "oracle", *sys.argv[1:], f"--child-from={seed}"]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                for line in process.stdout:
                    yield seed, line == "right\n"
                    seed += 1
            except GeneratorExit:
                process.terminate()
                raise
        if seed < stop:
            crash = Fault("crash", f"The process ended with status {process.returncode}.")
            print(f"\nSeed {seed}\n{crash}", file=sys.stderr)
            yield seed, False
            seed += 1


def main():
    arguments = parse_arguments()
    stop = arguments.first + arguments.count
    if arguments.show:
        return print(*(generate(seed).source for seed in range(arguments.first, stop)), sep="\n")
    if arguments.child_from is not None:
        return child(arguments, stop)
    faults = []
    for done, (seed, right) in enumerate(outcomes(arguments, stop), 1):
        faults += [] if right else [seed]
        enough = len(faults) >= arguments.faults
        if enough or done % 50 == 0 or done == arguments.count:
            print(f"{done} stencils, {len(faults)} with faults {faults or ''}", flush=True)
        if enough:
            break
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
