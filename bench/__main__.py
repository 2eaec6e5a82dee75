import argparse
import asyncio
import os
import platform

from bench import admission, sweep

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("part", nargs="?", choices=["admission", "sweep"])
parser.add_argument("--sweeps", type=int, default=30, help="of the large fleet; 1000 shows whether memory stays flat")
arguments = parser.parse_args()

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
if arguments.part != "sweep":
    admission.run()
if arguments.part != "admission":
    asyncio.run(sweep.run(arguments.sweeps))
