"""Random damage, held against `check` and `salvage`."""

import random
import shutil

from edgeckpt import CorruptionError
from edgeckpt.tools.check.check import check
from edgeckpt.tools.salvage.salvage import salvage
from tests.support.integrity import (
    damage_at_random,
)


def try_damage(sample, folder, seeds):
    flagged = 0
    for seed in seeds:
        kind = ("flip", "flips", "zero", "cut")[seed % 4]
        print("seed", seed, kind)
        image = sample.copy(folder / "image")
        damage_at_random(image, random.Random(seed), kind)
        checked = check(image, serde=sample.serde)
        flagged += not checked.ok
        assert not checked.ok or sample.reads_back(image)
        shutil.rmtree(folder / "new", ignore_errors=True)
        try:
            report = salvage(image, folder / "new", serde=sample.serde)
        except CorruptionError:
            assert kind == "cut" and not checked.ok
        else:
            sample.require_truthful(report)
            assert report.ok or not checked.ok
    assert flagged > len(seeds) // 2
