"""A host whose steps each add one to their input. Usage: host.py CONCURRENCY."""

import sys

from copse import Host, Step

host = Host(concurrency=int(sys.argv[1]))


@host.step()
async def increment_number(step: Step) -> str:
    (number,) = step.inputs.values()
    return f"OUTPUT number: {int(number) + 1}"


host.run()
