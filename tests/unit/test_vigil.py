"""While a sweep's writes run long, readings go on."""

import asyncio

import pytest

from tests.support.rig import ENFORCE


@pytest.mark.parametrize(("cores", "earliest", "latest"), [(0, 60.5, 61), (2, 80.5, 82), (None, 61, 63)])
def test_what_was_seen_while_a_sweep_ran_long_counts_in_the_next_one_alone(new_rig, cores, earliest, latest):
    async def long_write(_):
        rig.set_cpu("p", cores)
        await asyncio.sleep(100)
        rig.set_cpu("p", 0)
        await asyncio.sleep(20)

    rig = new_rig(ENFORCE).add("p").run(14)
    rig.add("warned-early", annotations={"gpu-bailiff/idle-timeout": "10m"})
    rig.on("POST .*/events", long_write)
    assert earliest <= dict(rig.run(70).events("p"))["GPUReclaimed"] <= latest
