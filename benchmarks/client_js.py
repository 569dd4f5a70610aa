"""What a hit costs in the TypeScript client, beside `lru-cache`. benchmarks/client_js.mjs has the method."""

import json
import subprocess
from pathlib import Path

PROGRAM = Path(__file__).with_suffix(".mjs")


async def hits(bench):
    subprocess.run(["npm", "run", "--silent", "prepack"], cwd=PROGRAM.parents[1] / "client-js", check=True)
    for _ in bench.runs:
        bench.record(**json.loads(subprocess.check_output(["node", PROGRAM])))
