import asyncio
from types import SimpleNamespace

import pytest

from bailiff.policy.model import Policy, Telemetry
from reaper.model.signs import Life, Sign
from reaper.observe.observer import Observer, Vigil


@pytest.mark.parametrize("between", [Life(Sign(1, "typing")), Life(doubt="no answer")])
def test_what_was_seen_while_a_sweep_ran_long_counts_in_the_next_one_alone(monkeypatch, between):
    answers, policy = [Life(), between, Life()], Policy(telemetry=Telemetry(interval=0.01))

    async def sweeps():
        all_given = asyncio.Event()

        async def observe(self, *_):
            self.lives["w"] = answers.pop(0) if answers else Life()
            if not answers:
                all_given.set()

        monkeypatch.setattr(Observer, "observe", observe)
        vigil = Vigil(None, SimpleNamespace(credentials=dict, kube=None), None)
        await vigil.observe_fleet([], [], policy)
        keeping = asyncio.create_task(vigil.keep(policy))
        await asyncio.wait_for(all_given.wait(), 60)
        keeping.cancel()
        for expected in (between, Life()):
            await vigil.observe_fleet([], [], policy)
            assert vigil.lives == {"w": expected}

    asyncio.run(sweeps())
