"""Install the contestants, measure, and print Markdown tables: python benchmarks/run.py [TABLE...]"""

import os
import platform
import resource
import shutil
import sys

import alone
import durability
import existing
import teams
import versus
from servers import EVERYONE, VARIABLES

_VERSUS = (versus.frames, versus.tasks, versus.start, versus.reload, versus.streams)
_ALONE = (alone.scale, alone.yields, alone.modes, alone.large, alone.commands)
_DURABILITY = (durability.steps, durability.turns, durability.store, durability.replicas)
_OTHER_AGENTS = (teams.client, teams.chain, existing.executor, existing.proxy)
TABLES = {table.__name__: table for table in (*_VERSUS, *_DURABILITY, *_OTHER_AGENTS, *_ALONE)}


def main(names):
    if unknown := [name for name in names if name not in TABLES]:
        sys.exit(f"There is no table {unknown[0]}. There are: {', '.join(TABLES)}.")
    if not (shutil.which("wrk") and shutil.which("npm")):
        sys.exit("The benchmarks need wrk and Node.js. Install them with your system's package manager.")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_000), most_files))
    for contestant in EVERYONE:
        contestant.install()
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    for name in names or TABLES:
        os.sync()  # Otherwise, commits wait behind the installs and the last table's files.
        header, *rows = TABLES[name]()
        shutil.rmtree(VARIABLES["XDG_STATE_HOME"], ignore_errors=True)
        print(f"\n### {TABLES[name].__doc__}\n")
        for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
