"""python -m bench [scenario ...] [--repeat N] [--small] [--src] [--write]"""

import argparse
import sys
import time
import traceback
from contextlib import ExitStack

from bench import cost, page
from bench.function import LAYER, ROOT
from bench.rig import Rig
from bench.rows import results
from bench.scenarios import AVAILABILITY, SCENARIOS
from node_drainer.sandbox import Sandbox


def arguments():
    parser = argparse.ArgumentParser(prog="python -m bench")
    names = f"all if none: {', '.join(SCENARIOS)}; availability stands for the first {len(AVAILABILITY)}"
    parser.add_argument("scenarios", nargs="*", metavar="scenario", help=names)
    parser.add_argument("--repeat", type=int, default=3, metavar="N")
    parser.add_argument("--small", action="store_true", help="check the harness; the targets are for the full size")
    parser.add_argument("--src", action="store_true", help="run src/ on the built layer, not the built function")
    parser.add_argument("--write", action="store_true", help="replace these scenarios' figures in the docs")
    options = parser.parse_args()
    if "availability" in options.scenarios:
        options.scenarios = {*options.scenarios, *AVAILABILITY} - {"availability"}
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(sorted(unknown))}; choose from {', '.join(SCENARIOS)}")
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    if options.write and (options.small or options.src or options.repeat < 3):
        parser.error("--write takes a run at full size, from the build, with 3 repeats or more")
    if not LAYER.exists():
        parser.error("there is no build; run `make build-native` first")
    return options


def main():
    options, rows, failed = arguments(), {}, []
    with ExitStack() as stack:
        rig = Rig(stack, stack.enter_context(Sandbox(direct=True)), options)
        setting = page.setting(rig)
        for name in (name for name in SCENARIOS if name in (options.scenarios or SCENARIOS)):
            began = time.monotonic()
            try:
                rig.reset()
                rows[name] = list(SCENARIOS[name](rig))
            except Exception:
                failed.append(name)
                traceback.print_exc()
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    every = [row for some in rows.values() for row in some]
    print(setting, results(every), cost.invocations(rig.units), sep="\n\n")
    if rig.units.keys() >= cost.NEEDED:
        print(f"\n{cost.monthly(rig.units)}")
    if options.small:
        print("\nThese sizes only check the harness: the targets are for the full size.")
    if options.write and rows:
        page.write(ROOT, setting, rows, {} if failed else rig.units)
    if failed:
        sys.exit(f"did not finish, so their figures are not written: {', '.join(failed)}")
    if missed := [row.work for row in every if row.met is False]:
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
